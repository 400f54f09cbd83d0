nccl_diag_library(compare USES diag_diagnose diag_store)
