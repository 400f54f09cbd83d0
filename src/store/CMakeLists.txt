nccl_diag_library(store USES diag_evidence PRIVATE diag_events nlohmann_json::nlohmann_json)
