"""Small logs of four ranks under `srun --label`, in NCCL 2.28's words."""


def nccl_log(nodes: list[int], killed: int | None = None, setting: str = "", version: str = "2.28.9") -> str:
    """Node 3 is n3 to Slurm and gpu03 to NCCL. Unless a rank is `killed`, the job ends cleanly."""
    lines = []
    for rank, node in enumerate(nodes):
        communicator = f"comm 0x55 rank {rank} nranks {len(nodes)} cudaDev 0"
        init = f"ncclCommInitRank {communicator} nvmlDev 0 busId 60 commId 0x209c4a75704430a0"
        messages = [
            f"Bootstrap: Using eth0:10.1.0.{node}<0>",
            f"NCCL version {version}+cuda13.0",
            *([setting.replace("=", " set by environment to ")] if setting else []),
            "Using network IB",
            f"{init} - Init START",
            f"{init} - Init COMPLETE",
            *([f"{communicator} busId 60 - Destroy COMPLETE"] if killed is None else []),
        ]
        lines += [f"{rank}: gpu{node:02}:70:70 [0] NCCL INFO {message}" for message in messages]
    if killed is not None:
        lines.append(f"srun: error: n{nodes[killed]}: task {killed}: Killed")
    return "\n".join(lines) + "\n"
