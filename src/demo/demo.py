"""The job of `nccl-diag demo`: DDP training with a common mistake. The recording has its line numbers."""

import os
import sys

import torch
import torch.distributed as dist


def log_loss(loss: torch.Tensor) -> None:
    dist.all_reduce(loss)
    print(f"loss {loss.item() / dist.get_world_size():.3f}")


def train(model: torch.nn.Module) -> None:
    for step in range(10):
        loss = model(torch.randn(2, 16, device="cuda")).square().mean()
        loss.backward()
        if step == 4 and dist.get_rank() == 0:
            log_loss(loss.detach())


if not (torch.cuda.is_available() and dist.is_nccl_available()):
    sys.exit(f"PyTorch {torch.__version__} cannot use the GPU with NCCL")
# NCCL refuses two ranks on one GPU, unless it takes each for a host of its own.
os.environ.update(NCCL_HOSTID=f"rank-{os.environ['RANK']}", NCCL_NET="Socket", NCCL_SOCKET_IFNAME="lo")
dist.init_process_group("nccl")
train(torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16).to("cuda")))
dist.destroy_process_group()
