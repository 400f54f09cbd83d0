nccl_diag_library(agent
    SOURCES activity.cpp agent.cpp attribution.cpp capture.cpp collector_link.cpp recorder_dump.cpp delta.cpp
            devices.cpp terminator.cpp flight_recorder.cpp handover.cpp helpers.cpp exec_cache.cpp ledger_reader.cpp
            ledger_records.cpp remaining_processes.cpp log_file.cpp options.cpp local_evidence.cpp process_log.cpp ras.cpp
            connect_test.cpp process_tree.cpp sampler.cpp setup_check.cpp signals.cpp measurement.cpp self_resume_timer.cpp watched_process.cpp
    USES diag_store diag_host diag_logs diag_preflight diag_protocol
    PRIVATE fmt::fmt)

add_executable(nccl-diag-agent main.cpp)
target_link_libraries(nccl-diag-agent PRIVATE diag_agent)
nccl_diag_ship(nccl-diag-agent ${NCCL_DIAG_LIBEXEC})
