"""Jobs that get out of a wait by themselves, or that share their step, and must be left to go on."""

import json
import signal

import pytest

from harness import wait_until
from harness.verdicts import RANK_2

RUN = "nccl-diag run --nccl-diag=on,notice=2,grace=3"
SRUN = "srun -N4 --mpi=none --nccl-diag=on,notice=2,grace=3"
LONG = 7


def test_a_communicator_with_a_late_server_outside_the_step(cluster):
    server = f"env RANK=1 WORLD_SIZE=2 phases.py skip_id rest_until=go sleep={LONG} init reduce"
    outside = cluster.start(server)
    step = cluster.start(f"{SRUN} phases.py init reduce say=ready swap 0:init=2 0:reduce swap reduce")
    step.wait_for("ready")
    (cluster.folder / "go").touch()
    assert (step.wait().status, outside.wait().status) == (0, 0)
    assert "[deadlock]" not in step.stderr and step.verdict()["cause"] == "healthy"


@pytest.mark.standin
def test_ranks_that_poll_get_to_their_own_timeout(cluster):
    step = cluster.run(
        f"{SRUN} phases.py init reduce 3:finish try_reduce={LONG} abort init=3 reduce say=done"
    )
    assert step.stdout == "done\n" * 3 and step.verdict()["cause"] == "healthy"


def test_a_script_tries_again_once_its_hung_ranks_have_been_ended(cluster):
    first = "phases.py init reduce 2:signal_self=KILL reduce"
    second = "ID_FILE=second phases.py sleep=6 init train=20 say=done"
    step = cluster.run([*SRUN.split(), "sh", "-c", f"{first} || {second}"])
    assert step.stdout == "done\n" * 4
    assert "ending 3 hung ranks" in step.stderr and step.verdict("rank-died")["culprits"] == RANK_2


def test_a_healthy_job_outlives_a_hung_one_in_the_same_step(cluster):
    cluster.write(
        "two",
        f"""#!/bin/sh
export RANK=$((SLURM_PROCID % 2)) WORLD_SIZE=2 ID_FILE=id$((SLURM_PROCID / 2))
[ $ID_FILE = id0 ] || exec phases.py init train={10 * LONG} say=done
exec phases.py init reduce 1:signal_self=KILL reduce
""",
    )
    step = cluster.run(f"{SRUN} ./two", status=None)
    assert step.status != 0 and step.stdout == "done\n" * 2
    assert "ending 1 hung rank" in step.stderr and step.verdict()["cause"] == "rank-died"


@pytest.mark.standin
def test_a_rank_that_sleeps_with_an_unused_receive(cluster):
    first = "init reduce 0:send=1 1:receive=0 sync 0:destroy 0:finish"
    step = cluster.run(
        f"{RUN} --nproc-per-node 2 -- as_own_host phases.py {first} receive=0 sleep={LONG} abort"
    )
    # It outlives its peer for long enough to get the note on a rank that does not exit.
    assert "nccl-diag: step" not in step.stderr and step.verdict()["cause"] == "healthy"


@pytest.mark.standin
@pytest.mark.parametrize("wait", ["work=999", "rest_until=never"])
def test_a_cancelled_wait_is_saved_with_the_rank_that_was_awaited(cluster, wait):
    step = cluster.start(f"{SRUN} phases.py init reduce say=ready 2:{wait} reduce")
    step.wait_for("ready", count=4)
    job = cluster.run("squeue -ho %i").stdout.strip()

    def waits_long_enough():
        verdict = json.loads(cluster.run(f"nccl-diag status --json {job}", status=None).stdout)["verdict"]
        # The saved verdict counts the wait only until the agents last reported, so it must be past `notice`.
        return verdict["culprits"] == RANK_2 and verdict["stalled_seconds"] >= 4

    wait_until(waits_long_enough, "status to name the rank")
    step.signal(signal.SIGTERM)
    assert step.wait().verdict("rank-behind")["culprits"] == RANK_2


@pytest.mark.standin
def test_ranks_with_a_watchdog_thread_get_to_its_timeout(cluster):
    phases = f"init reduce 3:finish watchdog={LONG} post wait_for_abort init=3 reduce say=done"
    assert cluster.run(f"{SRUN} phases.py {phases}").stdout == "done\n" * 3


