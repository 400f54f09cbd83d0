set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS variables.tsv)
file(READ variables.tsv variables)
file(CONFIGURE OUTPUT variables.inc CONTENT "R\"tsv(@variables@)tsv\"\n" @ONLY)

nccl_diag_library(env
    SOURCES branches.cpp catalogue.cpp check_adapters.cpp check_conflicts.cpp check_interfaces.cpp
            check_names.cpp check_node.cpp check_tuning.cpp check_values.cpp compare.cpp environment.cpp
            job_script.cpp name_list.cpp name_uses.cpp packing.cpp plan.cpp review.cpp script_command.cpp
            script_command_settings.cpp script_files.cpp script_text.cpp script_walker.cpp
            script_walker_files.cpp script_walker_variables.cpp shell.cpp shell_expansion.cpp
            slurm_options.cpp spelling.cpp validate.cpp word.cpp worker_launcher.cpp
    USES diag_evidence)
target_include_directories(diag_env PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

add_subdirectory(preflight)
