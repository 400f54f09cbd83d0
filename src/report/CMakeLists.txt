nccl_diag_library(report
    SOURCES
        cost.cpp
        json.cpp
        sources.cpp
        stack_groups.cpp
        text.cpp
    USES diag_evidence
    PRIVATE nlohmann_json::nlohmann_json)
