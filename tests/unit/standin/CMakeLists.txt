nccl_diag_test(standin SOURCES standin_test.cpp USES standin_nccl standin_cudart Threads::Threads)
# The test is its own profiler plugin.
set_target_properties(test_standin PROPERTIES ENABLE_EXPORTS ON)
target_include_directories(test_standin PRIVATE ${PROJECT_SOURCE_DIR}/tests/standin)
