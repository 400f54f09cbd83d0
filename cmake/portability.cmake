# What it takes to build on systems older and newer than the usual ones.
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("
    #include <sys/syscall.h>
    #include <unistd.h>
    int main() { closefrom(SYS_epoll_pwait2); }" NCCL_DIAG_RECENT_SYSTEM)
if(NOT NCCL_DIAG_RECENT_SYSTEM)
    add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include \"${CMAKE_CURRENT_LIST_DIR}/old_systems.h\">")
    # Before glibc 2.34 these are libraries of their own.
    link_libraries(Threads::Threads ${CMAKE_DL_LIBS})
endif()

if(fmt_VERSION VERSION_GREATER_EQUAL 11)
    # fmt::join, and in 12.2 fmt::format, left the headers in which fmt 8 to 10 have them.
    set_property(TARGET fmt::fmt APPEND PROPERTY INTERFACE_COMPILE_OPTIONS
        "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include fmt/ranges.h>")
endif()

if(fmt_VERSION VERSION_LESS 10 AND CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_GREATER_EQUAL 13)
    # Ubuntu 24.04's pair. The compiler sees an overflow that is not there in fmt's code for floating-point numbers.
    set_property(TARGET fmt::fmt APPEND PROPERTY INTERFACE_COMPILE_OPTIONS -Wno-array-bounds -Wno-stringop-overflow)
endif()
