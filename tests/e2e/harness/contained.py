"""What the tests of all container runtimes expect."""

import re

from .cluster import Cluster
from .command import Command
from .verdicts import RANK_2

EVERYTHING = ["wrappers", "logs"]


def expect_as_without_us(step: Command, plain: Command, sources: list[str] = EVERYTHING) -> None:
    assert sorted(step.stdout.splitlines()) == sorted(plain.stdout.splitlines())
    assert sorted(step.stderr.splitlines()) == sorted(plain.stderr.splitlines())
    report = step.report("healthy")
    assert (report["sources"], report["findings"]) == (sources, [])


def expect_rank_2_at_its_line(step: Command, cause: str) -> None:
    """The line is in /app/train, which the host does not have."""
    step.wait_for(rf"^nccl-diag: step .*\[{cause}\]$")
    report = step.report(cause)
    assert report["verdict"]["culprits"] == RANK_2
    assert re.fullmatch(r"train_faults\.cpp:\d+", report["verdict"]["place"])
    assert report["sources"] == [*EVERYTHING, "stacks"]
    assert "ld.so" not in step.stderr and "NCCL INFO" not in step.stdout


def variables_of(step: Command) -> dict[str, str]:
    return dict(re.findall(r"^(\w+)=(.*)$", step.stdout, re.MULTILINE))


def expect_no_files_left(cluster: Cluster, preload: str) -> None:
    """A container that lacks the installed probe has had a copy of it."""
    cluster.expect_no_leftovers()
    for copy in re.findall(r"/tmp/nccl-diag\.\w{16}", preload):
        cluster.run(f"test ! -e {copy}")