@pytest.mark.standin
def test_threads_that_receive_while_the_main_ones_work_are_no_deadlock(cluster):
    receive = "0:receive_beside=1 1:swap 1:receive_beside=0"
    phases = f"init swap init {receive} swap work={LONG} 0:send=1 1:send=0 sync"
    # A deadlock would be reported and ended before the notice, which leaves a busy host time to see the work.
    step = cluster.run(f"{RUN},notice=10 --nproc-per-node 2 -- as_own_host phases.py {phases}")
    assert "nccl-diag" not in step.stderr


def test_an_idle_job_outlives_a_hung_one_in_the_same_step(cluster):
    cluster.write(
        "two",
        f"""#!/bin/sh
export RANK=$((SLURM_PROCID % 2)) WORLD_SIZE=2 ID_FILE=id$((SLURM_PROCID / 2))
[ $ID_FILE = id0 ] || exec phases.py init reduce sleep={2 * LONG} reduce say=done
exec phases.py init reduce 1:signal_self=KILL reduce
""",
    )
    assert cluster.run(f"{SRUN} ./two", status=None).stdout == "done\n" * 2


@pytest.mark.standin
def test_a_task_that_ends_well_may_leave_its_rank_to_an_outsider(cluster):
    outside = cluster.start(f"env RANK=1 WORLD_SIZE=2 phases.py sleep={LONG} init reduce")
    cluster.run(f"{RUN} --nproc-per-node 2 -- as_own_host phases.py 1:finish init reduce")
    assert outside.wait().status == 0


@pytest.mark.standin
def test_a_rank_that_reads_a_unix_socket_before_init_is_at_work(cluster):
    cluster.start(f"env RANK=0 WORLD_SIZE=1 phases.py serve_socket=data={LONG}").wait_for("serving")
    step = cluster.run(
        f"{RUN},timeout=3 --nproc-per-node 2 -- as_own_host phases.py 1:read_socket=data init reduce"
    )
    assert "nccl-diag" not in step.stderr


@pytest.mark.standin
def test_a_waiter_that_soon_gives_up_is_not_the_culprit(cluster):
    step = cluster.start(f"{SRUN},notice=5 phases.py init reduce 2:block 1:try_reduce=2 1:fail reduce")
    assert step.verdict("rank-behind")["culprits"] == RANK_2 and "[rank-died]" not in step.stderr


def test_nobody_is_blamed_where_one_rank_waits_for_all_the_others(cluster):
    step = cluster.start(f"{SRUN} phases.py init reduce 0:reduce block")
    assert step.verdict("rank-behind")["culprits"] == []


def test_rank_0_ends_well_before_it_hands_out_the_id(cluster):
    step = cluster.start(f"{SRUN} phases.py 0:sleep=1 0:finish init")
    assert step.verdict("rank-died")["culprits"] == [{"rank": 0, "host": "n1"}]


def test_status_shows_a_wait_that_is_too_short_for_a_note(cluster):
    step = cluster.start(f"{SRUN} phases.py init reduce say=ready 2:work=60 reduce")
    step.wait_for("ready", count=4)
    job = cluster.run("squeue -h -o %i").stdout.strip()

    def culprits():
        return json.loads(cluster.run(f"nccl-diag status --json {job}", status=None).stdout)["verdict"][
            "culprits"
        ]

    assert wait_until(culprits, "a culprit", 15) == RANK_2 and "nccl-diag" not in step.stderr


def test_no_value_of_an_unknown_variable_is_saved(cluster):
    variables = {
        "NCCL_WEBHOOK": "https://hooks.example/T0/s3cr",
        "TORCH_NCCL_PW": "s3cr",
        "NCCL_OURS": "4711",
    }
    step = cluster.start(f"{SRUN} phases.py init reduce 2:signal_self=KILL reduce", env=variables).wait()
    saved = "".join(file.read_text() for file in step.saved("*.*"))
    assert "NCCL_WEBHOOK" in saved and "4711" in saved and "s3cr" not in saved
