"""Who names the culprit first: nccl-diag, PyTorch's watchdog with its trace analyser, or NCCL's RAS?

All three watch the same run, in which rank 2 of 4 commits a fault. nccl-diag has its default settings.
PyTorch's timeout is cut from 600 s to 12 s. RAS tells nothing unless asked, so is asked every second.
"""

import contextlib
import re
import time
from pathlib import Path

from tables import heading, row

from harness import ON_GPU, Cluster, Command, wait_until

CULPRIT = 2
TORCH_TIMEOUT = 12
WINDOW = 18

# Each fault, and the last line that rank 0 prints before it.
FAULTS = {
    "skip-init": r"^train\S*: 4 ranks",
    "skip-op": "^step 2 of",
    "wrong-op": "^step 2 of",
    "wrong-count": "^step 2 of",
    "stop": "^step 2 of",
    "kill": "^step 2 of",
}


def outcome(named: set[int], after: float) -> str:
    if not named:
        return "nobody"
    return f"{after:.1f} s" if named == {CULPRIT} else f"wrong: {sorted(named)}"


def ours(step: Command, fault_at: float) -> str:
    """Its first verdict counts, whatever PyTorch's timeout does to the job afterwards."""
    for line in step.lines:
        if told := re.match(r"nccl-diag: step \S+ (.*)\[([a-z0-9-]+)\]$", line.text.rstrip()):
            named = {int(rank) for rank in re.findall(r"\brank (\d+) on ", told[1])}
            return f"{outcome(named, line.at - fault_at)}, `{told[2]}`"
    return "nobody"


def pytorchs(cluster: Cluster, dumps: Path, fault_clock: float) -> str:
    """Counts until the last dump was written, and then the analyser's own run."""
    files = list(dumps.iterdir())
    if not files:
        return "nobody: no dump"
    dumped_after = max(file.stat().st_mtime for file in files) - fault_clock
    analyser = "python3 -m torch.distributed.flight_recorder.fr_trace --allow-incomplete-ranks --prefix rank_"
    run = cluster.run(f"{analyser} {dumps}", status=None)
    took, said = run.elapsed, run.stdout + run.stderr
    if run.status != 0:
        return f"nobody: the analyser failed on {len(files)} dumps"
    blamed = re.findall(r"missing ranks: \{(.*)\}", said) + re.findall(r"Culprit rank (\d+)", said)
    return outcome({int(rank) for ranks in blamed for rank in ranks.split(",")}, dumped_after + took)


def rass(poller: Command, fault_at: float) -> str:
    """Its first mention of the culprit counts, even among other ranks."""
    lines = [line for line in poller.lines if line.at > fault_at and line.text.startswith(f"Rank {CULPRIT} ")]
    return outcome({CULPRIT}, lines[0].at - fault_at) if lines else "nobody"


def run_fault(cluster: Cluster, fault: str) -> list[str]:
    dumps = cluster.folder / fault
    cluster.run(f"mkdir {dumps}")
    program = f"python3 {cluster.stage}/examples/train.py --timeout {TORCH_TIMEOUT}" if ON_GPU else "train"
    # With no pipe, the agent cannot ask for the dumps that PyTorch is to be timed on.
    torch_settings = {"TORCH_FR_DUMP_TEMP_FILE": f"{dumps}/rank_", "TORCH_NCCL_DEBUG_INFO_PIPE_FILE": ""}
    step = cluster.start(
        f"srun -N4 --nccl-diag=watch,ranks=torch {program} --fault {fault}", env=torch_settings
    )
    fault_at = step.wait_for(FAULTS[fault]).at
    fault_clock = time.time() - (step.elapsed - fault_at)
    poller = cluster.start(f"python3 {cluster.stage}/benchmarks/poll_ras.py", node="n1") if ON_GPU else None
    poller_began = step.elapsed

    def decided() -> bool:
        peers_done = not ON_GPU or len(list(dumps.iterdir())) == 4
        return not step.running or (peers_done and "nccl-diag: " in step.stderr)

    with contextlib.suppress(TimeoutError):
        wait_until(decided, "everyone's answer", WINDOW)
    time.sleep(0.5)  # For the last dump to be written whole.
    cells = [ours(step, fault_at), "needs a GPU", "needs a GPU"]
    cluster.run("scancel --partition=main --signal=KILL", status=None)
    if poller:
        poller.signal(9)
        cells[1:] = [pytorchs(cluster, dumps, fault_clock), rass(poller, fault_at - poller_began)]
    step.wait()
    return cells


def race(cluster: Cluster) -> None:
    heading(f"Rank {CULPRIT} named, within {WINDOW} s", "nccl-diag", "PyTorch and its analyser", "RAS")
    for fault in FAULTS:
        row([f"`{fault}`", *run_fault(cluster, fault)])
