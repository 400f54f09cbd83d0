# The launcher, and the settings and Slurm commands that it and the collector rest on.
nccl_diag_test(launcher
    SOURCES hostlist_test.cpp rendezvous_test.cpp processes_test.cpp settings_test.cpp slurm_commands_test.cpp
            variables_test.cpp
    USES diag_launcher diag_slurm diag_standalone)
