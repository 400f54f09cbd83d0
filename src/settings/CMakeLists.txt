nccl_diag_library(settings SOURCES settings.cpp site.cpp site_sections.cpp values.cpp USES diag_evidence PRIVATE fmt::fmt)
