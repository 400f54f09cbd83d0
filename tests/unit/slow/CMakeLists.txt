nccl_diag_test(slow SOURCES simulated_jobs_test.cpp steps_test.cpp training_job.cpp USES diag_agent diag_collector)
# It simulates millions of calls.
set_source_files_properties(training_job.cpp PROPERTIES COMPILE_OPTIONS -O1)
