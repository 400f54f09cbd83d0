"""`nccl-diag bisect` on a job that hangs unless one switch is changed."""

import json

import pytest


@pytest.mark.standin
def test_hung_trials_are_ended_and_the_switch_is_named(cluster):
    cluster.write(
        "job", '#!/bin/sh\n[ "$NCCL_P2P_DISABLE" ] || export STANDIN_FAULT=hang-p2p\nexec train --steps 3\n'
    )
    run = cluster.run("nccl-diag bisect --only p2p --hang 1 --json -- srun -N2 ./job", status=1, timeout=120)
    result = json.loads(run.stdout)
    assert "reruns your job" in run.stderr
    assert [finding["cause"] for finding in result["findings"]] == ["switch-matters"]
    assert "NCCL_P2P_DISABLE=1" in result["findings"][0]["summary"]
    assert {(trial["switch"], trial["passed"]) for trial in result["trials"]} == {
        ("unchanged", False),
        ("p2p", True),
    }
    assert result["trials"][0]["result"].endswith("-stall")
    cluster.expect_no_leftovers()


def test_the_deadline_needs_no_watchdog_and_a_dry_run_runs_nothing(cluster):
    run = cluster.run("nccl-diag bisect --only shm --deadline 0.2 -- sleep 100", status=1)
    assert "[no-switch-matters]" in run.stdout
    assert "NCCL_NVLS_ENABLE=0" in cluster.run("nccl-diag bisect --dry-run -- touch ran").stdout
    assert not (cluster.folder / "ran").exists()
    assert "cannot run" in cluster.run("nccl-diag bisect -- ./absent", status=2).stderr
