#!/usr/bin/env python3
"""Rank 2 calls one all-reduce of many from another line, and with another reduction. Nothing hangs.

Its argument says from where all of them call. A comment in brackets marks a line to be shown.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from ctypes import byref, c_size_t, c_void_p
from typing import Any

from phases import COUNT, Rank
from private_library import FLOAT32, SUM

MAX = 2
rank = Rank()
rank.init()
arguments = (rank.buffer, rank.buffer, c_size_t(COUNT), FLOAT32)


def größter() -> None:
    rank.nccl.ncclAllReduce(*arguments, MAX, rank.comm, rank.stream)  # [odd]


def steps() -> Iterator[None]:
    for step in range(int(os.environ.get("STEPS", "8"))):
        if (rank.rank, step) == (2, 4):
            größter()
        else:
            rank.nccl.ncclAllReduce(*arguments, SUM, rank.comm, rank.stream)  # [usual]
        yield


def nested(depth: int) -> None:
    if depth:
        nested(depth - 1)
    else:
        list(steps())


# A native thread runs a library's Python code while the program's thread waits, as in a backward pass.
AUTOGRAD = """
def backward(reduction):
    def hook(_):
        rank.nccl.ncclAllReduce(*arguments, reduction, rank.comm, rank.stream)

    libc, thread, start = ctypes.CDLL(None), c_void_p(), ctypes.CFUNCTYPE(None, c_void_p)(hook)
    libc.pthread_create(byref(thread), None, start, None)
    libc.pthread_join(thread, None)
"""


def through_autograd() -> None:
    library: dict[str, Any] = dict(globals(), ctypes=ctypes, byref=byref, c_void_p=c_void_p)
    exec(compile(AUTOGRAD, "/lib/python3/site-packages/torch/autograd/__init__.py", "exec"), library)
    for step in range(8):
        rank.sleep("0.01")
        if (rank.rank, step) == (2, 4):
            library["backward"](MAX)  # [odd-backward]
        else:
            library["backward"](SUM)  # [usual-backward]


def from_many_places() -> None:
    """Calls from more places than the ledger holds, in code that is freed at once, and from a deep stack."""
    exec("rank.nccl.ncclAllReduce(*arguments, SUM, rank.comm, rank.stream)\n" * 2500)
    nested(900)


def fail_and_close() -> None:
    try:
        if rank.rank == 2:
            raise FloatingPointError("loss is NaN")  # [raise]
        rank.reduce()
    finally:
        rank.destroy()
        rank.block()


rank.reduce()
{
    "own-thread": lambda: nested(60),
    "autograd": through_autograd,
    "finally": fail_and_close,
    "many": from_many_places,
}[sys.argv[1]]()
rank.sync()
rank.destroy()
