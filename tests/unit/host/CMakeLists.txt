# The same subject as an optimiser leaves it, and with frame pointers, which only a stop would reveal.
foreach(build IN ITEMS optimised framed)
    add_executable(stack_subject_${build} stack_subject.cpp)
    target_link_libraries(stack_subject_${build} PRIVATE Threads::Threads)
endforeach()
target_compile_options(stack_subject_optimised PRIVATE -g -O2 -fomit-frame-pointer -fno-optimize-sibling-calls)
target_compile_options(stack_subject_framed PRIVATE -g -O0 -fno-omit-frame-pointer)
add_library(fake_nvml MODULE fake_nvml.cpp)

nccl_diag_test(host SOURCES readers_test.cpp stacks_test.cpp USES diag_host)
add_dependencies(test_host stack_subject_optimised stack_subject_framed fake_nvml)
