add_library(nccl-diag-probe SHARED
    absent_functions.cpp agent_link.cpp apptainer.cpp dlsym_hook.cpp driver_hooks.cpp elf.cpp environment.cpp
    exec_hooks.cpp init_record.cpp launches.cpp libc.cpp lifecycle.cpp loaded.cpp log_copy.cpp log_stream.cpp
    profiler.cpp profiler_choice.cpp profiler_contexts.cpp registry.cpp routes.cpp session.cpp startup.cpp
    call_sites.cpp gpu_timer.cpp interpreter.cpp python_errors.cpp tracing.cpp wrappers.cpp)
# Linked as C, so that any use of libstdc++ is an error. Before glibc 2.34, dlopen lives in libdl.
target_link_libraries(nccl-diag-probe PRIVATE diag_ledger
    -Wl,--push-state,--no-as-needed -l:libdl.so.2 -Wl,--pop-state)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
set_target_properties(nccl-diag-probe PROPERTIES
    LINKER_LANGUAGE C CXX_VISIBILITY_PRESET hidden LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# It is loaded into programs that have no sanitizer's runtime, and its assembly and symbol versions do not
# survive link-time optimisation. Stacks are unwound through it. A wide load of fields that were just stored
# one by one stalls the processor.
target_compile_options(nccl-diag-probe PRIVATE
    -O2 -fno-tree-vectorize
    -fno-exceptions -fno-rtti -fno-sanitize=all -fno-lto -fasynchronous-unwind-tables -U_GLIBCXX_ASSERTIONS)
target_link_options(nccl-diag-probe PRIVATE -fno-sanitize=all
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:--no-undefined
    LINKER:-z,nodelete LINKER:-z,now LINKER:-z,initfirst LINKER:-z,separate-code)
nccl_diag_ship(nccl-diag-probe ${NCCL_DIAG_LIB})

# LD_PRELOAD names the probe in a folder ${PLATFORM}, which glibc replaces by the kind of processor. So a 32-bit
# program gets an empty library of its own kind, and musl, which replaces nothing, silently finds none.
set(probe_file libnccl-diag-probe.so)
set(probe_folder ${PROJECT_BINARY_DIR}/${NCCL_DIAG_LIB})
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    set(platforms x86_64 haswell xeon_phi)
    set(narrow_platforms i586 i686)
else()
    set(platforms ${CMAKE_SYSTEM_PROCESSOR})
endif()
foreach(platform IN LISTS platforms narrow_platforms)
    file(MAKE_DIRECTORY ${probe_folder}/${platform})
    install(DIRECTORY ${probe_folder}/${platform} DESTINATION ${NCCL_DIAG_LIB})
endforeach()
foreach(platform IN LISTS platforms)
    file(CREATE_LINK ../${probe_file} ${probe_folder}/${platform}/${probe_file} SYMBOLIC)
endforeach()
foreach(platform IN LISTS narrow_platforms)
    add_custom_command(TARGET nccl-diag-probe POST_BUILD VERBATIM
        COMMAND ${CMAKE_C_COMPILER} -m32 -shared -nostdlib -s -Wl,-z,noexecstack,-z,noseparate-code,-z,norelro
                -x c /dev/null
                -o ${probe_folder}/${platform}/${probe_file})
endforeach()

# The entry program lays the probe out in the same way when it copies it into a container.
add_library(diag_probe_platforms INTERFACE)
list(JOIN platforms " " platform_words)
list(JOIN narrow_platforms " " narrow_platform_words)
target_compile_definitions(diag_probe_platforms INTERFACE
    PROBE_PLATFORMS="${platform_words}" PROBE_32_BIT_PLATFORMS="${narrow_platform_words}")
