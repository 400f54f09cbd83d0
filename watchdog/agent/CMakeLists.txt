nccl_diag_library(agent
    SOURCES activity.cpp agent.cpp attribution.cpp capture.cpp collector_link.cpp consultation.cpp delta.cpp
            devices.cpp ending.cpp flight_recorder.cpp handover.cpp helpers.cpp images.cpp ledger_reader.cpp
            ledger_records.cpp leftovers.cpp log_file.cpp options.cpp own_evidence.cpp process_log.cpp ras.cpp
            reach.cpp roster.cpp sampler.cpp setup_check.cpp signals.cpp survey.cpp thaw.cpp watched_process.cpp
    USES diag_store diag_host diag_logs diag_preflight diag_protocol
    PRIVATE fmt::fmt)

add_executable(nccl-diag-agent main.cpp)
target_link_libraries(nccl-diag-agent PRIVATE diag_agent)
nccl_diag_ship(nccl-diag-agent ${NCCL_DIAG_LIBEXEC})
