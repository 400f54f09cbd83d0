add_library(nccl-diag-probe SHARED
    agent_link.cpp apptainer.cpp dlsym_hook.cpp environment.cpp init_record.cpp launches.cpp libc.cpp
    lifecycle.cpp loaded.cpp log_guard.cpp profiler.cpp profiler_choice.cpp profiler_contexts.cpp registry.cpp
    routes.cpp session.cpp wrappers.cpp)
# Linked as C, so that any use of libstdc++ is an error. Before glibc 2.34, dlopen lives in libdl.
target_link_libraries(nccl-diag-probe PRIVATE diag_ledger
    -Wl,--push-state,--no-as-needed -l:libdl.so.2 -Wl,--pop-state)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set_target_properties(nccl-diag-probe PROPERTIES
    LINKER_LANGUAGE C CXX_VISIBILITY_PRESET hidden LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# It is loaded into programs that have no sanitizer's runtime, and its assembly and symbol versions do not
# survive link-time optimisation. Stacks are unwound through it. A wide load of fields that were just stored
# one by one stalls the processor.
target_compile_options(nccl-diag-probe PRIVATE
    -O2 -fno-tree-vectorize
    -fno-exceptions -fno-rtti -fno-sanitize=all -fno-lto -fasynchronous-unwind-tables -U_GLIBCXX_ASSERTIONS)
target_link_options(nccl-diag-probe PRIVATE -fno-sanitize=all
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined
    LINKER:-z,nodelete LINKER:-z,now)
nccl_diag_ship(nccl-diag-probe ${NCCL_DIAG_LIB})
