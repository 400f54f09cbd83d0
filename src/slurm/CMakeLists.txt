nccl_diag_library(slurm SOURCES client.cpp commands.cpp hostlist.cpp job_traits.cpp requeue.cpp USES diag_posix PRIVATE fmt::fmt)
