"""Faults before and during NCCL's init, on four nodes. test_parity.py has the plainest case of each cause."""

import json
import re
import stat

import pytest

from harness import slow
from harness.faults import add_container_bridge
from harness.verdicts import RANK_2, SRUN, evidence_of, expect_verdict, hosts_of

WAYS_TO_INIT = ["rank", "config", "scalable", "grouped", "nonblocking"]


@pytest.mark.parametrize(
    "arguments",
    [
        *(f"--init {way}" for way in WAYS_TO_INIT),
        *(f"--second {way}" for way in ["init", "split", "shrink"]),
        "--graph",
        slow("--fault late --fault-seconds 5"),
    ],
)
def test_a_healthy_job_is_as_without_the_option(cluster, arguments):
    plain = cluster.run(f"srun -N4 train {arguments.replace('seconds 5', 'seconds 0')}")
    step = cluster.run(f"{SRUN} train {arguments}")
    assert sorted(step.stdout.splitlines()) == sorted(plain.stdout.splitlines())
    assert step.stderr == plain.stderr
    report = step.report("healthy")
    assert report["verdict"]["culprits"] == report["findings"] == []
    assert report["sources"] == ["wrappers", "logs"]
    (saved,) = step.saved("report.json")
    assert sorted(file.name for file in saved.parent.iterdir()) == ["evidence.json", "report.json"]
    assert stat.S_IMODE(saved.parent.stat().st_mode) == 0o700
    assert (saved.parents[1] / ".gitignore").read_text() == "*\n"
    assert json.loads(cluster.run(f"nccl-diag report --json {saved.parent}").stdout) == report


@pytest.mark.parametrize("way", WAYS_TO_INIT)
def test_a_rank_that_never_calls_init(cluster, way):
    step = cluster.start(f"{SRUN} train --init {way} --fault skip-init")
    verdict = expect_verdict(cluster, step, "rank-missing")
    assert verdict["culprits"] == RANK_2
    assert re.fullmatch(r"train_faults\.cpp:\d+", verdict["place"])
    majority, outlier = step.report()["stacks"][0], step.report()["stacks"][-1]
    assert outlier["ranks"] == [2] and "wait_for_dataset_lock" in outlier["path"]
    if way != "nonblocking":
        assert majority["ranks"] == [0, 1, 3] and "nccl" in majority["path"]
        assert "3 ranks [0-1,3]" in step.stderr
    assert re.search(r"Init reached: \[0-1,3\] the rendezvous; \[2\] nothing logged", step.stderr)
    assert "Ending the step in 30 min unless it moves" in step.stderr


def test_a_node_that_never_calls_init(cluster):
    step = cluster.start(
        f"{SRUN} -n8 -m block --ntasks-per-node=2 as_own_host train --fault skip-init --fault-rank 4,5"
    )
    verdict = expect_verdict(cluster, step, "rank-missing")
    assert verdict["culprits"] == [{"rank": 4, "host": "n3"}, {"rank": 5, "host": "n3"}]
    assert step.report()["stacks"][-1]["ranks"] == [4, 5]


def test_rank_0_never_hands_out_the_id(cluster):
    step = cluster.start(f"{SRUN} train --fault withhold-id")
    assert expect_verdict(cluster, step, "rank-missing")["culprits"] == [{"rank": 0, "host": "n1"}]


@pytest.mark.torch
@pytest.mark.parametrize(
    ("fault", "rank"), [("skip-init", 2), ("skip-store", 2), ("withhold-id", 0), ("skip-store", 0)]
)
def test_pytorch_names_the_rank_really_awaited(cluster, fault, rank):
    script = cluster.stage / "examples/train.py"
    step = cluster.start(f"{SRUN},ranks=torch python3 {script} --fault {fault} --fault-rank {rank}")
    verdict = expect_verdict(cluster, step, "rank-missing")
    assert verdict["culprits"] == [{"rank": rank, "host": f"n{rank + 1}"}]
    assert re.fullmatch(r"train\.py:\d+", verdict["place"])
    assert "wait_for_dataset_lock" in step.report()["stacks"][-1]["path"]


@pytest.mark.parametrize(
    ("when", "how", "words"),
    [
        ("before", "exit", "status 3"),
        slow("before", "crash", "SIGSEGV"),
        slow("before", "kill", "SIGKILL"),
        slow("in", "exit", "status 3"),
        ("in", "kill", "SIGKILL"),
    ],
)
def test_a_rank_that_dies(cluster, when, how, words):
    step = cluster.start(f"{SRUN} train --fault {how}-{when}-init")
    verdict = expect_verdict(cluster, step, "rank-died")
    assert verdict["culprits"] == RANK_2
    assert words in verdict["summary"]


