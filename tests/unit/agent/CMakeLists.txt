add_executable(agent_subject agent_subject.cpp)
target_link_libraries(agent_subject PRIVATE standin_nccl standin_cudart)

nccl_diag_test(agent SOURCES agent_test.cpp consultation_test.cpp parts_test.cpp watched_task.cpp USES diag_agent)
target_include_directories(test_agent PRIVATE ../host)
add_dependencies(test_agent agent_subject nccl-diag-agent nccl-diag-probe)
