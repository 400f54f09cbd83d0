nccl_diag_library(debug_log USES diag_util PRIVATE spdlog::spdlog)
