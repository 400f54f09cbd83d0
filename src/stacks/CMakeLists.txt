nccl_diag_library(stacks USES diag_evidence diag_util)
