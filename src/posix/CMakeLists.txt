nccl_diag_library(posix SOURCES command.cpp files.cpp named_arguments.cpp)
