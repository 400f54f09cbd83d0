nccl_diag_library(evidence SOURCES known_waits.cpp USES diag_posix PRIVATE nlohmann_json::nlohmann_json)
