nccl_diag_test(env SOURCES step_test.cpp validate_test.cpp USES diag_env)
