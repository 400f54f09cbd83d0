"""Faults after init, on four nodes. test_parity.py has the plainest case of each cause."""

import json
import re

import pytest

from harness.verdicts import RANK_2, SRUN, evidence_of, expect_verdict, hosts_of


@pytest.mark.parametrize("how", ["--graph --fault-step 5", "--fault-step 1"])
def test_a_rank_that_never_enters_a_collective(cluster, how):
    step = cluster.start(f"{SRUN} train --fault skip-op {how}")
    verdict = expect_verdict(cluster, step, "rank-behind")
    assert verdict["culprits"] == RANK_2
    assert "is idle" in evidence_of(verdict)
    assert "wait_for_next_batch" in step.report()["stacks"][-1]["path"]
    # An idle rank may be a server that waits for requests.
    assert "Ending the step" not in step.stderr


@pytest.mark.parametrize("probe", ["on", "gpu"])
def test_a_gpu_that_never_starts_the_collective(cluster, probe):
    verdict = expect_verdict(
        cluster, cluster.start(f"{SRUN},probe={probe} train --fault hold-gpu"), "rank-behind"
    )
    assert verdict["culprits"] == RANK_2
    assert "held by earlier work" in evidence_of(verdict)


@pytest.mark.parametrize(
    ("fault", "theirs", "ours"),
    [
        ("wrong-count", "AllReduce of 65536", "AllReduce of 32768"),
        ("wrong-type", "float32", "int32"),
        ("wrong-reduction", r"\(sum\)", r"\(max\)"),
        ("wrong-root", "root 0", "root 1"),
    ],
)
def test_the_first_operation_that_differed(cluster, fault, theirs, ours):
    step = cluster.start(f"{SRUN} train --steps 20 --fault-step 11 --fault {fault}")
    verdict = expect_verdict(cluster, step, "collective-mismatch")
    assert verdict["culprits"] == RANK_2
    assert verdict["summary"].endswith("in collective 11")
    assert re.search(
        f"rank 2  .*{ours}.*  train.cpp:.*\nranks 0-1,3  .*{theirs}.*  train.cpp:", evidence_of(verdict)
    )


def test_a_mismatch_that_hangs_nothing_ends_nothing(cluster):
    step = cluster.run(
        f"{SRUN},grace=1,timeout=1 train --steps 40 --step-seconds 0.2 --fault wrong-reduction"
    )
    assert expect_verdict(cluster, step, "collective-mismatch")["culprits"] == RANK_2
    assert step.stderr.count("[collective-mismatch]") == 1


def test_a_mismatch_long_before_the_end(cluster):
    step = cluster.run(f"{SRUN} scenario early-mismatch --count 600")
    verdict = expect_verdict(cluster, step, "collective-mismatch")
    assert (verdict["culprits"], verdict["summary"][-17:]) == (RANK_2, "in collective 100")


def test_a_rank_that_exits_with_status_0_while_awaited_has_died(cluster):
    verdict = expect_verdict(
        cluster, cluster.start(f"{SRUN} train --fault exit --fault-status 0"), "rank-died"
    )
    assert verdict["culprits"] == RANK_2
    assert "status 0" in verdict["summary"]


@pytest.mark.parametrize("then", ["", "destroy block"])
def test_one_more_collective_after_the_others_have_finished(cluster, then):
    step = cluster.start(f"{SRUN} phases.py init reduce 2:reduce {then}")
    verdict = expect_verdict(cluster, step, "collective-mismatch")
    assert verdict["culprits"] == RANK_2
    assert "ranks 0-1,3 finished after 1 collective" in evidence_of(verdict)


def test_an_all_to_all_in_which_one_rank_leaves_out_a_send(cluster):
    step = cluster.start(f"{SRUN} phases.py init exchange reduce 0,1,3:exchange 2:exchange=0 reduce")
    verdict = expect_verdict(cluster, step, "deadlock")
    assert RANK_2[0] in verdict["culprits"] and "a receive from rank 2" in evidence_of(verdict)


def test_a_rank_that_fails_before_it_hands_out_the_id(cluster):
    step = cluster.start(f"{SRUN} phases.py 0:fail init reduce")
    assert expect_verdict(cluster, step, "rank-died")["culprits"] == [{"rank": 0, "host": "n1"}]


def test_a_logger_does_not_withdraw_a_death(cluster):
    phases = "log_beside init reduce 2:signal_self=KILL try_reduce=999"
    step = cluster.start(f"{SRUN},grace=2,timeout=10 phases.py {phases}")
    assert expect_verdict(cluster, step.wait(), "rank-died")["culprits"] == RANK_2
    assert "withdrawn" not in step.stderr


def test_a_dead_rank_leaves_its_ledger_and_log(cluster):
    step = cluster.start(f"{SRUN} train --fault kill")
    expect_verdict(cluster, step, "rank-died")
    (dead,) = json.loads(step.saved("evidence.json")[0].read_text())["tasks"][2]["processes"]
    assert dead["communicators"][0]["calls"]["count"] == 2
    assert "NCCL INFO" in dead["log"]["tail"][-1]


def test_a_death_that_makes_slurm_end_the_step(cluster):
    step = cluster.start(f"{SRUN} --kill-on-bad-exit train --fault kill")
    assert expect_verdict(cluster, step, "rank-died")["culprits"] == RANK_2


def test_a_death_does_not_wait_for_the_notice_because_a_peer_has_aborted(cluster):
    step = cluster.start("srun -N4 --nccl-diag=on,notice=10m scenario abort-after-death")
    assert expect_verdict(cluster, step, "rank-died")["culprits"] == RANK_2
    assert "Ending the step in 30 min unless it moves" in step.stderr


def test_groups_that_wait_on_each_other_behind_one_rank(cluster):
    verdict = expect_verdict(cluster, cluster.start(f"{SRUN} scenario groups-behind"), "rank-behind")
    assert verdict["culprits"] == RANK_2
    assert "rank 1 waits for rank 3" in evidence_of(verdict)


@pytest.mark.parametrize(
    ("scenario", "ranks"),
    [
        ("opposite-order-first-use", [2]),
        ("unpaired-receives", [2, 3]),
        ("unpaired-sends", [2, 3]),
    ],
)
def test_a_deadlock_is_reported_with_its_cycle(cluster, scenario, ranks):
    verdict = expect_verdict(cluster, cluster.start(f"{SRUN} scenario {scenario}"), "deadlock")
    assert [culprit["rank"] for culprit in verdict["culprits"]] == ranks
    assert len(re.findall(r"waits? for rank", evidence_of(verdict))) == 2


@pytest.mark.standin
def test_a_warning_of_nccls_is_read_though_the_user_asked_for_no_log(cluster):
    step = cluster.start(f"{SRUN} train", env={"STANDIN_FAULT": "verbs-error"})
    assert hosts_of(expect_verdict(cluster, step, "rdma-error")) == {"n3", "n4"}
