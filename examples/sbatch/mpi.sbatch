#!/bin/bash
# An MPI program, which srun starts through PMIx in place of mpirun: sbatch mpi.sbatch ./all_reduce_perf -e 1G
#SBATCH --job-name=mpi
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --time=30

srun --mpi=pmix --nccl-diag=on "${@:?name the program}"
