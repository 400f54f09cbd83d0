# shellcheck shell=sh
# Apptainer reads this inside the container, after the image's own settings. It has put the host's variables aside
# until the end, and restore_env shows them to the entry program now.
eval "$({
    restore_env
    /.nccl-diag/nccl-diag-entry --print
} 2>/dev/null)"
