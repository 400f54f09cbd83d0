set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/probe-tests)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/probe-tests)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)

add_library(fake_agent STATIC fake_agent.cpp)
target_include_directories(fake_agent PUBLIC .)
target_link_libraries(fake_agent PUBLIC diag_agent)
add_dependencies(fake_agent nccl-diag-probe)

foreach(copy null_nccl other_null_nccl)
    add_library(${copy} SHARED null_nccl.cpp)
    target_include_directories(${copy} PUBLIC .)
    target_link_libraries(${copy} PUBLIC diag_ledger)
endforeach()

function(guest_library name role uses)
    add_library(${name} MODULE guest_library.cpp)
    target_compile_definitions(${name} PRIVATE ROLE_${role})
    target_link_libraries(${name} PRIVATE ${uses} ${CMAKE_DL_LIBS})
    add_dependencies(guest ${name})
endfunction()

add_executable(guest guest.cpp)
target_link_libraries(guest PRIVATE diag_ledger ${CMAKE_DL_LIBS})
target_link_options(guest PRIVATE LINKER:--disable-new-dtags)
set_target_properties(guest PROPERTIES BUILD_RPATH $ORIGIN)
guest_library(guest_wrapper WRAPPER diag_ledger)
guest_library(nccl-profiler-guest PROFILER diag_ledger)
guest_library(guest_extension EXTENSION null_nccl)
guest_library(guest_other_extension EXTENSION other_null_nccl)

add_executable(weak_program weak_references.cpp)
add_library(weak_library MODULE weak_references.cpp)
add_dependencies(guest weak_program weak_library)

# Linking to the probe before NCCL has the same effect as preloading it.
nccl_diag_test(probe SOURCES process_test.cpp profiler_test.cpp wrappers_test.cpp
               USES fake_agent nccl-diag-probe null_nccl Threads::Threads ${CMAKE_DL_LIBS})
add_dependencies(test_probe guest standin train)

add_test(NAME probe_needs_only_old_libc
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/needs_only_old_libc $<TARGET_FILE:nccl-diag-probe>)
