nccl_diag_library(slurm SOURCES client.cpp commands.cpp hostlist.cpp requeue.cpp USES diag_posix PRIVATE fmt::fmt)
