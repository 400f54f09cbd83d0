nccl_diag_library(evidence
    SOURCES known_waits.cpp saved.cpp verdict.cpp
    USES diag_posix fmt::fmt
    PRIVATE nlohmann_json::nlohmann_json)
