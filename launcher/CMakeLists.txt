nccl_diag_library(launcher
    SOURCES agent.cpp collector.cpp exit_links.cpp installation.cpp log_folder.cpp ranks.cpp spawn.cpp
            variables.cpp watch_variables.cpp
    USES diag_settings
    PRIVATE diag_env fmt::fmt)
target_compile_definitions(diag_launcher PRIVATE LIB_FOLDER="${NCCL_DIAG_LIB}" LIBEXEC_FOLDER="${NCCL_DIAG_LIBEXEC}")
