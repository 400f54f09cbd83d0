"""Runs that share a port and a key, side by side or in turn, and hosts that never reach their collector."""

import json
import signal

import pytest

from harness import mpi_environment, slow, wait_until

pytestmark = pytest.mark.standin


def start_on(cluster, nodes, name, phases, secrets=None):
    run = f"nccl-diag run --nccl-diag=on,notice=2,timeout=3,grace=3,dir={name}"
    return [
        cluster.start(
            f"{run} --nnodes {len(nodes)} --master-addr 10.77.0.1 --node-rank {rank} -- phases.py {phases}",
            env={"ID_FILE": f"{name}.id", "NCCL_DIAG_SECRET": secrets[rank] if secrets else "shared"},
            node=node,
        )
        for rank, node in enumerate(nodes)
    ]


def test_a_hung_job_does_not_end_a_healthy_one_that_has_its_port(cluster):
    hung = start_on(cluster, ["n1", "n2"], "hung", "init reduce say=ready rest_until=go 1:block reduce")
    hung[0].wait_for("ready")
    wait_until(
        lambda: cluster.run("ss -Htn state established sport = 63500", node="n1").stdout.count("\n") == 2,
        "both agents",
    )
    healthy = start_on(cluster, ["n1", "n3", "n4"], "healthy", "init reduce work_until=finish say=done")
    healthy[0].wait_for("port 63500 is taken")
    hung[0].wait_for("another job reports to step .* so it will not be ended")
    (cluster.folder / "go").touch()
    hung[0].wait_for(r"rank 1 on gpu02 .*\[rank-behind\]$")
    with pytest.raises(TimeoutError):
        hung[0].wait(timeout=5)
    (cluster.folder / "finish").touch()
    assert [(host.wait().status, host.stdout) for host in healthy] == [(0, "done\n")] * 3


def test_two_mpi_jobs_with_one_master_keep_apart(cluster):
    run = "nccl-diag run --nccl-diag=on,notice=2 --master-addr 127.0.0.1"
    job = f"mpirun --oversubscribe -n 2 {run} -- phases.py"
    first = cluster.start(f"{job} init say=ready rest_until=go reduce", env=mpi_environment())
    first.wait_for("ready", count=2)
    cluster.run(f"{job} init reduce reduce work=1", env=mpi_environment() | {"ID_FILE": "second"})
    (cluster.folder / "go").touch()
    assert first.wait().status == 0 and "nccl-diag" not in first.stderr


SRUN, MPIRUN = "srun -N2 --mpi=none", "mpirun --oversubscribe -n 2"


@pytest.mark.parametrize(
    ("launcher", "before", "first"),
    [
        pytest.param(SRUN, "", "true", id="srun-together"),
        slow(SRUN, "sleep $rank", "true", id="srun-leader-first"),
        pytest.param(SRUN, "sleep $((1 - rank))", "true", id="srun-leader-last"),
        slow(SRUN, "", "sleep $((2 - 2 * rank))", id="srun-leader-slow"),
        pytest.param(SRUN, "", "phases.py init reduce 0:work=2", id="srun-with-nccl"),
        slow(MPIRUN, "", "true", id="mpirun-together"),
        pytest.param(MPIRUN, "sleep $rank", "true", id="mpirun-leader-first"),
        slow(MPIRUN, "sleep $((1 - rank))", "true", id="mpirun-leader-last"),
        pytest.param(MPIRUN, "", "sleep $((2 - 2 * rank))", id="mpirun-leader-slow"),
        slow(MPIRUN, "", "phases.py init reduce 0:work=2", id="mpirun-with-nccl"),
    ],
)
def test_the_second_of_two_runs_in_a_script_is_watched(cluster, launcher, before, first):
    run = "nccl-diag run --nccl-diag=on,notice=3,grace=600"
    second = f"ID_FILE=second.id {run},dir=second -- phases.py init reduce 1:block reduce"
    rank = "rank=${SLURM_PROCID:-$OMPI_COMM_WORLD_RANK}"
    cluster.write("two", f"#!/bin/sh\n{rank}\n{before}\n{run} -- {first}\n{second}\n")
    step = cluster.start(f"{launcher} ./two", env=mpi_environment())
    result = step.wait_for(r"^nccl-diag: ").text
    assert "rank 1 on " in result and "[rank-behind]" in result


