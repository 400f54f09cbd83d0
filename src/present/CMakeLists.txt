nccl_diag_library(present
    SOURCES document.cpp findings.cpp table.cpp
    USES diag_evidence fmt::fmt
    PRIVATE nlohmann_json::nlohmann_json)
