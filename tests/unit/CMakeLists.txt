find_package(Catch2 REQUIRED)
if(Catch2_VERSION VERSION_GREATER_EQUAL 3)
    add_library(test_main INTERFACE)
    target_link_libraries(test_main INTERFACE Catch2::Catch2WithMain)
    target_include_directories(test_main INTERFACE .)
else()
    add_library(test_main STATIC main.cpp)
    target_link_libraries(test_main PUBLIC Catch2::Catch2)
    target_include_directories(test_main PUBLIC .)
    # Catch2's own code is not under test, and instrumenting it takes long.
    target_compile_options(test_main PRIVATE -O0 -g0 -fno-sanitize=all)
endif()

# nccl_diag_test(NAME SOURCES ... USES ...): one folder's tests, as the program test_NAME.
function(nccl_diag_test name)
    cmake_parse_arguments(ARG "" "" "SOURCES;USES" ${ARGN})
    add_executable(test_${name} ${ARG_SOURCES})
    target_link_libraries(test_${name} PRIVATE test_main ${ARG_USES})
    # Optimising Catch2's macros triples the time to compile and buys nothing, and they know their own lines.
    target_compile_options(test_${name} PRIVATE -O0 $<$<CONFIG:Release>:-g0>)
    target_compile_definitions(test_${name} PRIVATE
        SOURCE_DIR="${PROJECT_SOURCE_DIR}" BUILD_DIR="${PROJECT_BINARY_DIR}")
    add_test(NAME ${name} COMMAND test_${name})
    set_tests_properties(${name} PROPERTIES TIMEOUT 300)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite IN LISTS suites)
    get_filename_component(folder ${suite} DIRECTORY)
    add_subdirectory(${folder})
endforeach()
