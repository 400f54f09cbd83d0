#include "scripts.h"

using namespace nccl_diag;
using namespace nccl_diag::env;

namespace {

const std::string task_per_gpu = "#SBATCH --ntasks-per-node=8\n#SBATCH --gres=gpu:8\n";

}  // namespace

TEST_CASE("a launcher of workers that runs once for each GPU is told, however it is written") {
    const char* text = GENERATE(
        "srun torchrun --nnodes=4 --nproc_per_node=8 t.py",
        "srun -l /opt/bin/torchrun --nproc-per-node 8 t.py",
        "srun python -u -m torch.distributed.run --nproc_per_node gpu t.py",
        "srun python3 -m torch.distributed.launch --nproc_per_node=$SLURM_GPUS_ON_NODE t.py",
        "N=$(nvidia-smi -L | wc -l); srun torchrun --nnodes $SLURM_NNODES --nproc_per_node $N t.py",
        "srun torchrun --nnodes=4 --nproc_per_node=1 t.py",
        "srun accelerate launch --num_machines 4 --num_processes 32 t.py", "srun deepspeed --num_gpus=8 t.py",
        "srun deepspeed t.py", "srun uv run torchrun --nproc_per_node=8 t.py",
        "srun apptainer exec --nv $IMAGE torchrun --nproc_per_node=8 t.py",
        "H=$(a | b); L=\"torchrun --nproc_per_node 8 --master_addr $H\"; O=' --wait=60 '; srun $O $L t.py",
        "L=\"torchrun --nproc_per_node 8 --rdzv_id $(a b)\"; srun bash -c \"$L --node_rank \\$SLURM_PROCID "
        "t.py\"",
        "A=(\n--nnodes=4 # all\n--rdzv_id $(a)\n); A+=(--nproc_per_node=8); srun torchrun \"${A[@]}\" t.py",
        ": ${G:=8}; C='srun torchrun'; C+=\" --nproc_per_node=$G t.py\"; eval $C",
        "export L=\"torchrun --nproc_per_node 8 --master_addr $(a)\"; srun bash -c '$L --node_rank "
        "$SLURM_PROCID $C'",
        "go() { srun \"$@\"; }; go torchrun --nproc_per_node=8 t.py",
        "cat > w.sh <<E\ntorchrun --nproc_per_node=8 t.py\nE\nsrun bash w.sh",
        "mpirun -npernode 8 torchrun --nproc_per_node=8 t.py");
    INFO(text);
    check_only(told_of_job(task_per_gpu + text), "starts 8 copies of");
}

TEST_CASE("workers are counted against the GPUs, however Slurm is asked for them") {
    const auto [options, part] = GENERATE(table<std::string, const char*>({
        {"--ntasks-per-node=8 --gpus-per-node=a100:8", "64 on 8 GPUs => srun --ntasks-per-node=1\n"},
        {"--ntasks=32 --gres=gpu:8,tmp:10", "64 on 8 GPUs => srun --ntasks-per-node=1 --ntasks=4\n"},
        {"--tasks-per-node 2 --gpus=32", "16 on 8 GPUs"},
        {"--ntasks-per-node=8 --gpus-per-task=1", "=> srun --ntasks-per-node=1 --gpus-per-task=8\n"},
        {"--ntasks-per-gpu=1 --gres=gpu:8", "64 on 8 GPUs"},
        {"--ntasks-per-node=8", "64 on one node"},
        {"--ntasks-per-node=16 --gres=gpu:8", "128 on 8 GPUs"},
        {"--gres=gpu:4",
         "8 workers on a node with 4 GPUs, and NCCL refuses two ranks on one => --nproc_per_node=4"},
    }));
    INFO(options);
    check_only(told_of_job("#SBATCH " + options + "\nsrun torchrun --nproc_per_node=8 t.py"), part);
}

TEST_CASE("a job whose workers fit its GPUs is left alone") {
    const char* text = GENERATE(
        "srun python t.py --nproc_per_node=8",
        "srun --ntasks-per-node=1 torchrun --nnodes=4 --nproc_per_node=8 t.py",
        "srun -n $SLURM_NNODES torchrun --nnodes=4 --nproc_per_node=8 t.py",
        "torchrun --nproc_per_node=8 t.py",
        "for h in a b; do srun -N1 -n1 -w $h torchrun --nnodes=4 --nproc_per_node=8 t.py & done",
        "srun torchrun --nnodes=32 --nproc_per_node=1 t.py",
        "srun torchrun --standalone t.py --nproc_per_node=8",
        "srun --ntasks-per-node=2 torchrun --nnodes=8 --nproc_per_node=4 t.py",
        "srun --gpus-per-task=1 torchrun --nproc_per_node=gpu t.py",
        "srun $OPTIONS torchrun --nproc_per_node=8 t.py", "srun -n $(a) torchrun --nproc_per_node=8 t.py",
        "O='-n 4'; srun $O torchrun --nproc_per_node=8 t.py",
        "if a; then G=1; else G=8; fi; srun torchrun --nproc_per_node=$G t.py",
        "srun bash -c 'if [ $SLURM_LOCALID = 0 ]; then torchrun --nproc_per_node=8 t.py; fi'",
        "srun python t.py --strategy deepspeed --config c.py", "srun conda run -n deepspeed python t.py",
        "srun python t.py --launcher deepspeed", "pip install deepspeed accelerate; which torchrun; srun a",
        "NCCL_MULTI_RANK_GPU_ENABLE=1 srun torchrun --nproc_per_node=8 t.py",
        "mpirun --map-by ppr:1:node torchrun --nproc_per_node=8 t.py");
    INFO(text);
    CHECK(told_of_job(task_per_gpu + text) == nothing);
}

TEST_CASE("a step's own count of tasks wins over the job's") {
    CHECK(told_of_job(
              "#SBATCH -n 32 --gres=gpu:8\nsrun --ntasks-per-node=1 torchrun --nproc_per_node=8 t.py") ==
          nothing);
    CHECK(told_of_job("#SBATCH --ntasks-per-node=64 --gres=gpu:8\ntorchrun --nproc_per_node=8 t.py") ==
          nothing);
}
