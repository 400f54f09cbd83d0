nccl_diag_library(logs
    SOURCES kernel_log.cpp nccl_communicators.cpp nccl_events.cpp nccl_line.cpp nccl_log.cpp
    USES diag_evidence PRIVATE fmt::fmt)
