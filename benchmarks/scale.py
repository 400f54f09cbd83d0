#!/usr/bin/env python3
"""Measures the real collector under simulated agents. It needs no Slurm, GPU or root."""

import argparse
import contextlib
import io
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/e2e"))

import psutil
from tables import heading, row, show

from harness import BUILD, wait_until
from harness.simulated_step import SimulatedStep

SHAPES = ["1632x1", "16384x1", "1250x8", "12500x8"]
CAUSES = {
    "behind": "rank-behind",
    "missing": "rank-missing",
    "mismatch": "collective-mismatch",
    "inside": "collective-stall",
}
NOTICE = 10
SETTLE_SECONDS = 8
SAMPLE_SECONDS = 20
PACKET_HEADERS = 66  # Ethernet, IPv4, and TCP with time stamps.


def cpu_seconds(process: psutil.Process) -> float:
    return float(sum(process.cpu_times()[:2]))


def peak_memory(process: psutil.Process) -> int:
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return 1024 * int(kibibytes)


def wire_bytes(port: int) -> int:
    """Both ways on the collector's connections, with headers and acknowledgements."""
    text = subprocess.check_output(["ss", "-Htni", f"sport = :{port}"], text=True, timeout=60)
    payload = sum(map(int, re.findall(r" bytes_(?:sent|received):(\d+)", text)))
    return payload + PACKET_HEADERS * sum(map(int, re.findall(r" segs_(?:in|out):(\d+)", text)))


def steady_state(step: SimulatedStep) -> list[str]:
    connected = step.agents.wait_for("^connected").at
    collector = psutil.Process(step.collector.process.pid)
    time.sleep(SETTLE_SECONDS)
    began, cpu, traffic = time.monotonic(), cpu_seconds(collector), wire_bytes(step.port)
    time.sleep(SAMPLE_SECONDS)
    span = time.monotonic() - began
    cpu, traffic = cpu_seconds(collector) - cpu, wire_bytes(step.port) - traffic
    assert not step.collector.stderr, "the collector spoke of a healthy job"
    memory = collector.memory_info().rss
    return [
        f"{connected:.1f}",
        f"{cpu / span:.3f}",
        f"{memory / 1e6:.0f}",
        f"{traffic / span / step.ranks:.0f}",
    ]


def hang(step: SimulatedStep, fault: str) -> list[str]:
    # A rank is missing from the start, and the others enter init at once.
    hung_at = 0.0
    if fault != "missing":
        step.agents.wait_for("^connected")
        time.sleep(SETTLE_SECONDS)
        hung_at = step.collector.elapsed
        step.hang()
    told_at = step.collector.wait_for(rf"\[{CAUSES[fault]}\]").at
    wait_until(lambda: step.collector.saved("report.txt"), "the merged stacks")
    named_at = max(told_at, step.collector.elapsed)
    verdict = step.collector.verdict(CAUSES[fault])
    saved_at = step.collector.elapsed
    culprits = [culprit["rank"] for culprit in verdict["culprits"]]
    assert culprits == ([] if fault == "inside" else [step.culprit]), f"it named {culprits[:20]}"
    peak = peak_memory(psutil.Process(step.collector.process.pid))
    for command in (step.collector, step.agents):
        command.process.kill()
    folder = step.collector.saved("report.json")[0].parent
    stacks = sum(len(group["ranks"]) for group in json.loads((folder / "report.json").read_text())["stacks"])
    sizes = [file.stat().st_size for file in folder.iterdir()]
    began = time.monotonic()
    replay = subprocess.run(
        [BUILD / "bin/nccl-diag", "report", "--json", folder], capture_output=True, timeout=600
    )
    assert json.loads(replay.stdout)["verdict"] == verdict, "the saved step replays to another verdict"
    return [
        f"{named_at - hung_at:.1f}",
        f"{saved_at - hung_at:.1f}",
        str(stacks),
        f"{peak / 1e6:.0f}",
        f"{len(sizes)}, {sum(sizes) / 1e6:.1f}",
        f"{time.monotonic() - began:.1f}",
    ]


def measure(shape: str, fault: str | None) -> None:
    tasks, ranks_per_task = map(int, shape.split("x"))
    with (
        contextlib.redirect_stdout(io.StringIO()) as account,
        tempfile.TemporaryDirectory() as folder,
        SimulatedStep(Path(folder), tasks, ranks_per_task, fault or "behind", f"on,notice={NOTICE}") as step,
    ):
        try:
            row([shape, fault, *hang(step, fault)] if fault else [shape, *steady_state(step)])
        except Exception:
            show(account.getvalue())
            raise


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", nargs="+", default=SHAPES, metavar="TASKSxRANKS")
    parser.add_argument("--faults", nargs="*", default=list(CAUSES), choices=CAUSES)
    parser.add_argument("--no-steady", action="store_true", help="measure only the faults")
    options = parser.parse_args()
    if not options.no_steady:
        heading("Tasks x ranks", "All connected, s", "Cores", "Memory, MB", "Bytes/s for each rank")
        for shape in options.shapes:
            measure(shape, None)
    if options.faults:
        heading(
            *("Tasks x ranks", "Fault", "Named, with stacks saved, s", "All evidence saved, s"),
            *("Ranks with a stack", "Peak memory, MB", "Files, MB", "Replay, s"),
        )
    for shape in options.shapes:
        for fault in options.faults:
            measure(shape, fault)


if __name__ == "__main__":
    main()
