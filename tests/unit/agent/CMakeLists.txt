foreach(subject IN ITEMS agent_subject work_subject)
    add_executable(${subject} ${subject}.cpp)
    target_link_libraries(${subject} PRIVATE standin_nccl standin_cudart Threads::Threads)
endforeach()

nccl_diag_test(agent
    SOURCES activity_test.cpp agent_test.cpp recorder_dump_test.cpp devices_test.cpp parts_test.cpp watched_task.cpp
            work_test.cpp
    USES diag_agent)
target_include_directories(test_agent PRIVATE ../host)
add_dependencies(test_agent agent_subject work_subject nccl-diag-agent nccl-diag-probe)
