"""Each side's own line, in every CPython that the probe knows and in native code."""

import re

import pytest

from harness.pythons import marked, python_named
from harness.verdicts import RANK_2, SRUN, evidence_of, expect_verdict

RELEASES = ["3.10", "3.11", "torch", "3.13", "3.14"]  # PyTorch's is 3.12.


def start(cluster, release, case, env=None):
    return cluster.start(
        f"{SRUN} {python_named(cluster, release)} {cluster.stage}/workloads/call_sites.py {case}", env
    )


def places_by_side(verdict):
    return {tuple(call["ranks"]): call.get("place") for call in verdict["calls"]}


def sides(odd, usual):
    return {(2,): marked("call_sites.py", odd)[0], (0, 1, 3): marked("call_sites.py", usual)[0]}


@pytest.mark.parametrize("release", RELEASES)
def test_a_mismatch_shows_both_lines_after_all_have_exited(cluster, release):
    step = start(cluster, release, "own-thread").wait()
    verdict = step.verdict("collective-mismatch")
    assert (step.status, verdict["culprits"], places_by_side(verdict)) == (0, RANK_2, sides("odd", "usual"))
    assert re.search(
        r"rank 2 +all_reduce of 1024 float32 \(max\) +.*call_sites.py:\d+ größter\n", step.stderr
    )
    assert verdict["communicator"]["made_at"].startswith("private_library.py:")
    assert step.stderr.count("[collective-mismatch]") == 1


def test_a_line_is_known_long_after_the_call(cluster):
    verdict = start(cluster, "3.11", "own-thread", {"STEPS": "600"}).wait().verdict("collective-mismatch")
    assert places_by_side(verdict)[(2,)] == marked("call_sites.py", "odd")[0]


@pytest.mark.parametrize("release", RELEASES)
def test_a_call_from_a_thread_of_autograds_has_the_line_of_backward(cluster, release):
    verdict = start(cluster, release, "autograd").wait().verdict("collective-mismatch")
    assert places_by_side(verdict) == sides("odd-backward", "usual-backward")


@pytest.mark.standin  # Real NCCL closes its connections, and the others then fail.
@pytest.mark.parametrize("release", RELEASES)
def test_an_exception_that_is_never_printed_is_quoted(cluster, release):
    step = start(cluster, release, "finally")
    step.wait_for("Report: ")
    verdict = step.verdict()
    assert (verdict["culprits"], verdict["place"]) == (RANK_2, marked("call_sites.py", "raise")[0])
    assert "rank 2 raised FloatingPointError: loss is NaN" in evidence_of(verdict)


@pytest.mark.standin  # It makes thousands of calls.
@pytest.mark.slow
def test_past_the_room_for_sites_a_mismatch_is_found_without_its_lines(cluster):
    step = start(cluster, "3.13", "many").wait()
    verdict = step.verdict("collective-mismatch")
    assert (step.status, verdict["culprits"], verdict.get("calls")) == (0, RANK_2, None)


def test_a_native_mismatch_shows_both_lines(cluster):
    verdict = expect_verdict(cluster, cluster.start(f"{SRUN} train --fault wrong-op"), "collective-mismatch")
    odd, usual = places_by_side(verdict).values()
    assert odd != usual and all(re.fullmatch(r"train\w*\.cpp:\d+", place) for place in (odd, usual))
