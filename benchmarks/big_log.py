"""Writes the log of a large job in which one rank never enters the last collective."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path

RANKS = 16384
TRAINING_RANKS = 512
CULPRIT = 301
ROUND = 48
Lines = Callable[[int, int], str]


def prefix(rank: int) -> str:
    pid = 40000 + rank * 7 % 30011
    return f"{rank:5}: gpu{rank // 8:04}:{pid}:{pid + 90} [{rank % 8}] NCCL INFO "


def communicator(rank: int) -> str:
    return f"comm {0x55D0A1F27C00 + rank * 4096:#x}"


def milestone(rank: int, name: str, number: int = 0, world: int = RANKS) -> str:
    size, group = (8, rank // 8) if number else (world, 0)
    return (
        f"ncclCommInitRankConfig comm {0x55D0A1F27C00 + rank * 4096 + number * 2**28:#x} rank {rank % size} "
        f"nranks {size} cudaDev {rank % 8} nvmlDev {rank % 8} busId {0x18 + rank % 8 * 0x10:x}000 "
        f"commId {0x9CA74FA6E40DF7F4 + number * RANKS + group:#x} - Init {name}"
    )


def connection(rank: int, turn: int) -> str:
    peer = (rank + 1 + turn // 32) % RANKS
    route = "via P2P/CUMEM" if turn % 2 else f"[send] via NET/IB/{rank % 8}/GDRDMA"
    return f"Channel {turn % 32:02}/0 : {rank}[{rank % 8}] -> {peer}[{peer % 8}] {route}"


def collective(rank: int, turn: int) -> str:
    return (
        f"AllReduce: opCount {turn:x} sendbuff 0x7f3a2c000000 recvbuff 0x7f3a2c000000 "
        f"count {1024 << turn % 8} datatype 7 op 0 root 0 {communicator(rank)} [nranks={RANKS}] "
        "stream 0x55d0a2000b10"
    )


def init(rank: int, turn: int) -> str:
    """What NCCL logs for one communicator after another."""
    number, step = divmod(turn, ROUND)
    fixed = (
        "Using network IB",
        milestone(rank, "START", number + 1) if step == 1 else "",
        "Bootstrap timings total 0.004 (create 0.00005, send 0.00012, recv 0.000855, ring 0.002, delay 0.0)",
        "Setting affinity for GPU 0 to ffffffff,00000000,ffffffff",
        "NVLS multicast support is available on dev 0",
        f"{communicator(rank)} rank {rank % 8} nRanks 8 nNodes 1 localRanks 8 localRank {rank % 8} MNNVL 0",
        "Trees [0] 1/-1/-1->0->-1 [1] 1/-1/-1->0->-1 [2] 1/-1/-1->0->-1 [3] 1/-1/-1->0->-1",
        "P2P Chunksize set to 524288",
        "[Proxy Service] Device 0 CPU core 12",
        "[Proxy Service UDS] Device 0 CPU core 13",
        "threadThresholds 8/8/64 | 64/8/64 | 512 | 512",
        "16 coll channels, 16 collnet channels, 16 nvls channels, 32 p2p channels, 32 p2p channels per peer",
        "TUNER/Plugin: Could not find: libnccl-tuner.so. Using internal tuner plugin.",
        milestone(rank, "COMPLETE", number + 1) if step == 13 else "",
        "Init timings - ncclCommInitRankConfig: rank 0 nranks 8 total 0.47 (kernels 0.42, rest 0.05)",
    )
    if step < len(fixed):
        return fixed[step]
    return connection(rank, step) if step < ROUND - 1 else "Connected all rings, use ring PXN 0 GDR 1"


def training(rank: int, turn: int) -> str:
    """A program's own lines, in the forms of Megatron, the Trainer of Transformers, tqdm and `logging`."""
    stamp = f"2026-11-18 {turn // 3600 % 24:02}:{turn // 60 % 60:02}:{turn % 60:02}"
    loss = 11 / (1 + turn / 50) + rank % 97 / 1000
    done = turn % 100
    return (
        f" [{stamp}] iteration {turn:8}/  500000 | consumed samples: {turn * 4096:12} | elapsed time per "
        f"iteration (ms): {900 + rank % 211:.1f} | learning rate: {3e-4 / (1 + turn):.6E} | "
        f"lm loss: {loss:.6E} | loss scale: 1.0 | grad norm: {loss / 7:.3f} |",
        f"{{'loss': {loss:.4f}, 'grad_norm': {loss / 3}, 'learning_rate': {2e-5 / (1 + turn)}, "
        f"'epoch': 0.{done}}}",
        f"\r{done:3}%|{'█' * (done // 10):10}| {turn}/500000 "
        f"[{done:02}:{rank % 60:02}<9:14:{done % 60:02},  1.{rank % 89:02}it/s]",
        f"{stamp},{rank % 1000:03} - data.loader - INFO - "
        f"opened /data/c4/shard-{(turn * RANKS + rank) % 99991:05}.tar",
        f"[rank{rank}]:[{stamp}] step: {turn} loss: {loss:7.4f} "
        f"memory: {40 + rank % 30}.{done:02}GiB tps: {9000 + rank % 999:,}",
        f"{stamp},{rank % 1000:03} - train - INFO - "
        f"batch {hash((rank, turn)) % 2**48:012x} has {rank % 4096} tokens",
    )[turn % 6]


KINDS: dict[str, Lines] = {
    "inits": init,
    "connections": connection,
    "collectives": collective,
    "training": training,
}


def opening(rank: int, world: int) -> list[str]:
    return [
        f"Bootstrap: Using ib0:10.1.{rank // 8 // 250}.{rank // 8 % 250 + 1}<0>",
        "NCCL version 2.28.9+cuda13.0",
        "Using network IB",
        milestone(rank, "START", world=world),
        milestone(rank, "COMPLETE", world=world),
    ]


def timeout(rank: int) -> str:
    return (
        f"{rank:5}: [rank{rank}]:[E1118 20:32:23.955028747 ProcessGroupNCCL.cpp:629] [Rank {rank}] "
        "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=99999, OpType=ALLREDUCE, "
        "NumelIn=1024, NumelOut=1024, Timeout(ms)=600000) ran for 600012 milliseconds "
        "before timing out.\n"
    )


def blocks(lines: Lines, size: int, shuffled: bool) -> Iterator[str]:
    """Each rank writes a round's lines together, or else no two neighbouring lines are of the same rank."""
    ranks = list(range(TRAINING_RANKS if lines is training else RANKS))
    if shuffled:
        random.Random(1).shuffle(ranks)
    burst = 1 if shuffled else ROUND
    prefixes = {rank: prefix(rank) for rank in ranks}
    yield "".join(f"{prefixes[rank]}{line}\n" for rank in ranks for line in opening(rank, len(ranks)))
    if lines is training:
        prefixes = {rank: f"{rank:5}: " for rank in ranks}
    written = turn = 0
    while written < size or (turn % ROUND and lines is not training):
        turns = range(turn, turn + burst)
        for rank in ranks:
            block = "".join([f"{prefixes[rank]}{lines(rank, each)}\n" for each in turns])
            written += len(block)
            yield block
        turn += burst
    yield "".join(timeout(rank) for rank in ranks if rank != CULPRIT)


def write(path: Path, kind: str, size: int, shuffled: bool) -> None:
    with path.open("w") as file:
        file.writelines(blocks(KINDS[kind], size, shuffled))
