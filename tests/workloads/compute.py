#!/usr/bin/env python3
"""Computes on a tenth of a core until it is ended, without NCCL."""

import time
from collections.abc import Callable

SHARE = 0.1


def compute_while(condition: Callable[[], bool]) -> None:
    """On a busy machine it sleeps less, so that its share stays well above that of an idle process."""
    while condition():
        began, cpu_before = time.monotonic(), time.thread_time()
        sum(range(500_000))
        period = (time.thread_time() - cpu_before) / SHARE
        time.sleep(max(0, began + period - time.monotonic()))


if __name__ == "__main__":
    compute_while(lambda: True)
