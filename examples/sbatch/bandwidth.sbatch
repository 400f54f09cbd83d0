#!/bin/bash
# Measures all-reduce. The first sound run at each number of nodes saves a baseline, and later ones fail if they
# are well below it. Arguments go to the benchmark: sbatch -N4 bandwidth.sbatch --net ib --size 1M:4G
#SBATCH --job-name=nccl-bandwidth
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --exclusive
#SBATCH --time=15
export NCCL_DIAG=on,timeout=2m

baseline=bandwidth-$SLURM_JOB_NUM_NODES-nodes.json
if [[ -e $baseline ]]; then
    srun --mpi=pmix nccl-diag bench --baseline "$baseline" "$@"
else
    srun --mpi=pmix nccl-diag bench --save "$baseline.new" "$@" && mv "$baseline.new" "$baseline"
fi
