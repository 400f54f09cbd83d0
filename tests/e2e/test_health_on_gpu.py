"""The health commands on a real GPU, held against other tools where possible. `-rP` shows the figures."""

import json

import pytest

from harness import wait_until

pytestmark = pytest.mark.gpu


def test_check_and_topo_agree_with_nvidia_smi(cluster):
    fields = "name,pci.bus_id,pcie.link.width.current,ecc.errors.uncorrected.volatile.total"
    listed = cluster.run(f"nvidia-smi --query-gpu={fields} --format=csv,noheader").stdout
    name, address, width, errors = listed.splitlines()[0].split(", ")
    print(
        cluster.run(["bash", "-c", "time nccl-diag check 2>&1; nccl-diag topo"]).stdout,
        cluster.commands[-1].stderr,
    )
    gpu = json.loads(cluster.run("nccl-diag check --gpus 1 --json --deadline 20").stdout)["node"]["gpus"][0]
    assert (gpu["model"], gpu["address"]) == (name, address[-12:].lower())
    assert [gpu["pcie_width"], gpu["uncorrected_errors"]] == [
        int(figure) if figure.isdigit() else None for figure in (width, errors)
    ]
    device = json.loads(cluster.run("nccl-diag topo --json").stdout)["devices"][0]
    assert (device["name"], device["address"]) == ("GPU0", gpu["address"])


@pytest.mark.torch
@pytest.mark.parametrize(
    ("ranks", "operation", "size", "tolerance"),
    # Two ranks take turns on the one GPU, so their times vary far more.
    [(1, "all-gather", 1 << 30, 1.15), (2, "all-reduce", 4 << 20, 2)],
)
def test_bench_agrees_with_pytorch(cluster, ranks, operation, size, tolerance):
    result = cluster.run(f"srun -N{ranks} nccl-diag bench --op {operation} --size {size} --json").stdout
    ours = json.loads(result)["rows"][0]["median_us"]
    script = cluster.stage / "workloads/time_with_torch.py"
    timed = cluster.run(f"srun -N{ranks} --nccl-diag=watch,ranks=torch,probe=off python3 {script} {size}")
    theirs = float(timed.stdout.splitlines()[-1])
    print(f"{operation} of {size} bytes on {ranks}: bench {ours:.1f} us, PyTorch {theirs:.1f} us")
    assert 1 / tolerance < ours / theirs < tolerance


def test_a_sweep_names_a_cut_node_and_clears_the_rest(cluster):
    cluster.block_peers("n3", "in")
    # The nodes take turns on one GPU, so their rates say nothing.
    sweep = "nccl-diag sweep -p main --size 1M --slow-below 0 --deadline 12 --json"
    result = json.loads(cluster.run(sweep, status=1, timeout=120).stdout)
    print(result["pairs"], result["findings"])
    assert [node["result"] for node in result["nodes"]] == ["good", "good", "bad-node", "good"]
    assert result["exclude"] == "n3"
    cluster.expect_no_leftovers()


def test_bisect_names_the_interface(cluster):
    bisect = "nccl-diag bisect --only interface --json -- srun -N2 train --steps 1"
    run = cluster.run(bisect, status=1, env={"NCCL_SOCKET_IFNAME": "eth9"}, timeout=120)
    (finding,) = json.loads(run.stdout)["findings"]
    assert finding["cause"] == "switch-matters" and "NCCL_SOCKET_IFNAME" in finding["summary"]


def test_a_load_is_right_and_is_held_against_a_baseline(cluster):
    print(cluster.run("nccl-diag check --load 5 --save good.json", timeout=120).stdout)
    saved = json.loads((cluster.folder / "good.json").read_text())
    gpu = saved["load"]["gpus"][0]
    print(gpu)
    assert all(gpu[part]["rate"] > 1 for part in ("arithmetic", "memory", "nccl"))
    assert not gpu["arithmetic"]["differs_alike"]
    gpu["arithmetic"]["rate"] *= 1.5
    cluster.write("faster.json", json.dumps(saved))
    run = cluster.run("nccl-diag check --load 2 --baseline faster.json --brief", status=1, timeout=120)
    assert run.stdout.startswith("nccl-diag: GPU 0 is slow in its arithmetic")


def test_a_load_leaves_a_running_job_alone(cluster):
    job = cluster.start(f"srun --nccl-diag=on train --steps 60 --step-seconds 0.2 --count {1 << 29}")
    job.wait_for("^train: 1 ranks")
    wait_until(lambda: "train" in cluster.run("nvidia-smi").stdout or job.elapsed > 6, "its memory")
    result = json.loads(cluster.run("nccl-diag check --load 1 --json").stdout)
    assert result["load"]["gpus"][0]["arithmetic"]["skipped"] == "it is in use"
