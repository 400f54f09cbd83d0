"""The report command on a job's id, with real Slurm."""

import json

import pytest

from harness import wait_until
from harness.stage import mpi_environment
from harness.verdicts import RANK_2

STEPS = "for step in $(seq 500); do echo $(date '+%F %T') step $step; sleep 0.6; done"


def submit(cluster, script, options=""):
    cluster.write("job", f"#!/bin/bash\n{script}\n")
    return cluster.run(f"sbatch --parsable {options} job").stdout.strip()


def wait_for_output(cluster, name, words):
    path = cluster.folder / name
    wait_until(lambda: path.exists() and words in path.read_text(), words)


def report_when_over(cluster, job):
    wait_until(lambda: not cluster.run("squeue --noheader").stdout, "the job's end")
    done = cluster.start(f"nccl-diag report --json {job}").wait()
    return json.loads(done.stdout)["verdict"], done.stderr


@pytest.mark.parametrize(
    ("script", "cause", "words"),
    [
        ("echo hello", "healthy", "Slurm says that the job completed"),
        ("exit 3", "rank-died", "status 3"),
        ("python3 -c '{}[7]'", "rank-died", "KeyError: 7"),
    ],
)
def test_slurm_and_both_output_files_say_how_a_job_ended(cluster, script, cause, words):
    verdict, complaints = report_when_over(cluster, submit(cluster, script, "-o out.txt -e errors.txt"))
    assert (verdict["cause"], verdict["culprits"]) == (cause, [])
    assert words in json.dumps(verdict)
    assert "out.txt" in complaints and "errors.txt" in complaints


def test_a_job_is_said_to_run_and_then_to_have_advanced_until_it_was_cancelled(cluster):
    job = submit(cluster, STEPS)
    wait_for_output(cluster, f"slurm-{job}.out", "step 4")
    assert "still runs" in cluster.start(f"nccl-diag report {job}").wait().stdout
    cluster.run(f"scancel {job}")
    verdict, _ = report_when_over(cluster, job)
    assert verdict["cause"] == "cancelled"
    assert any("it was still advancing:" in line for line in verdict["evidence"])


def test_the_saved_step_of_a_job_is_merged_with_its_output(cluster):
    job = submit(cluster, "srun --nccl-diag=on,notice=2,timeout=3 train --fault skip-init", "-N4")
    verdict, complaints = report_when_over(cluster, job)
    assert (verdict["cause"], verdict["culprits"]) == ("rank-missing", RANK_2)
    assert f"slurm-{job}.out" in complaints and f"nccl-diag/{job}.0" in complaints


@pytest.mark.parametrize("option", ["off", "on"])
def test_a_step_that_slurm_killed_for_mpi_abort_was_not_cancelled(cluster, option):
    if not (cluster.stage / "workloads/mpi_faults").exists():
        pytest.skip("built without MPI")
    cluster.env |= mpi_environment()
    verdict, _ = report_when_over(
        cluster, submit(cluster, f"srun --nccl-diag={option} mpi_faults abort", "-N4")
    )
    assert (verdict["cause"], verdict["culprits"]) == ("rank-died", RANK_2)


def test_a_job_that_slurm_has_forgotten_is_found_by_the_names_of_its_files(cluster):
    cluster.run("mkdir logs")
    cluster.write("logs/train_990001.err", "srun: error: n3: task 2: Killed\n")
    cluster.write("slurm-9900012.out", "srun: error: n1: task 0: Out Of Memory\n")
    assert report_when_over(cluster, 990001)[0]["culprits"] == RANK_2
    refused = cluster.start("nccl-diag report 990002").wait()
    assert refused.status == 2 and "Slurm does not know job 990002" in refused.stderr
