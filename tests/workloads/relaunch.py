#!/usr/bin/env python3
"""Starts four workers as torchrun does. When one fails, it restarts all with the next command."""

import os
import shlex
import subprocess
import sys
import time

WORKERS = 4
MONITOR_INTERVAL = 0.1
RENDEZVOUS_SECONDS = 2


def start_worker(command: str, rank: int) -> subprocess.Popen[bytes]:
    place = {"RANK": str(rank), "LOCAL_RANK": str(rank), "WORLD_SIZE": str(WORKERS)}
    # Our own workloads read the same under nccl-diag's names, unless they find PMIx.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("PMIX_")}
    variables |= place | {f"NCCL_DIAG_{name}": value for name, value in place.items()}
    return subprocess.Popen(shlex.split(command), env=variables, start_new_session=True)


for attempt in sys.argv[1:]:
    workers = [start_worker(attempt, rank) for rank in range(WORKERS)]
    while (statuses := {worker.poll() for worker in workers}) <= {None, 0}:
        if statuses == {0}:
            sys.exit(0)
        time.sleep(MONITOR_INTERVAL)
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.wait(30)
    time.sleep(RENDEZVOUS_SECONDS)
sys.exit(1)
