"""Prints the median microseconds of an all-reduce of BYTES through PyTorch. A lone rank all-gathers."""

import os
import statistics
import sys

import torch
import torch.distributed as dist

ITERATIONS = 20

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
dist.init_process_group("nccl")
sent = torch.zeros(int(sys.argv[1]) // 4, device="cuda")
received = torch.empty_like(sent)
marks = [torch.cuda.Event(enable_timing=True) for _ in range(ITERATIONS + 3)]
for mark in marks:
    # PyTorch reduces in place, which for one rank is no work at all.
    if dist.get_world_size() == 1:
        dist.all_gather_into_tensor(received, sent)
    else:
        dist.all_reduce(sent)
    mark.record()
torch.cuda.synchronize()
if dist.get_rank() == 0:
    print(1000 * statistics.median(marks[at].elapsed_time(marks[at + 1]) for at in range(2, ITERATIONS + 2)))
dist.destroy_process_group()
