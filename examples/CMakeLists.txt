find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
    find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
    find_library(NCCL_LIBRARY nccl HINTS ${CUDAToolkit_LIBRARY_DIR})
endif()
if(NCCL_INCLUDE_DIR AND NCCL_LIBRARY)
    # The examples shrink communicators, which came with 2.27.
    file(STRINGS ${NCCL_INCLUDE_DIR}/nccl.h nccl_can_shrink REGEX "ncclCommShrink")
endif()
if(NOT nccl_can_shrink AND NOT NCCL_DIAG_TESTS)
    message(STATUS "Left out the examples: they need CUDA 12 and NCCL 2.27 or later, or the tests' stand-in")
    return()
endif()

pkg_check_modules(PMIX REQUIRED IMPORTED_TARGET pmix)

# What every program of ours that uses NCCL needs.
add_library(example_job STATIC job.cpp share_over_pmix.cpp share_over_tcp.cpp)
target_include_directories(example_job PUBLIC .)
target_link_libraries(example_job PUBLIC Threads::Threads PRIVATE PkgConfig::PMIX)
# Stacks show each function and line. RUNPATH, unlike RPATH, lets LD_LIBRARY_PATH choose the stand-in.
target_compile_options(example_job PUBLIC -g -Og -fno-inline)
target_link_options(example_job PUBLIC LINKER:--enable-new-dtags)
if(nccl_can_shrink)
    target_include_directories(example_job SYSTEM PUBLIC ${NCCL_INCLUDE_DIR})
    target_link_libraries(example_job PUBLIC ${NCCL_LIBRARY} CUDA::cudart)
else()
    message(STATUS "No CUDA 12 with NCCL 2.27 or later: the examples are linked with the CPU stand-in")
    target_link_libraries(example_job PUBLIC standin_nccl standin_cudart)
endif()

add_executable(train train.cpp train_faults.cpp train_options.cpp)
target_link_libraries(train PRIVATE example_job)
