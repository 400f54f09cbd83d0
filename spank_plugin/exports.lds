{
    global:
        plugin_name;
        plugin_type;
        plugin_version;
        spank_plugin_version;
        slurm_spank_*;
    local: *;
};
