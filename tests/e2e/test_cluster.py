"""The private cluster, on which every other test relies."""

import os

import pytest

CONNECT = "timeout 1 bash -c 'exec 3<>/dev/tcp/{}/9'"
REFUSED, UNANSWERED = 1, 124


def test_each_node_is_a_host_of_its_own(cluster):
    step = cluster.run("srun -N4 --label uname -n")
    assert sorted(step.stdout.splitlines()) == ["0: gpu01", "1: gpu02", "2: gpu03", "3: gpu04"]
    cluster.expect_no_leftovers()


@pytest.mark.skipif(os.geteuid() != 0, reason="without root, the caller is the cluster's only user")
def test_jobs_run_as_an_ordinary_user(cluster):
    assert cluster.run("srun id -un").stdout == "alice\n"


def test_a_running_job_counts_as_left_over(cluster):
    cluster.start("srun sh -c 'echo ready; exec sleep 600'").wait_for("ready")
    assert any("sleep 600" in line for line in cluster.leftovers())


@pytest.mark.parametrize(("direction", "source", "target"), [("in", "n1", "n3"), ("out", "n3", "n1")])
def test_blocking_a_node_stops_its_peers_and_spares_slurm(cluster, direction, source, target):
    heal = cluster.block_peers("n3", direction)
    cluster.run(CONNECT.format(target), node=source, status=UNANSWERED)
    cluster.run(CONNECT.format(source), node=target, status=REFUSED)
    cluster.run("srun -N4 true")
    heal()
    cluster.run(CONNECT.format(target), node=source, status=REFUSED)
