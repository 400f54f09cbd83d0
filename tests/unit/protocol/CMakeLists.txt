nccl_diag_test(protocol SOURCES channel_test.cpp saved_test.cpp USES diag_protocol nlohmann_json::nlohmann_json)
