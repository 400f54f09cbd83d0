"""`nccl-diag bench` under each launcher."""

import json

import pytest

from harness.stage import mpi_environment


def test_every_operation_gives_right_values(cluster):
    bench = "nccl-diag bench --op all --size 4,100K --iterations 2 --net socket --json --save base.json"
    result = json.loads(cluster.run(f"srun -N3 --mpi=pmix {bench}").stdout)
    assert (result["hosts"], result["transports"], result["findings"]) == (
        ["n1", "n2", "n3"],
        ["NET/Socket"],
        [],
    )
    assert len(result["rows"]) == 12
    assert all(row["wrong"] == 0 and 0 < row["least_us"] <= row["p99_us"] for row in result["rows"])
    assert result == json.loads((cluster.folder / "base.json").read_text())


@pytest.mark.standin
def test_wrong_values_show_in_every_operation(cluster):
    run = cluster.run(
        "srun -N2 nccl-diag bench --op all --size 64K --iterations 1 --json",
        env={"STANDIN_CORRUPT": "1"},
        status=1,
    )
    result = json.loads(run.stdout)
    assert [row["wrong"] > 0 for row in result["rows"]] == [True] * 6
    assert [finding["cause"] for finding in result["findings"]] == ["wrong-values"]


@pytest.mark.standin
def test_a_hang_ends_at_the_deadline(cluster):
    run = cluster.run(
        "srun -N2 nccl-diag bench --size 1K --deadline 1", env={"STANDIN_FAULT": "hang"}, status=None
    )
    assert run.status != 0
    assert "without progress" in run.stderr


@pytest.mark.standin
def test_under_mpirun_and_alone(cluster):
    bench = "nccl-diag bench --size 1K --time 0.1"
    shown = cluster.run(f"mpirun --oversubscribe -n 2 {bench}", env=mpi_environment()).stdout
    assert shown.startswith("2 ranks, NCCL 2.28.9")
    assert "Transport: NET/Socket" in shown
    assert "One rank uses no transport" in cluster.run(bench).stdout
    assert "NCCL_NET=Socket" in cluster.run(f"{bench} --net socket --dry-run").stdout
    assert "is not a baseline" in cluster.run(f"{bench} --baseline /etc/hosts", status=2).stderr
