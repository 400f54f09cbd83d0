"""Jobs in which no collective is pending, and what a blocked rank waits for."""

import pytest

from harness import mpi_environment
from harness.verdicts import RANK_2, evidence_of, expect_verdict
from test_bad_surroundings import hanging_folder

SRUN = "srun -N4 --nccl-diag=on,notice=2"


def test_a_still_job_is_told_and_left_alone_and_its_odd_rank_is_named(cluster):
    cluster.run("mkfifo shard")
    step = cluster.start(
        f"{SRUN},grace=1 phases.py init reduce 2:read_file=shard 0,1,3:sleep=10 reduce destroy"
    )
    verdict = expect_verdict(cluster, step, "job-stalled")
    assert verdict["culprits"] == RANK_2
    assert "rank 2 waits for the file shard" in evidence_of(verdict) and "Ending" not in step.stderr
    cluster.run(["sh", "-c", ": >shard"])
    assert (step.wait().status, step.verdict("healthy")["culprits"]) == (0, [])


def test_a_file_system_that_holds_every_rank_is_named(cluster):
    server = hanging_folder(cluster)
    step = cluster.start(f"{SRUN} phases.py init reduce look_at=/run/hung/data reduce destroy")
    verdict = expect_verdict(cluster, step, "job-stalled")
    assert verdict["culprits"] == [] and "the file system of /run/hung/data" in evidence_of(verdict)
    server.send("", close=True)
    assert step.wait().status == 0


def test_a_still_job_is_ended_at_the_users_own_timeout(cluster):
    step = cluster.start(f"{SRUN},timeout=8 phases.py init reduce block").wait()
    assert step.status != 0 and step.verdict("job-stalled")["culprits"] == []


def test_after_the_last_communicator_it_is_a_note_that_ends_nothing(cluster):
    step = cluster.start(f"{SRUN},timeout=1,limit=1 phases.py init reduce destroy 2:sleep=10").wait()
    assert "note on step" in step.stderr and "rank 2 on n3 has not exited" in step.stderr
    assert (step.status, step.verdict()["cause"]) == (0, "healthy")


@pytest.mark.parametrize("phases", ["accept_for=10", "0:accept_for=10 broadcast"])
def test_a_server_hears_nothing(cluster, phases):
    step = cluster.start(f"{SRUN},timeout=8 phases.py init reduce {phases} destroy").wait()
    assert (step.status, step.stderr.count("nccl-diag:")) == (0, 0)


def test_the_lock_that_a_culprit_waits_for_is_named_with_its_holder(cluster):
    cluster.run("touch cache.lock")
    step = cluster.start(f"{SRUN} phases.py init 1:lock=cache.lock reduce 2:lock=cache.lock reduce")
    verdict = expect_verdict(cluster, step, "rank-behind")
    holder = int(step.wait_for(r"^locked by \d+").text.split()[2])
    assert f"a lock on {cluster.folder}/cache.lock, which process {holder} holds" in evidence_of(verdict)
    assert f"process {holder} on n3" in verdict["next"][0]


def test_the_address_that_a_culprit_waits_for_is_named(cluster):
    step = cluster.start(f"{SRUN} phases.py init reduce 2:ask_in_vain reduce")
    port = step.wait_for(r"^asking \d+").text.split()[1]
    assert f"rank 2 waits for 127.0.0.1:{port}" in evidence_of(expect_verdict(cluster, step, "rank-behind"))


@pytest.mark.spin
@pytest.mark.slow
def test_ranks_that_spin_in_mpi_are_victims_of_the_one_that_skipped_the_call(cluster):
    if not (cluster.stage / "workloads/mpi_faults").exists():
        pytest.skip("built without MPI")
    verdict = expect_verdict(
        cluster, cluster.start(f"{SRUN} mpi_faults skips-barrier", mpi_environment()), "deadlock"
    )
    assert verdict["culprits"] == RANK_2 and "wait for rank 2 in MPI_Barrier" in evidence_of(verdict)
