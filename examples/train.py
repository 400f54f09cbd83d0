#!/usr/bin/env python3
"""Trains a small model with PyTorch's DistributedDataParallel, and can be told to commit a fault.

One task per rank:  srun --nccl-diag=on,ranks=torch python3 train.py
Under torchrun:     srun --nccl-diag=on torchrun --nproc-per-node=8 train.py
"""

import argparse
import os
import signal
import time
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

WIDTH = 256
FAULTS = ["skip-store", "skip-init", "withhold-id", "skip-op", "wrong-op", "wrong-count", "stop", "kill"]


def wait_for_dataset_lock() -> None:
    while True:
        time.sleep(3600)


def wait_for_next_batch() -> None:
    while True:
        time.sleep(3600)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--timeout", type=float, default=600, help="PyTorch's own, in seconds (default: 600)")
    parser.add_argument("--fault", choices=FAULTS)
    parser.add_argument("--fault-rank", type=int, help="default: 2, or 0 for withhold-id")
    parser.add_argument("--fault-step", type=int, default=3, help="counted from 1 (default: 3)")
    options = parser.parse_args()
    if options.fault_rank is None:
        options.fault_rank = 0 if options.fault == "withhold-id" else 2
    elif options.fault == "withhold-id" and options.fault_rank != 0:
        parser.error("only rank 0 has an id to withhold: use --fault skip-init for another rank")
    return options


def train(options: argparse.Namespace, fault: str | None, device: torch.device) -> None:
    rank = dist.get_rank()
    torch.manual_seed(rank)
    model = DistributedDataParallel(torch.nn.Linear(WIDTH, WIDTH).to(device), device_ids=[device])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for step in range(1, options.steps + 1):
        fault_now = fault if step == options.fault_step else None
        if fault_now == "skip-op":
            wait_for_next_batch()
        if fault_now in ("stop", "kill"):
            signal.raise_signal(signal.SIGSTOP if fault_now == "stop" else signal.SIGKILL)
        batch = torch.randn(64, WIDTH, device=device)
        errors = (model(batch) - batch).square()
        optimizer.zero_grad()
        errors.mean().backward()
        optimizer.step()

        totals = errors.detach().mean(dim=0)
        if fault_now == "wrong-op":
            dist.broadcast(totals, src=0)
        else:
            dist.all_reduce(totals[: WIDTH // 2] if fault_now == "wrong-count" else totals)
        loss = totals.mean().item() / dist.get_world_size()
        if rank == 0:
            print(f"step {step} of {options.steps}: loss {loss:.3f}", flush=True)


def main() -> None:
    options = parse_options()
    rank = int(os.environ["RANK"])
    fault = options.fault if rank == options.fault_rank else None
    # With --gpus-per-task, each task sees only its own GPU.
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    present = torch.ones(1, device=device)

    if fault == "skip-store":
        wait_for_dataset_lock()
    dist.init_process_group("nccl", timeout=timedelta(seconds=options.timeout))
    if rank == 0:
        print(f"train.py: {dist.get_world_size()} ranks, PyTorch {torch.__version__}", flush=True)
    # Without rank 0 the others wait for the id in the store. Without another rank they wait in NCCL's init.
    if fault in ("skip-init", "withhold-id"):
        wait_for_dataset_lock()
    dist.all_reduce(present)
    train(options, fault, device)
    dist.destroy_process_group()
    if rank == 0:
        print("train.py: done")


if __name__ == "__main__":
    main()
