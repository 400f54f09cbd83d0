nccl_diag_library(diagnose USES diag_env diag_events diag_stacks diag_store)

# Each folder is compiled apart from the rest, so that an edit to a rule rebuilds quickly.
set_target_properties(diag_diagnose PROPERTIES UNITY_BUILD_MODE GROUP)
get_target_property(sources diag_diagnose SOURCES)
foreach(source IN LISTS sources)
    get_filename_component(group ${source} DIRECTORY)
    get_filename_component(group ${group} NAME)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
endforeach()
