nccl_diag_test(diagnose
    SOURCES call_sites_test.cpp job.cpp observation.cpp policy_test.cpp random_jobs_test.cpp rules_test.cpp
    USES diag_report diag_protocol)
