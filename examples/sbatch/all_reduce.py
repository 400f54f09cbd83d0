#!/usr/bin/env python3
"""One all-reduce through PyTorch, with its result checked."""

import os

import torch
import torch.distributed as dist

# With --gpus-per-task, each task sees only its own GPU.
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("nccl")
ranks = dist.get_world_size()
values = torch.full((1 << 20,), dist.get_rank() + 1.0, device="cuda")
dist.all_reduce(values)
if not (values == ranks * (ranks + 1) / 2).all():
    raise SystemExit(f"rank {dist.get_rank()} got wrong sums")
if dist.get_rank() == 0:
    print(f"all_reduce.py: the sums of {ranks} ranks are right")
dist.destroy_process_group()
