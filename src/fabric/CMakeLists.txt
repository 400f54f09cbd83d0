nccl_diag_library(fabric USES diag_inputs)

configure_file(collect-switch-counters ${PROJECT_BINARY_DIR}/${NCCL_DIAG_SHARE}/collect-switch-counters COPYONLY)
install(PROGRAMS collect-switch-counters DESTINATION ${NCCL_DIAG_SHARE})
