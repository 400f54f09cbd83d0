# Apart from the rest, so that the two test programs link nothing else.
nccl_diag_library(bench_report SOURCES bench.cpp findings.cpp USES diag_bench)
nccl_diag_library(command_reports
    SOURCES demo.cpp env.cpp fabric.cpp fleet.cpp health.cpp health_metrics.cpp status.cpp sweep.cpp
    USES diag_bench_report diag_demo diag_fabric diag_health diag_report)
