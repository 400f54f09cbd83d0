nccl_diag_library(store USES diag_evidence PRIVATE diag_events nlohmann_json::nlohmann_json)
target_include_directories(diag_store SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
