nccl_diag_library(diagnose USES diag_env diag_events diag_stacks diag_store)
