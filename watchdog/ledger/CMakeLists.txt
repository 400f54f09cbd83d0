add_library(diag_ledger INTERFACE)
target_include_directories(diag_ledger INTERFACE ${PROJECT_SOURCE_DIR}/watchdog)
