"""The real collector under simulated agents, in steps so large that agents send only summaries."""

import json
import subprocess

import pytest

from harness import BUILD, wait_until
from harness.simulated_step import STEP, SimulatedStep, node_of

pytestmark = pytest.mark.standin


def replayed(path):
    done = subprocess.run(
        [BUILD / "bin/nccl-diag", "report", "--json", path], capture_output=True, timeout=60
    )
    return json.loads(done.stdout)["verdict"]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("behind", "rank-behind"),
        ("missing", "rank-missing"),
        ("mismatch", "collective-mismatch"),
        ("inside", "collective-stall"),
    ],
)
def test_the_culprit_is_found_among_thousands_and_saved_in_a_few_files(tmp_path, fault, cause):
    with SimulatedStep(tmp_path, 250, 8, fault, "on,notice=4") as step:
        step.agents.wait_for("^connected")
        step.hang()
        verdict = step.collector.verdict(cause)
        wait_until(lambda: step.collector.saved("report.html"), "the page")
    culprits = [] if fault == "inside" else [{"rank": step.culprit, "host": node_of(step.culprit)}]
    assert verdict["culprits"] == culprits
    folder = tmp_path / "nccl-diag" / STEP
    names = {file.name for file in folder.glob("[!.]*")}
    assert names >= {"evidence.json.zst", "report.json", "report.txt", "report.html"}
    assert len(names) <= 6  # Two drafts may have been under way.
    for path in (folder, folder / "evidence.json.zst", folder.parent):
        again = replayed(path)
        assert (again["cause"], again["culprits"]) == (cause, culprits)
