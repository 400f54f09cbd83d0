# It runs in images with any C library or none, so it is static and takes only what needs no other library.
include(CheckCXXSourceCompiles)
include(CMakePushCheckState)
cmake_push_check_state(RESET)
set(CMAKE_REQUIRED_FLAGS -fno-sanitize=all)
set(CMAKE_REQUIRED_LINK_OPTIONS -static)
check_cxx_source_compiles("#include <string>\nint main() { return std::stoi(\"0\"); }" NCCL_DIAG_LINKS_STATICALLY)
cmake_pop_check_state()
if(NOT NCCL_DIAG_LINKS_STATICALLY)
    message(STATUS "Left out support for containers: it needs glibc-static and libstdc++-static")
    return()
endif()

add_executable(nccl-diag-entry apptainer.cpp inside.cpp main.cpp
    ../container_env.cpp ../variables.cpp ../watch_variables.cpp
    ${PROJECT_SOURCE_DIR}/src/util/command.cpp ${PROJECT_SOURCE_DIR}/src/util/files.cpp
    ${PROJECT_SOURCE_DIR}/src/util/strings.cpp)
target_link_libraries(nccl-diag-entry PRIVATE diag_probe_platforms)
target_include_directories(nccl-diag-entry PRIVATE ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR})
target_compile_options(nccl-diag-entry PRIVATE -fno-sanitize=all)
target_link_options(nccl-diag-entry PRIVATE -static -fno-sanitize=all)
# Beside the probe: that folder is what a container is given.
nccl_diag_ship(nccl-diag-entry ${NCCL_DIAG_LIB})
configure_file(apptainer-env.sh ${PROJECT_BINARY_DIR}/${NCCL_DIAG_LIB}/apptainer-env.sh COPYONLY)
install(FILES apptainer-env.sh DESTINATION ${NCCL_DIAG_LIB})
