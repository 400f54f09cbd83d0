nccl_diag_library(standalone
    SOURCES local_processes.cpp launchers.cpp rendezvous.cpp published_address.cpp run.cpp secret.cpp signal_monitor.cpp
    USES diag_launcher diag_evidence
    PRIVATE diag_debug_log diag_protocol diag_slurm fmt::fmt)
