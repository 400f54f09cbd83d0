nccl_diag_library(compare USES diag_diagnose diag_slurm diag_store)
