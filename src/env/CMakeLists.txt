set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS variables.tsv)
file(READ variables.tsv variables)
file(CONFIGURE OUTPUT variables.inc CONTENT "R\"tsv(@variables@)tsv\"\n" @ONLY)

nccl_diag_library(env
    SOURCES branches.cpp catalogue.cpp check_adapters.cpp check_conflicts.cpp check_interfaces.cpp
            check_names.cpp check_node.cpp check_tuning.cpp check_values.cpp compare.cpp environment.cpp
            job_script.cpp name_list.cpp packing.cpp plan.cpp review.cpp script_command.cpp shell.cpp
            spelling.cpp validate.cpp
    USES diag_evidence)
target_include_directories(diag_env PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_subdirectory(preflight)
