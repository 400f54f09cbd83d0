#!/bin/bash
# A job in a Pyxis container: sbatch pyxis.sbatch IMAGE python3 all_reduce.py
#SBATCH --job-name=pyxis
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --time=30
image=${1:?name the image}
shift

srun --nccl-diag=on,ranks=torch --container-image="$image" --container-workdir="$PWD" \
    --container-mounts="$PWD:$PWD" "${@:?name the program}"
