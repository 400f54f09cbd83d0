set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/workloads)

add_executable(scenario scenario.cpp world.cpp blocked_rank.cpp out_of_order.cpp busy_rank.cpp uneven_work.cpp
                        process_shapes.cpp recovery.cpp differences.cpp)
target_link_libraries(scenario PRIVATE example_job)

# Linking train's own objects with the sanitizer's runtime is enough to make it fussy about preloads.
add_executable(train_asan $<TARGET_OBJECTS:train>)
target_link_libraries(train_asan PRIVATE example_job)
target_link_options(train_asan PRIVATE -fsanitize=address)
target_sources(train_asan PRIVATE asan_options.cpp)
set_source_files_properties(asan_options.cpp PROPERTIES COMPILE_OPTIONS -fsanitize=address)

foreach(tool IN ITEMS async_srun jumping_clock user_preload user_profiler)
    add_library(${tool} MODULE ${tool}.cpp)
    target_link_libraries(${tool} PRIVATE ${CMAKE_DL_LIBS})
    set_target_properties(${tool} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endforeach()

find_path(SLURM_INCLUDE_DIR slurm/spank.h)
if(SLURM_INCLUDE_DIR)
    add_library(like_pyxis MODULE like_pyxis.c)
    target_include_directories(like_pyxis SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
    set_target_properties(like_pyxis PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endif()

add_custom_target(workloads DEPENDS async_srun jumping_clock load_driver nvidia-ml scenario train_asan user_preload user_profiler)

pkg_check_modules(MPI IMPORTED_TARGET mpi-c)
if(MPI_FOUND)
    add_executable(mpi_hello mpi_hello.c)
    target_link_libraries(mpi_hello PRIVATE PkgConfig::MPI)
    add_executable(mpi_faults mpi_faults.cpp)
    target_compile_definitions(mpi_faults PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
    target_link_libraries(mpi_faults PRIVATE example_job PkgConfig::MPI)
    add_dependencies(workloads mpi_hello mpi_faults)
else()
    message(STATUS "Left out the MPI workloads: pkg-config finds no mpi-c")
endif()

add_library(nvidia-ml SHARED nvml.cpp)
set_target_properties(nvidia-ml PROPERTIES SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/workloads/nvml)
add_library(load_driver MODULE load_driver.cpp)
set(load_folder ${PROJECT_BINARY_DIR}/workloads/load)
set_target_properties(load_driver PROPERTIES PREFIX "" OUTPUT_NAME libcuda SUFFIX .so.1 LIBRARY_OUTPUT_DIRECTORY ${load_folder})
file(MAKE_DIRECTORY ${load_folder})
file(CREATE_LINK libcuda.so.1 ${load_folder}/libnccl.so.2 SYMBOLIC)
