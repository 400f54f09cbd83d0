nccl_diag_library(health
    SOURCES
        checks.cpp
        gpu_reading.cpp
        node_reading.cpp
        topology.cpp
    USES diag_present
    PRIVATE diag_env diag_host diag_logs diag_slurm ${CMAKE_DL_LIBS})
