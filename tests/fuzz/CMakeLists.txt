# One program for all targets, which compiles and links once. Other builds only know of it, for clang-tidy.
add_executable(fuzz EXCLUDE_FROM_ALL
    evidence_target.cpp hostlist_target.cpp ledger_target.cpp logs_target.cpp main.cpp options_target.cpp
    pickle_target.cpp protocol_target.cpp sample_steps.cpp shown.cpp
    ../unit/diagnose/job.cpp ../unit/diagnose/observation.cpp)
target_link_libraries(fuzz PRIVATE diag_agent diag_collector diag_compare diag_log_reader)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
target_compile_definitions(fuzz PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")

add_executable(threads EXCLUDE_FROM_ALL threads.cpp)
target_link_libraries(threads PRIVATE diag_collector diag_log_reader)
