# The build tree mirrors the installed one, so programs find each other by the same relative paths in both.
set(NCCL_DIAG_BIN bin)
set(NCCL_DIAG_LIB lib/nccl-diag)
set(NCCL_DIAG_LIBEXEC libexec/nccl-diag)
set(NCCL_DIAG_SHARE share/nccl-diag)
# The other components are `slurm` and `bench`, which are tied to a release of Slurm and of CUDA.
set(CMAKE_INSTALL_DEFAULT_COMPONENT_NAME main)

# nccl_diag_library(NAME [SOURCES ...] [USES ...] [PRIVATE ...]): one folder's archive, named diag_NAME. Without SOURCES
# it takes all that are in the folder and below.
function(nccl_diag_library name)
    cmake_parse_arguments(ARG "" "" "SOURCES;USES;PRIVATE" ${ARGN})
    if(NOT ARG_SOURCES)
        file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
    endif()
    add_library(diag_${name} STATIC ${ARG_SOURCES})
    target_include_directories(diag_${name} PUBLIC
        ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/watchdog ${PROJECT_SOURCE_DIR})
    target_link_libraries(diag_${name} PUBLIC ${ARG_USES} PRIVATE ${ARG_PRIVATE})
endfunction()

# All that an installation needs, and none of the tests.
add_custom_target(shipped)

# Puts a program or module at FOLDER in the build tree and in an installation. `COMPONENT NAME` may follow.
function(nccl_diag_ship target folder)
    set_target_properties(${target} PROPERTIES
        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder}
        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
    install(TARGETS ${target} DESTINATION ${folder} ${ARGN})
    add_dependencies(shipped ${target})
endfunction()
