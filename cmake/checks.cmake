# The builds of scripts/sanitize and scripts/fuzz, which give this file as CMAKE_PROJECT_INCLUDE. They need clang.
set(NCCL_DIAG_CHECK address CACHE STRING "address (with undefined behaviour), thread, or fuzz (address, optimised)")

add_compile_options(-gline-tables-only -fno-omit-frame-pointer -Wno-unknown-warning-option)
add_compile_definitions(_GLIBCXX_ASSERTIONS)
if(NCCL_DIAG_CHECK STREQUAL thread)
    add_compile_options(-fsanitize=thread)
    add_link_options(-fsanitize=thread)
    return()
endif()

# Of libFuzzer's usual signals this leaves out the depth of the stack, which varies from run to run.
add_compile_options(-fsanitize=address,undefined -fsanitize-coverage=inline-8bit-counters,pc-table
    -fsanitize-coverage-ignorelist=${PROJECT_SOURCE_DIR}/tests/fuzz/not_covered.txt)
# These guard every use of a pointer, at great cost, and the address sanitizer sees most of what they would.
add_compile_options(-fno-sanitize=alignment,function,null,object-size,vptr)
# Where the kernel spreads mappings widely, it may load a movable program on top of the sanitizer's heap.
string(APPEND CMAKE_EXE_LINKER_FLAGS " -no-pie")
add_link_options(-fsanitize=address,undefined)
# Optimising takes three times as long to compile, which only a long run pays back.
if(NCCL_DIAG_CHECK STREQUAL fuzz)
    add_compile_options(-O1 -fsanitize-coverage=trace-cmp)
endif()
