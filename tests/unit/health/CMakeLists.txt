nccl_diag_test(health SOURCES node_test.cpp USES diag_health diag_host)
add_dependencies(test_health fake_nvml)
