"""`check` and `topo` as an admin runs them."""

import json
import os
import shutil

import pytest

from harness import wait_until
from harness.faults import fake_gpus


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


def errors_of(cluster, options="", **keywords):
    run = cluster.run(f"nccl-diag check --json {options}", status=None, **keywords)
    errors = [each["summary"] for each in json.loads(run.stdout)["findings"] if each["severity"] == "error"]
    assert run.status == (1 if errors else 0)
    return errors


@pytest.mark.standin
def test_a_gpu_that_is_there_but_does_not_work_fails(cluster):
    cases = {
        "sound": [],
        "forbidden": [],
        "unknown": ["GPU 1 cannot be used: NVML gives error 999 Unknown Error"],
        "reset": ["GPU 1 cannot be used: NVML gives error 16 GPU requires reset"],
        "query-fails": ["GPU 1 cannot be used: NVML gives error 999 Unknown Error"],
        "mismatch": ["NVML gives error 18 Driver/library version mismatch"],
        "no-links": ["GPU 1 has 0 active NVLinks, where another has 18"],
        "all-without-links": [],
        "wakes-slowly": [],
    }
    for fault, errors in cases.items():
        fake_gpus(cluster, all=fault)
        assert errors_of(cluster) == errors, fault
    fake_gpus(cluster, all="one-hangs")
    assert errors_of(cluster, "--deadline 0.2") == ["the GPU driver does not answer"]


@pytest.mark.standin
def test_a_baseline_finds_what_a_node_cannot_know(cluster):
    fake_gpus(cluster)
    cluster.run("nccl-diag check --save good.json")
    cases = {
        "sound": None,
        "missing": "1 GPU can be used, where the baseline has 2",
        "narrow": "GPU 1 has 8 PCIe lanes, where the baseline has 16",
        "each-lacks-a-link": "GPU 1 has 17 active NVLinks, where the baseline has 18",
    }
    for fault, error in cases.items():
        fake_gpus(cluster, all=fault)
        assert errors_of(cluster, "--baseline good.json --prometheus m.prom")[-1:] == [error] * bool(error)
    metrics = (cluster.folder / "m.prom").read_text()
    assert 'nccl_diag_gpu_health{gpu="1"} 2\n' in metrics
    assert 'nccl_diag_gpu_active_nvlinks{gpu="0"} 17\n' in metrics
    assert "was not saved" in cluster.run("nccl-diag check --gpus 3 --save good.json", status=1).stderr
    assert "holds no node's shape" in cluster.run("nccl-diag check --baseline m.prom", status=2).stderr


@pytest.mark.standin
@pytest.mark.parametrize(
    ("faults", "errors"),
    [
        ("sound", []),
        ("full miscompiled", []),
        ("slow warm", ["GPU 1 is slow in its arithmetic", "GPU 1 is slowed by heat under load"]),
        ("launch-fails", ["GPU 1 failed in its arithmetic"]),
        (
            "miscalculates flips-a-bit reduces-wrongly",
            [f"GPU 1 gave 1 wrong value in its {work}" for work in ("arithmetic", "copies", "all-reduces")],
        ),
        ("released-late", []),
    ],
)
def test_a_load_finds_the_gpu_that_is_slow_or_wrong(cluster, faults, errors):
    fake_gpus(cluster, all=faults)
    libraries = f"{cluster.stage}/workloads/load:{cluster.env['LD_LIBRARY_PATH']}"
    found = errors_of(cluster, "--load 0.001", env={"LD_LIBRARY_PATH": libraries})
    # The fake GPUs' copies are real ones, which a busy machine can slow down.
    assert [error.split(":")[0] for error in found if "slow in its copies" not in error] == errors
    gpus = json.loads(cluster.commands[-1].stdout)["load"]["gpus"]
    assert gpus[1]["memory"]["skipped"] == ("it is in use" if "full" in faults else "")
    assert gpus[0]["arithmetic"]["differs_alike"] == ("miscompiled" in faults)


@pytest.mark.standin
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can drain a node")
def test_the_health_check_as_slurm_runs_it(cluster):
    """slurmd gives its program no variables, so a wrapper adds those of the fake GPUs alone."""
    fake_gpus(cluster)
    cluster.run("nccl-diag check --save good.json")
    cluster.write(
        "nccl-diag-check.conf", f'\ufeff# H100\r\n--baseline \\\r\n "{cluster.folder}/good.json"\r\n'
    )
    shutil.copy(cluster.folder / "nccl-diag-check.conf", cluster.dir)
    variables = " ".join(f"{name}={cluster.env[name]}" for name in ("NVML_FAULTS", "LD_LIBRARY_PATH"))
    wrapper = cluster.write(
        "wrapper", f"#!/bin/sh\n{variables} exec {cluster.stage}/share/nccl-diag/health-check\n"
    )
    cluster.restart(nodes=8, slurm_conf=f"HealthCheckProgram={wrapper}\nHealthCheckInterval=2\n")

    def reasons():
        return dict(line.split("|") for line in cluster.run("sinfo -hRN -o %N|%E").stdout.splitlines())

    try:
        cluster.as_root("scontrol update NodeName=n2,n5 State=DRAIN Reason='new fan'")
        fake_gpus(cluster, n2="reset", n3="narrow")
        wait_until(lambda: "n3" in reasons(), "n3 to be drained")
        ours = "nccl-diag check: baseline-gpus: GPU 0 has 8 PCIe lanes, where the baseline has 16"
        assert {node: text.split(" #")[0] for node, text in reasons().items()} == {
            "n2": "new fan",
            "n3": ours,
            "n5": "new fan",
        }
        fake_gpus(cluster)
        wait_until(lambda: "n3" not in reasons(), "n3 to be returned")
        assert reasons() == {"n2": "new fan", "n5": "new fan"}
    finally:
        (cluster.dir / "nccl-diag-check.conf").unlink()
    assert (
        "did not run (status 2)" in cluster.run(f"{wrapper.read_text().split()[-1]} --gpu", status=2).stderr
    )
