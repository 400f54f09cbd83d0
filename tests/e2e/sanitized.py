"""Whole steps under an agent and a collector that scripts/sanitize has built. Only that script runs these."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import BUILD, Cluster
from harness.verdicts import RANK_2

PROGRAMS = {"address": ["nccl-diag-agent", "nccl-diag-collector"], "thread": ["nccl-diag-collector"]}
TIMEOUT = 180


def stage_programs(names: list[str], build: Path, stage: Path) -> None:
    for name in names:
        program = f"libexec/nccl-diag/{name}"
        (stage / program).unlink()
        shutil.copyfile(build / program, stage / program)
        (stage / program).chmod(0o755)


@pytest.fixture(autouse=True, params=list(PROGRAMS))
def sanitizer(cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[None]:
    """Fails the test if a sanitizer has written anything, whatever became of the step."""
    stage_programs(PROGRAMS[request.param], BUILD / request.param, cluster.stage)
    # Leaks are left to the unit tests: the collector tears nothing down.
    options = f"log_path={cluster.folder}/finding:handle_abort=1:detect_leaks=0:print_stacktrace=1"
    cluster.env |= dict.fromkeys(["ASAN_OPTIONS", "UBSAN_OPTIONS", "TSAN_OPTIONS"], options)
    yield
    stage_programs(PROGRAMS[request.param], BUILD, cluster.stage)
    findings = "".join(file.read_text() for file in cluster.folder.glob("finding.*"))
    assert not findings, findings


@pytest.mark.parametrize(
    ("fault", "cause"), [("skip-init", "rank-missing"), ("wrong-op", "collective-mismatch")]
)
def test_a_step_is_diagnosed_and_cancelled(cluster: Cluster, fault: str, cause: str) -> None:
    step = cluster.start(f"srun -N4 --nccl-diag=watch,notice=3,hook=true train --fault {fault}")
    assert step.verdict(cause, TIMEOUT)["culprits"] == RANK_2
    cluster.run("scancel --partition=main")
    step.wait(TIMEOUT)
    cluster.expect_no_leftovers(TIMEOUT)
