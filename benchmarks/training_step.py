#!/usr/bin/env python3
"""Times a small transformer's steps under DDP, once for each line of input. Start it with srun."""

import os
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

WIDTH, LAYERS, SEQUENCES, TOKENS = 512, 4, 64, 512
STEPS = 7


def main() -> None:
    rank, size = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
    port = 30000 + int(os.environ["SLURM_JOB_ID"]) % 1000
    device = torch.device("cuda", 0)
    dist.init_process_group("nccl", f"tcp://n1:{port}", rank=rank, world_size=size, device_id=device)
    layer = torch.nn.TransformerEncoderLayer(WIDTH, 8, 4 * WIDTH, batch_first=True)
    model = DistributedDataParallel(torch.nn.TransformerEncoder(layer, LAYERS).to(device))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
    batch = torch.randn(SEQUENCES, TOKENS, WIDTH, device=device)

    def timed_step() -> int:
        began = time.perf_counter_ns()
        with torch.autocast("cuda", torch.bfloat16):
            loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        torch.cuda.synchronize()
        return time.perf_counter_ns() - began

    def say(line: str) -> None:
        if rank == 0:
            print(line, flush=True)

    for _ in range(3):
        timed_step()
    say("ready")
    while sys.stdin.readline():
        middle = statistics.median(timed_step() for _ in range(STEPS))
        say(f"training step, {size} rank{'s' * (size > 1)}\t{middle}")
        say("ready")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
