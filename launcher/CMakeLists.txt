nccl_diag_library(launcher
    SOURCES agent.cpp collector.cpp container_env.cpp exit_links.cpp injection.cpp ranks.cpp spawn.cpp task_files.cpp
            variables.cpp watch_variables.cpp
    USES diag_store diag_env diag_settings
    PRIVATE diag_slurm fmt::fmt)
target_compile_definitions(diag_launcher PUBLIC LIB_FOLDER="${NCCL_DIAG_LIB}" LIBEXEC_FOLDER="${NCCL_DIAG_LIBEXEC}"
    SHARE_FOLDER="${NCCL_DIAG_SHARE}")

add_subdirectory(entry)
add_subdirectory(standalone)
