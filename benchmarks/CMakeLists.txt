set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_library(idle_nccl SHARED ${PROJECT_SOURCE_DIR}/tests/unit/probe/null_nccl.cpp)
target_include_directories(idle_nccl PUBLIC ${PROJECT_SOURCE_DIR}/tests/unit/probe)
target_link_libraries(idle_nccl PUBLIC diag_ledger)

add_executable(probe_cost probe_cost.cpp)
target_link_libraries(probe_cost PRIVATE idle_nccl ${CMAKE_DL_LIBS})
target_compile_options(probe_cost PRIVATE -O2)

add_library(call_site_cost MODULE call_site_cost.cpp)
target_link_libraries(call_site_cost PRIVATE idle_nccl Threads::Threads)
target_compile_options(call_site_cost PRIVATE -O2)

add_executable(launch_loop launch_loop.cpp)
target_link_libraries(launch_loop PRIVATE example_job)

add_executable(simulated_agents
    simulator/job.cpp simulator/main.cpp simulator/sample_data.cpp simulator/simulated_agent.cpp)
target_link_libraries(simulated_agents PRIVATE diag_agent fmt::fmt)
target_compile_options(simulated_agents PRIVATE -O2)

add_library(bypass MODULE bypass.c)
target_link_libraries(bypass PRIVATE ${CMAKE_DL_LIBS})
