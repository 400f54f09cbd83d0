find_path(SLURM_INCLUDE_DIR slurm/spank.h)
if(NOT SLURM_INCLUDE_DIR)
    message(STATUS "Left out the Slurm plugin: slurm/spank.h was not found (set SLURM_INCLUDE_DIR)")
    return()
endif()

# Slurm's own functions stay undefined: the program that loads the plugin has them.
add_library(spank_nccl_diag MODULE identity.c callbacks.cpp container.cpp node_side.cpp
    slurm_queries.cpp submit_side.cpp)
target_include_directories(spank_nccl_diag SYSTEM PRIVATE ${SLURM_INCLUDE_DIR})
target_link_libraries(spank_nccl_diag PRIVATE diag_launcher diag_slurm ${CMAKE_DL_LIBS})
# Its exit handler must outlive Slurm's dlclose.
target_link_options(spank_nccl_diag PRIVATE
    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.lds LINKER:-z,nodelete)
set_target_properties(spank_nccl_diag PROPERTIES PREFIX "" LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.lds)
nccl_diag_ship(spank_nccl_diag ${NCCL_DIAG_LIB} COMPONENT slurm)

set(plugin_folder ${PROJECT_BINARY_DIR}/${NCCL_DIAG_LIB})
configure_file(plugstack.conf.in ${PROJECT_BINARY_DIR}/${NCCL_DIAG_SHARE}/plugstack.conf @ONLY)
# Written while installing, since `cmake --install --prefix` can still change the prefix.
install(CODE "set(template \"${CMAKE_CURRENT_SOURCE_DIR}/plugstack.conf.in\")
    set(lib ${NCCL_DIAG_LIB})
    set(share ${NCCL_DIAG_SHARE})" COMPONENT slurm)
install(CODE [[
    get_filename_component(plugin_folder "${CMAKE_INSTALL_PREFIX}/${lib}" ABSOLUTE)
    get_filename_component(snippet "${CMAKE_INSTALL_PREFIX}/${share}/plugstack.conf" ABSOLUTE)
    file(INSTALL "${template}" DESTINATION "${CMAKE_INSTALL_PREFIX}/${share}" RENAME plugstack.conf)
    configure_file("${template}" "$ENV{DESTDIR}${snippet}" @ONLY NO_SOURCE_PERMISSIONS)]] COMPONENT slurm)
