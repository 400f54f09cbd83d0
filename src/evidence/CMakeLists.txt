nccl_diag_library(evidence
    SOURCES known_waits.cpp places.cpp roster.cpp saved.cpp verdict.cpp wording.cpp
    USES diag_posix fmt::fmt
    PRIVATE nlohmann_json::nlohmann_json)
