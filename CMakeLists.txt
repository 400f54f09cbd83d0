cmake_minimum_required(VERSION 3.22)
project(nccl-diag VERSION 0.2.0 LANGUAGES C CXX
    DESCRIPTION "Names the rank, node or setting behind a hung NCCL job")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The plugin is a shared object made of the same archives as the programs.
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# -O1 compiles in two thirds of the time. The targets that the benchmarks depend on are raised to -O2 below.
set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1")

option(NCCL_DIAG_TESTS "Build the tests and the stand-in" ON)
option(NCCL_DIAG_WERROR "Treat compiler warnings as errors" OFF)
add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffunction-sections -fdata-sections
                    $<$<BOOL:${NCCL_DIAG_WERROR}>:-Werror>)
add_link_options(LINKER:--as-needed LINKER:--gc-sections)

# Compiling each target as one file is several times faster from scratch; a debug build rebuilds file by file.
if(NOT DEFINED CMAKE_UNITY_BUILD AND NOT CMAKE_BUILD_TYPE STREQUAL Debug)
    set(CMAKE_UNITY_BUILD ON)
endif()
if(CMAKE_UNITY_BUILD)
    set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
    # g++ takes the included sources for headers.
    add_compile_options($<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
endif()

include(cmake/targets.cmake)

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/document.h REQUIRED)
include(cmake/portability.cmake)

set(folders
    src/util src/evidence src/stacks src/events src/store src/settings src/host src/slurm src/env src/logs src/diagnose
    src/compare src/report src/inputs src/health src/fabric src/supervise src/demo
    watchdog/debug_log watchdog/ledger watchdog/protocol watchdog/probe watchdog/agent watchdog/collector
    launcher spank_plugin src/cli examples src/bench packaging)
if(NCCL_DIAG_TESTS)
    enable_testing()
    list(APPEND folders tests/standin tests/workloads tests/kernel tests/unit tests/fuzz benchmarks)
endif()
foreach(folder IN LISTS folders)
    add_subdirectory(${folder})
endforeach()
foreach(name util evidence stacks events store logs log_reader diagnose env report protocol agent collector)
    target_compile_options(diag_${name} PRIVATE $<$<CONFIG:Release>:-O2>)
endforeach()
