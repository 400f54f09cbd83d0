nccl_diag_library(present
    SOURCES document.cpp findings.cpp table.cpp
    USES diag_evidence diag_util fmt::fmt
    PRIVATE nlohmann_json::nlohmann_json)
