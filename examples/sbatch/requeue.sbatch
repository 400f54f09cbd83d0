#!/bin/bash
# When a hang is a node's fault, starts again without that node, at most twice: sbatch requeue.sbatch ./train
# The program must resume from its own checkpoint.
#SBATCH --job-name=requeue
#SBATCH --nodes=2
#SBATCH --gpus-per-node=8
#SBATCH --ntasks-per-node=8
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --time=4:00:00

echo "start $((${SLURM_RESTART_COUNT:-0} + 1)) on $SLURM_JOB_NODELIST"
srun --nccl-diag="on,requeue=2,timeout=${HANG_TIMEOUT:-5m}" "${@:?name the program}"
