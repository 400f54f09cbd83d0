set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/standin)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
file(COPY include DESTINATION ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
# Stacks must show every call, and the libraries' threads outlive a dlclose().
add_compile_options(-O1 -fno-optimize-sibling-calls)
add_link_options(LINKER:-z,nodelete LINKER:--no-undefined LINKER:--enable-new-dtags)

add_library(standin_gpu SHARED gpu/device.cpp gpu/stream.cpp)
target_include_directories(standin_gpu PUBLIC . include)
target_link_libraries(standin_gpu PUBLIC Threads::Threads)

add_library(standin_cuda SHARED cuda/driver.cpp)
target_link_libraries(standin_cuda PRIVATE standin_gpu)
set_target_properties(standin_cuda PROPERTIES OUTPUT_NAME cuda SOVERSION 1)

add_library(standin_cudart_objects OBJECT cudart/devices.cpp cudart/memory.cpp cudart/streams.cpp)
target_link_libraries(standin_cudart_objects PUBLIC standin_gpu ${CMAKE_DL_LIBS})

add_library(standin_nccl_objects OBJECT
    nccl/address.cpp nccl/arithmetic.cpp nccl/bootstrap.cpp nccl/communicator.cpp nccl/connect.cpp
    nccl/faults.cpp nccl/group.cpp nccl/init.cpp nccl/init_log.cpp nccl/kernel.cpp nccl/log.cpp
    nccl/newer_calls.cpp nccl/operations.cpp nccl/profiler.cpp nccl/ring.cpp nccl/root.cpp nccl/setup.cpp nccl/socket.cpp nccl/transfer.cpp)
target_include_directories(standin_nccl_objects PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(standin_nccl_objects PUBLIC standin_gpu ${CMAKE_DL_LIBS})

# standin_library(TARGET NAME SOVERSION OBJECTS EXPORTS [SOURCES...])
function(standin_library target name soversion objects exports)
    add_library(${target} SHARED ${ARGN})
    target_link_libraries(${target} PRIVATE ${objects})
    target_include_directories(${target} INTERFACE include)
    target_link_options(${target} PRIVATE LINKER:--version-script=${exports})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${soversion} LINK_DEPENDS ${exports})
endfunction()

standin_library(standin_nccl nccl 2 standin_nccl_objects ${CMAKE_CURRENT_SOURCE_DIR}/nccl/nccl.lds
                nccl/release_nccl.cpp)
standin_library(standin_rccl rccl 1 standin_nccl_objects ${CMAKE_CURRENT_SOURCE_DIR}/nccl/rccl.lds
                nccl/release_rccl.cpp)
set_target_properties(standin_rccl PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/rccl)

# Later releases, each in a folder of its own for LD_LIBRARY_PATH. The last is one that nobody has met.
foreach(release IN ITEMS 2.30.7 2.32.7 2.99.0)
    string(REPLACE . ", " numbers ${release})
    standin_library(standin_nccl_${release} nccl 2 standin_nccl_objects ${CMAKE_CURRENT_SOURCE_DIR}/nccl/later.lds
                    nccl/release_later.cpp)
    target_compile_definitions(standin_nccl_${release} PRIVATE RELEASE="${release}" "RELEASE_NUMBERS=${numbers}")
    set_target_properties(standin_nccl_${release} PROPERTIES
        LIBRARY_OUTPUT_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${release})
    add_dependencies(standin_nccl standin_nccl_${release})
endforeach()

# A program linked with the real toolkit asks for its soname, which is also its symbols' version.
find_package(CUDAToolkit 12 QUIET)
set(cudart_major 13)
if(CUDAToolkit_FOUND)
    set(cudart_major ${CUDAToolkit_VERSION_MAJOR})
endif()
file(CONFIGURE OUTPUT cudart.lds CONTENT "libcudart.so.${cudart_major} { global: cuda*; local: *; };\n")
standin_library(standin_cudart cudart ${cudart_major} standin_cudart_objects ${CMAKE_CURRENT_BINARY_DIR}/cudart.lds)
# It loads the driver at run time.
add_dependencies(standin_cudart standin_cuda)

add_custom_target(standin DEPENDS standin_nccl standin_rccl standin_cudart)
