"""Healthy jobs that look hung, and hung jobs that look busy. The scenarios are in ../workloads/README.md."""

import re
import time

import pytest

from harness import ON_GPU, mpi_environment, slow

# Far harsher than the defaults: a rank taken for idle or stuck for 4 s would end its step.
HARSH = "srun -N4 --nccl-diag=on,notice=2,grace=3,timeout=4"
# For jobs in which a rank really is idle. By default that ends nothing.
TOLERANT = "srun -N4 --nccl-diag=on,notice=1,grace=30"
LONG = 6

VERDICT_LINE = re.compile(r"^nccl-diag: step .*\[[a-z0-9-]+\]$", re.MULTILINE)

# Holds the main thread of a process as a debugger at a breakpoint does.
DEBUGGER = """
import ctypes, os, sys, time
SEIZE, INTERRUPT, DETACH, ANY_THREAD = 0x4206, 0x4207, 17, 0x40000000
ptrace, pid = ctypes.CDLL(None).ptrace, int(sys.argv[1])
assert ptrace(SEIZE, pid, None, None) == 0 and ptrace(INTERRUPT, pid, None, None) == 0
os.waitpid(pid, ANY_THREAD)
time.sleep(float(sys.argv[2]))
assert ptrace(DETACH, pid, None, None) == 0
"""


def standin(*values):
    return pytest.param(*values, marks=pytest.mark.standin)


def expect_healthy_end(step):
    assert step.wait().status == 0
    assert step.verdict()["cause"] == "healthy"


def expect_never_called_hung(step):
    expect_healthy_end(step)
    assert VERDICT_LINE.findall(step.stderr) == []


@pytest.mark.parametrize(
    "scenario",
    [
        "checkpoint",
        slow("compile"),
        slow("evaluation"),
        "data-loader",
        "download",
        slow("pipeline"),
        standin("long-collective"),
    ],
)
def test_a_rank_at_work_keeps_the_others_waiting(cluster, scenario):
    step = cluster.start(f"{HARSH} scenario {scenario} --seconds {LONG}")
    expect_never_called_hung(step)
    assert f"{scenario}: ok" in step.stdout


@pytest.mark.parametrize(
    ("scenario", "options"),
    [
        ("early-receive", "--seconds 5"),
        ("uneven-p2p", "--seconds 1"),
        ("staggered-finish", "--seconds 4"),
        ("many-communicators", "--count 20" if ON_GPU else "--count 200"),
        ("fork", "--seconds 3"),
        ("legitimate-differences", "--seconds 2"),
        standin("threads", "--seconds 2"),
        standin("init-all", "--seconds 2"),
    ],
)
def test_an_unusual_job_is_left_alone(cluster, scenario, options):
    step = cluster.start(f"{HARSH} scenario {scenario} {options}")
    expect_never_called_hung(step)
    assert f"{scenario}: ok" in step.stdout


def test_a_program_that_never_uses_nccl_gets_no_message_and_leaves_nothing(cluster):
    step = cluster.run(f"{HARSH} scenario no-nccl --seconds 5")
    assert "nccl-diag" not in step.stderr
    assert list(cluster.folder.iterdir()) == []


def test_long_work_gets_one_note_with_its_stack(cluster):
    step = cluster.start("srun -N4 --nccl-diag=on,notice=1 scenario checkpoint --seconds 16")
    expect_healthy_end(step)
    assert step.stderr.count("nccl-diag: note") == 1
    assert "write_checkpoint" in step.stderr
    assert "is stuck" not in step.stderr


def test_a_server_waiting_for_requests_is_reported_once_and_never_ended(cluster):
    step = cluster.start("srun -N4 --nccl-diag=on,notice=1,grace=1 scenario server --seconds 5 --count 2")
    expect_healthy_end(step)
    assert len(VERDICT_LINE.findall(step.stderr)) == 1
    assert "withdrawn" in step.stderr
    assert "Ending" not in step.stderr


@pytest.mark.parametrize("scenario", ["abort-reinit", "shrink-after-death", standin("shrink-after-stall")])
def test_a_job_that_recovers_by_itself_ends_healthy(cluster, scenario):
    step = cluster.start(f"{TOLERANT} scenario {scenario} --seconds 3.5")
    expect_healthy_end(step)
    assert len(VERDICT_LINE.findall(step.stderr)) <= step.stderr.count("withdrawn")


def test_a_launcher_restarts_its_workers(cluster):
    first, second = "as_own_host train --fault kill", "as_own_host train --steps 40 --step-seconds 0.1"
    step = cluster.start([*HARSH.replace("-N4", "-N1").split(), "relaunch.py", first, second])
    expect_never_called_hung(step)
    assert "all sums correct" in step.stdout


@pytest.mark.torch
def test_torchrun_restarts_its_workers(cluster):
    fault = '$(test "$TORCHELASTIC_RESTART_COUNT" = 0 && echo --fault kill)'
    cluster.write(
        "worker", f"#!/bin/sh\nexec as_own_host python3 {cluster.stage}/examples/train.py {fault}\n"
    )
    torchrun = "python3 -m torch.distributed.run --standalone --nproc-per-node=4 --max-restarts=1 --no-python"
    # A store that outlives the workers would hand the new ones the old id.
    step = cluster.start(
        f"srun -N1 --nccl-diag=on,grace=3 {torchrun} ./worker",
        env={"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
    )
    expect_never_called_hung(step)
    assert "train.py: done" in step.stdout


def test_time_for_which_the_job_is_suspended_does_not_count(cluster):
    step = cluster.start(f"{HARSH} train --steps 30 --step-seconds 0.1")
    step.wait_for("^step 5 of")
    job = cluster.run("squeue -ho %i").stdout.strip()
    cluster.run(f"scontrol suspend {job}", user=None)
    time.sleep(LONG + 2)
    assert {rank.status() for rank in cluster.processes("train")} == {"stopped"}
    cluster.run(f"scontrol resume {job}", user=None)
    expect_never_called_hung(step)


def test_a_rank_in_a_debugger_is_at_work(cluster):
    step = cluster.start(f"{HARSH} train --steps 30 --step-seconds 0.1")
    step.wait_for("^step 5 of")
    pid = cluster.run("pgrep -nx train").stdout.strip()
    cluster.run(["python3", "-c", DEBUGGER, pid, str(LONG)], user=None)
    assert step.running
    expect_never_called_hung(step)


@pytest.mark.parametrize(
    ("program", "doing", "frame"),
    [
        ("scenario ticking-logger", "is idle", "wait_for_next_batch"),
        ("scenario cuda-spin", "is waiting for its GPU", "wait_for_side_stream"),
        ("mpi_faults lost-message", "is waiting in MPI", "wait_for_lost_message"),
    ],
)
@pytest.mark.spin
@pytest.mark.slow
def test_a_blocked_rank_is_not_hidden_by_looking_busy(cluster, program, doing, frame):
    if not (cluster.stage / "workloads" / program.split()[0]).exists():
        pytest.skip("built without MPI")
    env = mpi_environment() if program.startswith("mpi_faults") else {}
    step = cluster.start(f"srun -N4 --nccl-diag=on,notice=2 {program}", env=env)
    step.wait_for(r"\[rank-behind\]")
    assert step.verdict("rank-behind")["culprits"] == [{"rank": 2, "host": "n3"}]
    step.wait_for("Report: ")
    assert doing in step.stderr
    assert frame in step.stderr
