#!/bin/bash
# Is it me or the cluster? Checks each node, then tries every collective once: sbatch -N4 smoke-test.sbatch
#SBATCH --job-name=nccl-smoke-test
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --time=5
set -e
export NCCL_DIAG=on,timeout=1m

srun --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --label nccl-diag check --brief
srun --mpi=pmix nccl-diag bench --op all --size 1M --iterations 2
