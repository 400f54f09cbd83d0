nccl_diag_test(logs SOURCES nccl_log_test.cpp USES diag_logs)
