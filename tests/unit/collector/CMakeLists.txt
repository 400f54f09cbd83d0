nccl_diag_test(collector SOURCES admission_test.cpp request_tracker_test.cpp step_folder_test.cpp worker_test.cpp
    USES diag_collector)
