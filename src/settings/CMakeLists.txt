nccl_diag_library(settings SOURCES settings.cpp site.cpp values.cpp USES diag_evidence diag_util PRIVATE fmt::fmt)
