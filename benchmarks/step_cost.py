"""What the agent uses while a step runs, and what watching adds to a step's start and end."""

import statistics
import time
from pathlib import Path
from typing import Any

import psutil
from tables import heading, row

from harness import ON_GPU, Cluster

SAMPLE_SECONDS = 20
STARTS = 21

# Times srun where it runs, and splits its time at the moment when the last task was running.
TIMER = """
import subprocess, sys, time
began = time.time()
stamps = subprocess.run([*sys.argv[1:], "date", "+%s.%N"], capture_output=True, check=True).stdout.split()
running = max(map(float, stamps))
print(running - began, time.time() - running)
"""


def cpu_seconds(process: psutil.Process) -> float:
    """From the scheduler, since the usual counters tick only every 10 ms."""
    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in threads) / 1e9


def sample(cluster: Cluster, state: str) -> None:
    # The children in which an agent takes stacks and reads GPUs have its name.
    named = cluster.processes("nccl-diag-agent")
    agents = [each for each in named if each.parent() not in named]
    kinds: dict[str, list[Any]] = {
        "agent": agents,
        "slurmstepd": [agent.parent() for agent in agents],
        "collector": cluster.processes("nccl-diag-collector"),
    }
    before = {process: cpu_seconds(process) for processes in kinds.values() for process in processes}
    time.sleep(SAMPLE_SECONDS)
    for kind, processes in kinds.items():
        share = max(cpu_seconds(process) - before[process] for process in processes) / SAMPLE_SECONDS
        memory = [process.memory_full_info() for process in processes]
        resident, private = max(each.rss for each in memory), max(each.uss for each in memory)
        row([state, kind, f"{share:.3%}", f"{resident / 1e6:.1f}", f"{private / 1e6:.1f}"])


def agent(cluster: Cluster) -> None:
    heading("Job", "Process (the largest of its kind)", "Of a core", "Resident, MB", "Private, MB")
    train = "python3 " + str(cluster.stage / "examples/train.py") if ON_GPU else "train --step-seconds 0.02"
    step = cluster.start(f"srun -N4 --nccl-diag=watch,ranks=torch {train} --steps 1000000")
    step.wait_for("^step 10 of")
    # The agent looks more often at a task that has just started, and reads the GPUs once.
    time.sleep(5)
    sample(cluster, "training")
    cluster.run("scancel --partition=main")
    step.wait()


def idle(cluster: Cluster) -> None:
    heading("Job", "Process (the largest of its kind)", "Of a core", "Resident, MB", "Private, MB")
    for state, program, settled in [
        ("idle after init", "train --step-seconds 600", "^train: "),
        ("hung", "train --fault skip-op", r"\[rank-behind\]"),
    ]:
        step = cluster.start(f"srun -N4 --nccl-diag=watch {program}")
        step.wait_for(settled)
        time.sleep(20)
        sample(cluster, state)
        cluster.run("scancel --partition=main")
        step.wait()


def start(cluster: Cluster) -> None:
    timer = cluster.write("timer.py", TIMER)
    # In an allocation, so that the scheduler has no part in it.
    pair = "".join(f"/usr/bin/python3 {timer} srun {option}\n" for option in ("", "--nccl-diag=on"))
    script = cluster.write("pairs", "#!/bin/sh -e\n" + STARTS * pair)
    lines = cluster.run(f"salloc -N4 {script}", timeout=300).stdout.splitlines()
    times = [[1000 * float(word) for word in line.split()] for line in lines]
    heading(f"ms, median of {STARTS} steps on 4 nodes", "Without", "With", "Added")
    for column, name in enumerate(["Start", "End"]):
        without, watched = (statistics.median(each[column] for each in times[first::2]) for first in (0, 1))
        row([name, f"{without:.0f}", f"{watched:.0f}", f"{watched - without:.0f}"])
