nccl_diag_library(standalone
    SOURCES crew.cpp launchers.cpp meeting.cpp published_address.cpp run.cpp secret.cpp signal_witness.cpp
    USES diag_launcher diag_evidence
    PRIVATE diag_protocol diag_slurm fmt::fmt)
