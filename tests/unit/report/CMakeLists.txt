nccl_diag_test(report
    SOURCES comparison_test.cpp page_test.cpp redact_test.cpp saved_command_test.cpp summary_test.cpp text_test.cpp
    USES diag_compare diag_report diag_slurm nlohmann_json::nlohmann_json)
