"""Saved steps that no cluster here could make: very large ones, and ones whose every text is hostile."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

STAGES = [
    "interface_chosen",
    "network_chosen",
    "rendezvous",
    "topology",
    "channels",
    "connecting",
    "complete",
]
SHAPES = {
    "a": {"function": "AllReduce", "count": 65536, "type": "float32", "reduction": "sum", "fingerprint": 101},
    "b": {"function": "Broadcast", "count": 65536, "type": "float32", "root": 0, "fingerprint": 977},
}


def calls_of(letters: str) -> dict[str, Any]:
    prints = [int(str(SHAPES[letter]["fingerprint"])) for letter in letters]
    weighted = sum(number * one for number, one in enumerate(prints, 1))
    digest = {"count": len(letters), "sum": sum(prints), "weighted": weighted}
    history = {
        "digest": digest,
        "shapes": [{"operation": shape} for shape in SHAPES.values()],
        "recent": [list(SHAPES).index(letter) for letter in letters],
    }
    return {"count": len(letters), "digests": [digest], "history": history}


def task_of(rank: int, size: int, is_culprit: bool, letters: str) -> dict[str, Any]:
    node, pid = f"gpu{rank // 8:04}", 5000 + rank % 8
    functions = ["main", "train_step", "load_batch" if is_culprit else "all_reduce"]
    frames = [
        {"function": name, "file": "/home/alice/train.py", "line": 7, "python": True} for name in functions
    ]
    lines = [
        f"Bootstrap: Using eth0:10.1.{rank // 2048}.{rank // 8 % 256}<0>",
        *(["NET/IB : No device found."] if is_culprit else []),
        f"comm 0x55 rank {rank} nranks {size} - Init COMPLETE",
    ]
    communicator = {"id": 0x4F9C33AC, "rank": rank, "size": size, "state": "ready", "wrapped": True}
    process = {
        "pid": pid,
        "is_task": True,
        "probed": True,
        "advanced_at": 9,
        "activity": {"since": 9, "until": 60},
        "communicators": [{**communicator, "changed_at": 9, "calls": calls_of(letters)}],
        "environment": {"NCCL_IB_HCA": "mlx5", **({"NCCL_IB_GID_INDEX": "3"} if is_culprit else {})},
        "stacks": {"taken_at": 50, "threads": [{"main": True, "frames": frames}]},
        "log": {
            "version": "2.28.9",
            "stage": "complete",
            "stages": [
                {"stage": stage, "at": 1 + index + rank % 7 / 10} for index, stage in enumerate(STAGES)
            ],
            "tail": [f"{node}:{pid}:{pid} [{rank % 8}] NCCL INFO {line}" for line in lines],
        },
    }
    return {"id": rank, "node": node, "contact": "live", "heard_at": 60, "processes": [process]}


def save_job(
    folder: Path, size: int, culprit: int, letters: str, change: Callable[[Any], None] = lambda task: None
) -> Path:
    """Eight ranks a node call 12 all-reduces, but `culprit` what `letters` says. `change` edits its task."""
    tasks = [
        task_of(rank, size, rank == culprit, letters if rank == culprit else "a" * 12) for rank in range(size)
    ]
    change(tasks[culprit])
    folder.mkdir(exist_ok=True)
    (folder / "evidence.json").write_text(
        json.dumps({"format": 1, "step": "4211.0", "now": 60, "tasks": tasks})
    )
    return folder
