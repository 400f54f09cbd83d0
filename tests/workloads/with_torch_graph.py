#!/usr/bin/env python3
"""Replays a CUDA graph that holds PyTorch's all-reduce, as inference servers do. Needs ranks=torch."""

import os
import sys

import torch
import torch.distributed as dist
from steps import Steps


def main() -> None:
    steps = Steps(__doc__)
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device)
    rank, size = dist.get_rank(), dist.get_world_size()
    values = torch.zeros(1024, device=device)
    # NCCL connects at first use, which is better not captured.
    dist.all_reduce(values)
    torch.cuda.synchronize()

    graph = torch.cuda.CUDAGraph()
    # PyTorch's watchdog thread queries events meanwhile, which the default mode forbids.
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        dist.all_reduce(values)
    for step in range(1, steps.count + 1):
        steps.begin(step, rank)
        values.fill_(step)
        graph.replay()
        if (found := values.unique().tolist()) != [step * size]:
            sys.exit(f"step {step}: expected {step * size}, found {found}")
    # A communicator's destruction waits for its graphs.
    graph.reset()
    dist.destroy_process_group()
    if rank == 0:
        print("with_torch_graph: ok")


if __name__ == "__main__":
    main()
