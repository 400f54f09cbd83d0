nccl_diag_library(fabric SOURCES counters.cpp drawing.cpp traffic.cpp USES diag_present)

configure_file(collect-switch-counters ${PROJECT_BINARY_DIR}/${NCCL_DIAG_SHARE}/collect-switch-counters COPYONLY)
install(PROGRAMS collect-switch-counters DESTINATION ${NCCL_DIAG_SHARE})