@pytest.mark.parametrize("mode", ["on", "off"])
def test_a_rank_that_starts_after_the_first_has_finished_finds_its_master(cluster, mode):
    run = f"nccl-diag run --nccl-diag={mode},ranks=torch -- printenv MASTER_ADDR"
    cluster.write("late", f"#!/bin/sh\nsleep 0.$((5 * OMPI_COMM_WORLD_RANK))\nexec {run}\n")
    step = cluster.run("mpirun --oversubscribe -n 2 ./late", env=mpi_environment(), node="n1")
    assert (step.stdout, step.stderr) == ("gpu01\n" * 2, "")


def test_hosts_that_never_met_are_merged_afterwards(cluster):
    hosts = start_on(cluster, ["n1", "n2"], "apart", "init reduce 1:block reduce", secrets="ab")
    wait_until(lambda: list(cluster.folder.glob("apart/*/task-1.json")), "the second host's evidence")
    for host in hosts:
        host.signal(signal.SIGTERM)
        host.wait()
    folders = sorted(cluster.folder.glob("apart/[0-9]*"))
    assert len(folders) == 2
    for order in (folders, folders[::-1]):
        result = json.loads(cluster.run(["nccl-diag", "report", "--json", *map(str, order)], status=1).stdout)
        assert result["verdict"]["culprits"] == [{"rank": 1, "host": "gpu02"}]
    (collected,) = cluster.folder.glob("apart/*/evidence.json")
    alone = json.loads(cluster.run(f"nccl-diag report --json {collected}", status=1).stdout)["verdict"]
    assert (alone["cause"], alone["culprits"]) == ("collective-stall", [])


def host(cluster, rank, command):
    run = "nccl-diag run --nccl-diag=on,notice=2,grace=4 --nnodes 2 --master-addr 10.77.0.1"
    return cluster.start(f"{run} --node-rank {rank} -- {command}", node=f"n{rank + 1}")


def test_a_host_that_is_started_again_before_init_takes_its_place(cluster):
    first = host(cluster, 0, "phases.py say=started rest_until=go init reduce")
    first.wait_for("started")
    assert host(cluster, 1, "phases.py work=1 fail").wait().status == 1
    second = host(cluster, 1, "phases.py say=started work=8 init reduce")
    second.wait_for("started")
    (cluster.folder / "go").touch()
    assert (first.wait().status, second.wait().status) == (0, 0)
    assert "task 1 failed and has been started again" in first.stderr and "stuck" not in first.stderr


def test_a_host_that_rejoins_an_elastic_job_does_not_get_it_ended(cluster):
    again = "ID_FILE=second.id phases.py"
    first = host(cluster, 0, f"sh -c 'phases.py init reduce rest_until=go; {again} init reduce'")
    assert host(cluster, 1, "phases.py init reduce work=1 fail").wait().status == 1
    second = host(cluster, 1, f"env {again} say=started work=12 init reduce")
    second.wait_for("started")
    (cluster.folder / "go").touch()
    assert (first.wait().status, second.wait().status) == (0, 0)
    assert "task 1 failed and has been started again" in first.stderr
    assert first.report("healthy") and not first.saved("task-*.json")


def test_a_retry_on_one_host_does_not_save_a_job_that_waits_for_the_dead_rank(cluster):
    first = host(cluster, 0, "phases.py init reduce reduce")
    assert host(cluster, 1, "phases.py init reduce work=1 fail").wait().status == 1
    host(cluster, 1, "sleep 30")
    assert first.wait().status != 0
    assert "[rank-died]" in first.stderr and "started again" not in first.stderr
