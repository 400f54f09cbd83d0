add_library(fake_vendor_libraries MODULE fake_vendor_libraries.cpp)

nccl_diag_test(env
    SOURCES diagnosis_test.cpp node_test.cpp script_files_test.cpp script_names_test.cpp script_test.cpp
            script_workers_test.cpp step_test.cpp validate_test.cpp
    USES diag_report diag_env diag_host diag_settings)
add_dependencies(test_env fake_vendor_libraries)
target_compile_definitions(test_env PRIVATE FAKE_VENDOR_LIBRARIES="$<TARGET_FILE:fake_vendor_libraries>")
