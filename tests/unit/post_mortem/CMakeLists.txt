pkg_check_modules(packers REQUIRED IMPORTED_TARGET libzstd zlib)
nccl_diag_test(post_mortem SOURCES gpu_errors_test.cpp parity_test.cpp post_mortem_test.cpp USES diag_report diag_log_reader fmt::fmt PkgConfig::packers)
