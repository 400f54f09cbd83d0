#!/usr/bin/env python3
"""What a call of NCCL costs below Python's frames. overhead.py runs it, with and without the probe."""

import ctypes
import sys
from collections.abc import Callable
from pathlib import Path

library = ctypes.CDLL(str(Path(__file__).with_name("libcall_site_cost.so")))


def below(frames: int, call: Callable[[], object]) -> None:
    if frames > 3:  # With the module's frame and that of `call`.
        below(frames - 1, call)
    else:
        call()


def backward() -> None:
    library.time_calls_on_another_thread(
        b"for backward(), 60 frames", b"for backward(), 60 frames, 1 ms apart"
    )


print("ready", flush=True)
for _ in sys.stdin:
    below(3, lambda: library.time_calls(b"all-reduce, 3 frames"))
    below(60, lambda: library.time_calls(b"all-reduce, 60 frames"))
    below(3, lambda: library.time_calls_apart(b"all-reduce, 3 frames, 1 ms apart"))
    below(60, lambda: library.time_calls_apart(b"all-reduce, 60 frames, 1 ms apart"))
    below(60, backward)
    print("ready", flush=True)
