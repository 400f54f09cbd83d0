nccl_diag_test(logs SOURCES fast_path_test.cpp nccl_log_test.cpp USES diag_log_reader diag_store fmt::fmt)
