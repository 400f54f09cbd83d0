nccl_diag_library(preflight
    SOURCES live.cpp preflight.cpp
    USES diag_env diag_host diag_settings
    PRIVATE fmt::fmt)
