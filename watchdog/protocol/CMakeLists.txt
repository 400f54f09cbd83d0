# Not OpenSSL, which would add 3.5 MB to every agent.
pkg_check_modules(libsodium REQUIRED IMPORTED_TARGET libsodium)
nccl_diag_library(protocol
    USES diag_evidence diag_stacks diag_store
    PRIVATE PkgConfig::libsodium)
