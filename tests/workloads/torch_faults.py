#!/usr/bin/env python3
"""A training job with the mistake that its argument names. A comment in brackets marks a line to show."""

import gc
import multiprocessing
import os
import queue
import socket
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

# Collecting garbage would take a third of the time that PyTorch needs to load.
gc.disable()

import torch  # noqa: E402
import torch.distributed as dist  # noqa: E402

CASE, RANK, SIZE = sys.argv[1], int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
WIDTH, STEPS, FAULTY_STEP = 16, 6, 3
NEED_DDP = {"metric-on-one", "unused-parameters", "swallowed"}  # It doubles the time to start.
index_lock = threading.Lock()


def strikes(case: str, rank: int = 2, step: int = FAULTY_STEP) -> bool:
    return (case, rank, step) == (CASE, RANK, FAULTY_STEP)


class Shards(torch.utils.data.Dataset):
    def __len__(self) -> int:
        return 4

    def __getitem__(self, index: int) -> Any:
        with index_lock:  # [locked-sample]
            return torch.ones(WIDTH)


class TwoHeads(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk, self.head = torch.nn.Linear(WIDTH, WIDTH), torch.nn.Linear(WIDTH, 1)

    def forward(self, batch: Any, with_head: bool) -> Any:
        features = self.trunk(batch)
        return features.sum() + (self.head(features).sum() if with_head else 0)


def load_with_lock_held() -> None:
    with index_lock:
        batches = iter(torch.utils.data.DataLoader(Shards(), num_workers=1, multiprocessing_context="fork"))
    next(batches)


def make_groups() -> None:
    layouts = [[0, 1], [2, 3], [0, 2], [1, 3]]
    order = layouts[2:] + layouts[:2] if RANK == 2 else layouts
    groups = {tuple(ranks): dist.new_group(ranks) for ranks in order}
    for ranks in layouts:
        if RANK in ranks:
            dist.all_reduce(torch.ones(1, device=DEVICE), group=groups[tuple(ranks)])


def exchange_tokens(sent_to_rank_1: int) -> None:
    sending = [sent_to_rank_1 if peer == 1 else 4 for peer in range(SIZE)]
    tokens, received = torch.ones(sum(sending), device=DEVICE), torch.empty(4 * SIZE, device=DEVICE)
    dist.all_to_all_single(received, tokens, [4] * SIZE, sending)  # [all-to-all]


def monitor() -> None:
    while True:
        time.sleep(5)  # [monitor]


def accept_one(arrived: Any) -> None:
    listener = socket.create_server(("127.0.0.1", 0))
    print("port", listener.getsockname()[1], flush=True)
    listener.accept()
    arrived()


def serve(control: Any) -> None:
    if strikes("server", rank=0):
        accept_one(lambda: None)
    if strikes("server-thread", rank=0):
        event = threading.Event()
        threading.Thread(target=accept_one, args=[event.set]).start()
        event.wait()
    if strikes("server-child", rank=0):
        context = multiprocessing.get_context("fork")
        requests = context.Queue()
        context.Process(target=accept_one, args=[lambda: requests.put(1)]).start()
        requests.get()
    dist.broadcast(torch.zeros(1), 0, group=control)


def prefetch() -> None:
    raise OSError("shard 7 is truncated")  # [prefetch]


def block_alone() -> None:
    """The ways in which one rank waits for something that is not a rank."""
    if strikes("dead-prefetcher"):
        threading.Thread(target=accept_one, args=[print], daemon=True).start()
        threading.Thread(target=prefetch).start()
        queue.Queue[int]().get()
    if strikes("logged-then-locked"):
        try:
            prefetch()
        except OSError:
            traceback.print_exc()
        with index_lock:
            index_lock.acquire()  # [lock]
    if strikes("loader-on-file"):
        os.mkfifo("shard")
        files: Any = ["shard"]
        next(iter(torch.utils.data.DataLoader(files, num_workers=1, collate_fn=read_shard)))
    if strikes("child-program"):
        subprocess.check_output(["sleep", "600"])  # [child]


def read_shard(names: list[str]) -> bytes:
    return Path(names[0]).read_bytes()  # [shard]


def after_step(control: Any) -> None:
    """What goes wrong between two steps."""
    if strikes("metric-on-one", rank=0):
        dist.all_reduce(torch.ones(3, device=DEVICE))  # [metric]
    if strikes("loader-on-one") or CASE == "loader-on-all":
        load_with_lock_held()
    if strikes("breakpoint"):
        breakpoint()  # [breakpoint]
        print("continued")  # [breakpoint]
    if strikes("exception"):
        raise ValueError("corrupt sample 48113")  # [raise]
    if strikes("gloo-on-one", rank=0) or (CASE == "gloo-skipped" and RANK != 2):
        dist.barrier(group=control)  # [gloo]
    if CASE == "store":
        dist.distributed_c10d._get_default_store().wait(["cursor"])  # [store]
    if CASE == "group-order":
        make_groups()
    if strikes("kernel-on-one") or CASE == "kernel-on-all":
        torch.cuda._sleep(6 * 10**10)  # About 30 s.
    if CASE == "kernel-on-all":
        torch.cuda.synchronize()
    if strikes("gloo-receive", rank=0):
        dist.recv(torch.zeros(1), src=2, group=control)
    if strikes("gloo-receive"):
        time.sleep(600)  # [sender]
    block_alone()
    if CASE == "dead-prefetcher":
        dist.barrier(group=control)
    if CASE.startswith("server"):
        serve(control)


def train(control: Any) -> None:
    model = TwoHeads().to(DEVICE)
    if CASE in NEED_DDP:
        model = torch.nn.parallel.DistributedDataParallel(model)
    for step in range(STEPS):
        try:
            rows = 2**44 if strikes("swallowed", step=step) else 2
            batch = torch.ones(rows, WIDTH, device=DEVICE)  # [batch]
        except RuntimeError:
            continue
        loss = model(batch, with_head=not strikes("unused-parameters", step=step))
        loss.backward()  # [backward]
        dist.all_reduce(loss.detach())  # [loss]
        loss.item()
        if CASE == "split-sizes":
            exchange_tokens(3 if strikes("split-sizes", step=step) else 4)
        if step == FAULTY_STEP:
            after_step(control)
    ones = torch.ones(2, device=DEVICE)
    dist.all_reduce(ones)
    assert ones.tolist() == [SIZE, SIZE]


if DEVICE.type == "cpu":
    sys.path.append(str(Path(__file__).with_name("site-packages")))
    import standin_group  # noqa: F401
dist.init_process_group("standin" if DEVICE.type == "cpu" else "nccl")
if strikes("thread-at-exit", rank=0):
    threading.Thread(target=monitor).start()
train(dist.new_group(backend="gloo"))
dist.destroy_process_group()
