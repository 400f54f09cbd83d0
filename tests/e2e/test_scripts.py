"""Tasks that run several programs in turn, and jobs that go on after a timeout or a signal."""

import pytest

from harness import slow
from harness.verdicts import RANK_2, evidence_of, expect_verdict

SRUN = "srun -N4 --nccl-diag=on,notice=2,grace=3"
FIRST = "ID_FILE=first phases.py init reduce work=1 destroy"
SECOND = "ID_FILE=second phases.py"
EXPORT = "export RANK=$SLURM_PROCID"
ON_TASK_2 = "[ $SLURM_PROCID != 2 ] ||"
COPY_DATA = "timeout 7 compute.py"
TIMES_OUT = "phases.py init reduce 2:block timeout=7 reduce"


def start(cluster, lines, srun=SRUN):
    cluster.write("script", "\n".join(["#!/bin/bash", *lines, ""]))
    return cluster.start(f"{srun} ./script")


def expect_left_alone(step):
    assert (step.wait().status, step.verdict()["cause"]) == (0, "healthy")
    assert "nccl-diag: step" not in step.stderr


@pytest.mark.parametrize(
    "before",
    [
        [FIRST, f"{ON_TASK_2} {COPY_DATA}"],
        [f"{ON_TASK_2} {{ phases.py work=3; {COPY_DATA}; }}"],
        [f"{ON_TASK_2} phases.py work=3 fail || {COPY_DATA}"],
    ],
    ids=["stage", "preparation", "retry"],
)
def test_a_script_at_work_between_programs_is_no_dead_rank(cluster, before):
    expect_left_alone(start(cluster, [EXPORT, *before, f"{SECOND} init destroy"]))


def two_ranks(command):
    return (
        f"for i in 0 1; do RANK=$((2 * SLURM_PROCID + i)) WORLD_SIZE=4 as_own_host env {command} & done; wait"
    )


@pytest.mark.parametrize(
    "before",
    [[two_ranks(FIRST), f"[ $SLURM_PROCID = 0 ] || {COPY_DATA}"], [two_ranks(f"{FIRST} 3:work=7")]],
    ids=["script", "last-worker"],
)
@pytest.mark.slow
def test_a_script_at_work_that_starts_several_ranks_is_no_dead_rank(cluster, before):
    expect_left_alone(start(cluster, [*before, two_ranks(f"{SECOND} init destroy")], f"{SRUN} -N2"))


def test_a_worker_that_holds_up_its_script_is_named_alone(cluster):
    step = start(cluster, [two_ranks(f"{FIRST} 3:block"), two_ranks(f"{SECOND} init")], f"{SRUN} -N2")
    assert expect_verdict(cluster, step, "rank-missing")["culprits"] == [{"rank": 3, "host": "n2"}]


@pytest.mark.parametrize("end", ["fail", "finish"])
@pytest.mark.slow
def test_a_worker_that_leaves_its_neighbour_in_init_has_died(cluster, end):
    step = start(cluster, [two_ranks(f"phases.py work=2 3:{end} init")], f"{SRUN},grace=60 -N2")
    assert expect_verdict(cluster, step, "rank-died")["culprits"] == [{"rank": 3, "host": "n2"}]


def test_a_program_takes_the_place_of_the_one_just_before_it(cluster):
    expect_left_alone(start(cluster, [EXPORT, FIRST, f"{SECOND} 2:work=7 init destroy"]))


@pytest.mark.parametrize("export", ["", EXPORT], ids=["plain", "exported"])
@pytest.mark.slow
def test_a_rank_missing_from_the_second_program_keeps_its_number(cluster, export):
    step = start(cluster, [export, FIRST, f"{SECOND} 2:block init"])
    assert expect_verdict(cluster, step, "rank-missing")["culprits"] == RANK_2


def test_a_script_that_idles_is_named_with_its_last_program(cluster):
    step = start(cluster, [EXPORT, FIRST, f"{ON_TASK_2} sleep 1000", f"{SECOND} init"])
    verdict = expect_verdict(cluster, step, "rank-missing")
    assert verdict["culprits"] == RANK_2
    assert "exited with status 0" in evidence_of(verdict)


def test_an_attempt_after_a_timeout_is_watched_afresh(cluster):
    step = start(cluster, [f"timeout 9 {TIMES_OUT}", f"{SECOND} 1:block init"], f"{SRUN},timeout=12")
    assert step.wait().status != 0
    assert (step.verdict()["cause"], step.verdict()["culprits"]) == (
        "rank-missing",
        [{"rank": 1, "host": "n2"}],
    )
    assert "[rank-died]" not in step.stderr


def test_a_rank_that_outlives_those_who_gave_up_on_it_is_ended(cluster):
    step = cluster.start(f"{SRUN},timeout=11 {TIMES_OUT}").wait()
    assert (step.verdict()["cause"], step.verdict()["culprits"]) == ("rank-behind", RANK_2)
    assert "ending step" in step.stderr


def test_a_rank_that_outlives_the_others_is_not_ended_while_it_works(cluster):
    step = cluster.start(f"{SRUN},timeout=4 {TIMES_OUT.replace('2:block', '2:work=14 2:fail')}").wait()
    assert "ending step" not in step.stderr


@pytest.mark.parametrize("name", [slow("INT"), "TERM"])
def test_a_job_that_outlives_a_signal_is_still_watched(cluster, name):
    step = cluster.start(f"{SRUN} phases.py init reduce survive work=9 reduce 2:block reduce")
    step.wait_for("ready", count=4)
    cluster.run(["sh", "-c", f"scancel --signal={name} $(squeue -ho %i).0"])
    assert expect_verdict(cluster, step, "rank-behind")["culprits"] == RANK_2


def test_a_collective_that_only_one_rank_made_is_pointed_out(cluster):
    step = cluster.start(f"{SRUN} phases.py init reduce 2:reduce destroy")
    assert "a call that only rank 2 made" in expect_verdict(cluster, step, "collective-mismatch")["next"][0]
