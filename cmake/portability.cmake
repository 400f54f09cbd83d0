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
