nccl_diag_library(posix SOURCES command.cpp files.cpp)
