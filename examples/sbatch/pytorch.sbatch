#!/bin/bash
# PyTorch with one task for each rank, and no torchrun: sbatch pytorch.sbatch all_reduce.py
#SBATCH --job-name=pytorch
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --time=30

# ranks=torch sets RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT.
srun --nccl-diag=on,ranks=torch python3 "${@:-all_reduce.py}"
