find_package(CLI11 2.1 REQUIRED)
add_executable(nccl-diag
    command.cpp
    diff.cpp
    doctor.cpp
    doctor_task.cpp
    doctor_trial.cpp
    env.cpp
    env_output.cpp
    check.cpp
    topo.cpp
    bench.cpp
    sweep.cpp
    fabric.cpp
    bisect.cpp
    health_common.cpp
    inputs.cpp
    job_inputs.cpp
    main.cpp
    manual.cpp
    progress.cpp
    report.cpp
    run.cpp
    saved_step.cpp
    summary.cpp
    syslog_records.cpp
    status.cpp
    status_query.cpp)
target_link_libraries(nccl-diag PRIVATE
    CLI11::CLI11
    diag_bench
    diag_compare
    diag_fabric
    diag_health
    diag_log_reader
    diag_launcher
    diag_preflight
    diag_protocol
    diag_report
    diag_slurm
    diag_standalone
    ${CMAKE_DL_LIBS})
target_compile_definitions(nccl-diag PRIVATE NCCL_DIAG_VERSION="${PROJECT_VERSION}" LIB_FOLDER="${NCCL_DIAG_LIB}")
nccl_diag_ship(nccl-diag ${NCCL_DIAG_BIN})
