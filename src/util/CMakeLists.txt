nccl_diag_library(util USES fmt::fmt nlohmann_json::nlohmann_json)
