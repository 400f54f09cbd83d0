"""`check` and `topo` as an admin runs them."""

import json

import pytest


def test_a_node_without_devices_is_not_failed(cluster):
    (cluster.folder / "empty").mkdir()
    result = json.loads(cluster.run("srun -w n2 nccl-diag check --json --root empty --deadline 30").stdout)
    results = {check["check"]: check["result"] for check in result["checks"]}
    assert results["gpu-ecc"] == results["rdma-state"] == results["acs"] == "not checked"
    assert result["node"]["name"] == "n2"
    assert result["node"]["interfaces"] == [{"name": "eth0", "address": "10.77.0.2"}]
    assert "No GPU or adapter" in cluster.run("nccl-diag topo --root empty").stdout


def test_a_failed_check_is_one_line_and_a_metric(cluster):
    port = cluster.folder / "node/sys/class/infiniband/mlx5_0/ports/1"
    port.mkdir(parents=True)
    (port / "state").write_text("1: DOWN\n")
    run = cluster.run(
        "nccl-diag check --root node --deadline 30 --ports 1 --brief --prometheus m.prom", status=1
    )
    assert run.stdout == "nccl-diag: 0 of 1 RDMA ports are active, and not mlx5_0:1\n"
    metrics = cluster.folder / "m.prom"
    assert 'nccl_diag_check{check="rdma-state"} 2\n' in metrics.read_text()
    assert metrics.stat().st_mode & 0o777 == 0o644


def test_topo_shows_the_path_that_a_job_took(cluster):
    log = cluster.run("srun -N2 --label train --steps 1", env={"NCCL_DEBUG": "INFO"}).stdout
    routes = json.loads(cluster.run("nccl-diag topo - --host gpu02 --json", input=log).stdout)["routes"]
    assert [(route["from"], route["to"], route["logged"]) for route in routes if route["logged"]] == [
        ("GPU0", "eth0", "NET/Socket/0")
    ]
    assert "NCCL_DEBUG=INFO" in cluster.run("nccl-diag topo -", input="nothing\n", status=2).stderr


@pytest.mark.parametrize(("ports", "status"), [(0, 0), (1, 1)])
def test_metrics_that_cannot_be_written_leave_the_status_alone(cluster, ports, status):
    (cluster.folder / "node").mkdir()
    check = f"nccl-diag check --root node --deadline 30 --ports {ports} --brief --prometheus absent/m.prom"
    assert "absent/m.prom" in cluster.run(check, status=status).stderr


@pytest.mark.parametrize(("context", "in_job"), [("prolog_slurmd", False), ("prolog_task", True)])
def test_a_prolog_is_outside_the_jobs_cgroup(cluster, context, in_job):
    env = {"SLURM_JOB_ID": "5", "SLURM_SCRIPT_CONTEXT": context}
    result = cluster.run("nccl-diag check --json --deadline 30", env=env, status=None).stdout
    assert json.loads(result)["node"]["in_job"] == in_job
