nccl_diag_library(events USES diag_evidence)