def test_a_suspension_does_not_withdraw_a_verdict(cluster):
    step = cluster.start(f"{SRUN} train --fault skip-init")
    expect_verdict(cluster, step, "rank-missing")
    cluster.as_root("job=$(squeue -ho %i); scontrol suspend $job; sleep 5; scontrol resume $job; sleep 6")
    assert "withdrawn" not in step.stderr


def test_a_rank_that_is_stopped_and_resumed(cluster):
    step = cluster.start(f"{SRUN} train --fault stop-in-init")
    assert expect_verdict(cluster, step, "rank-frozen")["culprits"] == RANK_2
    (rank,) = cluster.processes("train", task=2)
    assert rank.status() == "stopped"
    rank.resume()
    assert step.wait().status == 0
    assert "withdrawn" in step.stderr
    assert step.verdict()["cause"] == "healthy"


@pytest.mark.parametrize(("node", "direction"), [("n3", "in"), ("n3", "out"), ("n1", "in"), ("n1", "out")])
def test_a_node_that_drops_connections(cluster, node, direction):
    cluster.block_peers(node, direction)
    verdict = expect_verdict(cluster, cluster.start(f"{SRUN} train"), "network-unreachable")
    assert hosts_of(verdict) == {node}
    assert re.search(r"10\.77\.0\.\d:\d+ on n\d is unanswered", evidence_of(verdict))


def test_the_node_of_rank_0_offers_a_container_bridge(cluster):
    add_container_bridge(cluster, "n1")
    verdict = expect_verdict(cluster, cluster.start(f"{SRUN} train"), "wrong-interface")
    assert [(culprit["host"], culprit["device"]) for culprit in verdict["culprits"]] == [("n1", "ibr-c0ffee")]
    assert "NCCL_SOCKET_IFNAME=eth0" in verdict["next"][0]


@pytest.mark.parametrize("way", ["init", "split", "shrink"])
@pytest.mark.parametrize(
    ("fault", "cause"), [("skip-init", "rank-missing"), ("kill-before-init", "rank-died")]
)
def test_a_second_communicator_is_reported_in_job_wide_ranks(cluster, way, fault, cause):
    step = cluster.start(f"{SRUN} train --second {way} --fault {fault}")
    assert expect_verdict(cluster, step, cause)["culprits"] == RANK_2


def test_a_second_communicator_with_a_wrong_size(cluster):
    step = cluster.start(f"{SRUN} train --second init --fault wrong-size")
    assert expect_verdict(cluster, step, "init-mismatch")["culprits"] == RANK_2


@pytest.mark.spin
@pytest.mark.slow
def test_the_verdict_stands_where_tracing_is_forbidden(cluster):
    # A program that its user may not read cannot be traced either.
    private = cluster.folder / "unreadable_train"
    private.write_bytes((cluster.stage / "examples/train").read_bytes())
    private.chmod(0o111)
    step = cluster.start(f"{SRUN} {private} --fault skip-init")
    assert expect_verdict(cluster, step, "rank-missing")["culprits"] == RANK_2
    assert re.search("Stacks are missing.*ptrace", step.stderr)


@pytest.mark.parametrize(
    ("env", "sources"),
    [({}, ["stacks"]), ({"NCCL_DEBUG": "INFO", "NCCL_DEBUG_FILE": "%h.log"}, ["logs", "stacks"])],
)
@pytest.mark.spin
@pytest.mark.slow
def test_without_the_probe_the_missing_rank_is_still_named(cluster, env, sources):
    step = cluster.start(f"{SRUN},probe=off train --fault skip-init", env=env)
    assert expect_verdict(cluster, step, "rank-missing")["culprits"] == RANK_2
    assert step.report()["sources"] == sources


@pytest.mark.standin
def test_ranks_with_different_unique_ids_are_told_so(cluster):
    cluster.run("srun -N2 --nccl-diag=on phases.py init destroy", env={"ID_FILE": "stale"})
    job = "ID_FILE=$([ $SLURM_PROCID = 1 ] && echo stale || echo fresh) exec phases.py init"
    step = cluster.start(["srun", "-N2", "--nccl-diag=on,notice=2", "sh", "-c", job])
    assert "unique id" in step.verdict("deadlock")["next"][0]
