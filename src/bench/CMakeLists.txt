# Apart from the program, so that it is tested without CUDA.
nccl_diag_library(bench SOURCES figures.cpp USES diag_util)

add_executable(nccl-diag-tcp programs/tcp_main.cpp)
target_link_libraries(nccl-diag-tcp PRIVATE diag_bench_report)
nccl_diag_ship(nccl-diag-tcp ${NCCL_DIAG_LIBEXEC})

if(NOT TARGET example_job)
    message(STATUS "Left out `nccl-diag bench`, and sweeps with NCCL: they need what the examples need")
    return()
endif()
add_executable(nccl-diag-bench programs/collectives.cpp programs/nccl_log_capture.cpp programs/nccl_main.cpp)
# Not the examples' compiler options, which give up speed for stacks.
target_link_libraries(nccl-diag-bench PRIVATE diag_bench_report diag_logs $<LINK_ONLY:example_job>)
target_link_options(nccl-diag-bench PRIVATE LINKER:--enable-new-dtags)
target_include_directories(nccl-diag-bench SYSTEM PRIVATE $<TARGET_PROPERTY:example_job,INCLUDE_DIRECTORIES>)
get_target_property(job_libraries example_job LINK_LIBRARIES)
if(standin_nccl IN_LIST job_libraries)
    set_target_properties(nccl-diag-bench PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${NCCL_DIAG_LIBEXEC})
else()
    set_target_properties(nccl-diag-bench PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    nccl_diag_ship(nccl-diag-bench ${NCCL_DIAG_LIBEXEC} COMPONENT bench)
endif()
