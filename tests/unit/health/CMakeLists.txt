nccl_diag_test(health SOURCES bench_test.cpp bisect_test.cpp doctor_test.cpp node_test.cpp sweep_test.cpp
    USES diag_command_reports)
add_dependencies(test_health fake_nvml)
