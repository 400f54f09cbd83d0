#!/bin/bash
# PyTorch under one torchrun on each node: sbatch torchrun.sbatch all_reduce.py
#SBATCH --job-name=torchrun
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=30

# shellcheck disable=SC2016 # Each task has its own values.
srun --nccl-diag=on bash -c 'exec python3 -m torch.distributed.run --nproc-per-node="${SLURM_GPUS_ON_NODE:-1}" \
    --nnodes="$SLURM_JOB_NUM_NODES" --node-rank="$NCCL_DIAG_NODE_RANK" \
    --master-addr="$NCCL_DIAG_MASTER_ADDR" --master-port="$NCCL_DIAG_MASTER_PORT" "$@"' torchrun "${@:-all_reduce.py}"
