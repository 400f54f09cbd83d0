find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)
nccl_diag_library(protocol SOURCES address_file.cpp channel.cpp wire.cpp USES diag_evidence PRIVATE OpenSSL::Crypto)
