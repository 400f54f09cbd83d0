#!/usr/bin/env python3
"""Times `nccl-diag report` on large logs beside `grep -c 'NCCL WARN'`. It needs no Slurm, GPU or root."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import big_log
from tables import heading, row

MAX_TIMES_GREP = 4
MAX_TIMES_GREP_SHUFFLED = 5
MIN_TRAINING_BYTES_PER_SECOND = 500e6
MAX_MEGABYTES = 256


@dataclass
class Cost:
    wall: float
    cpu: float
    megabytes: float
    output: str


def cost_of(command: list[str]) -> Cost:
    began = time.monotonic()
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True)
    output = child.stdout.read() if child.stdout else ""
    _, _, usage = os.wait4(child.pid, 0)
    return Cost(time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, output)


def best_of(runs: list[Cost]) -> Cost:
    return Cost(
        min(r.wall for r in runs), min(r.cpu for r in runs), max(r.megabytes for r in runs), runs[0].output
    )


def measure(program: Path, log: Path, runs: int) -> tuple[Cost, Cost]:
    commands = ["grep", "-c", "NCCL WARN", str(log)], [str(program), "report", "--json", str(log)]
    turns = [[cost_of(command) for command in commands] for _ in range(runs)]
    grep, report = (best_of(list(costs)) for costs in zip(*turns, strict=True))
    verdict = json.loads(report.output)["verdict"]
    if [culprit.get("rank") for culprit in verdict["culprits"]] != [big_log.CULPRIT]:
        sys.exit(f"wrong verdict: {verdict['summary']}")
    return grep, report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="a Release build (default: build)")
    parser.add_argument("--runs", type=int, default=3, help="the best of these counts (default: 3)")
    parser.add_argument("--shuffled", action="store_true", help="mix all ranks' lines one by one")
    options = parser.parse_args()
    met = True
    heading("Lines", "Size", "grep, wall / CPU", "report, wall / CPU", "Times grep, wall / CPU", "Memory")
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "job.log")
        for kind in big_log.KINDS:
            for size in (6 * 10**7, 95 * 10**7):
                big_log.write(log, kind, size, options.shuffled)
                grep, report = measure(options.build / "bin/nccl-diag", log, options.runs)
                row(
                    [
                        kind,
                        f"{log.stat().st_size / 1e9:.2f} GB",
                        f"{grep.wall:.2f} / {grep.cpu:.2f} s",
                        f"{report.wall:.2f} / {report.cpu:.2f} s",
                        f"{report.wall / grep.wall:.1f} / {report.cpu / grep.cpu:.1f}",
                        f"{report.megabytes:.0f} MB",
                    ]
                )
            allowed = grep.wall * (MAX_TIMES_GREP_SHUFFLED if options.shuffled else MAX_TIMES_GREP)
            if kind == "training":
                allowed = log.stat().st_size / MIN_TRAINING_BYTES_PER_SECOND
            met = met and report.wall <= allowed and report.megabytes <= MAX_MEGABYTES
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
