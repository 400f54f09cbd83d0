#!/bin/bash
# Sweeps a partition's idle nodes, and submits itself again for 03:00. Cancel the pending job to stop that.
# Arguments go to the sweep: sbatch -p cpu nightly-sweep.sbatch --partition gpu --drain
# This job's own node is not idle, so is not swept: submit it to a partition without GPUs.
#SBATCH --job-name=nccl-nightly-sweep
#SBATCH --ntasks=1
#SBATCH --time=70
#SBATCH --mail-type=FAIL

# The sweep and the next night's job are to inherit nothing of this one.
partition=$SLURM_JOB_PARTITION
for name in $(compgen -e -X '!SLURM_*'); do
    [[ $name == SLURM_CONF* ]] || unset "$name"
done
sbatch --partition="$partition" --begin=03:00 "$0" "$@"
nccl-diag sweep "$@"
