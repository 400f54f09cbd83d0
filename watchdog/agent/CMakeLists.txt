nccl_diag_library(agent
    SOURCES activity.cpp agent.cpp attribution.cpp capture.cpp collector_link.cpp connect_test.cpp delta.cpp devices.cpp
            handover.cpp kernel_namer.cpp ledger_reader.cpp ledger_records.cpp local_evidence.cpp
            process_log.cpp process_tree.cpp program_reader.cpp recorder_dump.cpp sampler.cpp setup_check.cpp signals.cpp task_monitor.cpp
            pace_meter.cpp profile_builder.cpp profile_taker.cpp step_finder.cpp timing_reader.cpp
            terminator.cpp watched_process.cpp
    USES diag_debug_log diag_store diag_host diag_logs diag_preflight diag_protocol
    PRIVATE fmt::fmt)

add_executable(nccl-diag-agent main.cpp)
target_link_libraries(nccl-diag-agent PRIVATE diag_agent)
nccl_diag_ship(nccl-diag-agent ${NCCL_DIAG_LIBEXEC})
