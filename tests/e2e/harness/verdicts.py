"""What the tests of verdicts share."""

import json
from typing import Any

from .cluster import Cluster
from .command import Command

SRUN = "srun -N4 --nccl-diag=on,notice=3"
RANK_2 = [{"rank": 2, "host": "n3"}]


def expect_verdict(cluster: Cluster, step: Command, cause: str) -> Any:
    """Returns the first verdict on stderr, which must have this cause and be the same from the saved step."""
    first = step.wait_for(r"^nccl-diag: step .*\[[a-z0-9-]+\]$")
    assert f"[{cause}]" in first.text
    step.wait_for(r"Report: nccl-diag/\d+\.\d+/report")
    verdict = step.verdict(cause)
    folder = step.saved("report.json")[-1].parent
    cluster.run(["sh", "-c", f"nccl-diag report --json {folder} >replay.json"], status=1)
    replay = json.loads((cluster.folder / "replay.json").read_text())
    assert (replay["verdict"]["cause"], replay["verdict"]["culprits"]) == (cause, verdict["culprits"])
    return verdict


def hosts_of(verdict: Any) -> set[str]:
    return {culprit["host"] for culprit in verdict["culprits"]}


def evidence_of(verdict: Any) -> str:
    return "\n".join([verdict["summary"], *verdict["evidence"], *verdict["next"]])
