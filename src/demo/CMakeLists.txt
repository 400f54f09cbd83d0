nccl_diag_library(demo USES diag_health)

set(files demo.py evidence.json)
foreach(file IN LISTS files)
    configure_file(${file} ${PROJECT_BINARY_DIR}/${NCCL_DIAG_SHARE}/demo/${file} COPYONLY)
endforeach()
install(FILES ${files} DESTINATION ${NCCL_DIAG_SHARE}/demo)
