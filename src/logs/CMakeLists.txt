# The agent beside each task reads NCCL's own lines. They are a library apart, so that it loads none of the others.
set(nccl_lines formats/nccl_communicators.cpp formats/nccl_line.cpp formats/nccl_log.cpp)
nccl_diag_library(logs SOURCES ${nccl_lines} USES diag_events)

pkg_check_modules(reader_libraries REQUIRED IMPORTED_TARGET libzstd re2 zlib)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.cpp)
list(REMOVE_ITEM sources ${nccl_lines})
nccl_diag_library(log_reader SOURCES ${sources}
    USES diag_logs PRIVATE diag_stacks nlohmann_json::nlohmann_json PkgConfig::reader_libraries Threads::Threads)

# These run once for each of millions of lines, and position-independent code is otherwise not inlined.
foreach(target diag_logs diag_log_reader)
    target_compile_options(${target} PRIVATE -fno-semantic-interposition)
endforeach()
