nccl_diag_library(evidence USES diag_util)
