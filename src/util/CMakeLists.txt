nccl_diag_library(util USES fmt::fmt)
