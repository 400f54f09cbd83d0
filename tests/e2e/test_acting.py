"""Ending a step, status, the hook, requeueing and syslog."""

import json
import os
import re
import socket

import pytest

from harness import wait_until
from harness.verdicts import RANK_2, SRUN, expect_verdict

EXITS_WELL_ON_TERM = '#!/bin/bash\ntrap "exit 0" TERM\n"$@" &\nwait\n'
IGNORES_TERM = '#!/bin/bash\ntrap "" TERM\nsetsid sleep 1000 &\n"$@"\n'


def only_job(cluster):
    return wait_until(lambda: cluster.run("squeue -ho %i").stdout.strip(), "the job")


def job_field(cluster, job, name):
    return cluster.run(f"squeue -h -t all -j {job} -O {name}:200").stdout.strip()


@pytest.mark.parametrize(
    "wrapper", [None, EXITS_WELL_ON_TERM, IGNORES_TERM], ids=["plain", "exits-0", "ignores"]
)
def test_on_ends_a_hung_step_and_leaves_nothing(cluster, wrapper):
    script = cluster.write("wrapper", wrapper) if wrapper else ""
    step = cluster.start(f"{SRUN},timeout=5 {script} train --fault skip-init").wait()
    assert step.status != 0
    assert ("ending 4 hung ranks of step" if wrapper else "ending step") in step.stderr
    assert expect_verdict(cluster, step, "rank-missing")["culprits"] == RANK_2
    assert "could not" not in step.stderr
    assert "[rank-missing]" in step.saved("report.txt")[0].read_text()
    cluster.expect_no_leftovers()


def test_a_proved_hang_is_ended_after_grace(cluster):
    step = cluster.start(f"{SRUN},grace=3 train --fault wrong-size").wait()
    assert step.status != 0
    assert step.verdict()["cause"] == "init-mismatch"
    cluster.expect_no_leftovers()


def test_a_stopped_rank_is_ended_too(cluster):
    step = cluster.start(f"{SRUN},timeout=4 train --fault stop-in-init").wait()
    assert (step.status != 0, step.verdict()["cause"]) == (True, "rank-frozen")
    cluster.expect_no_leftovers()


def test_a_task_without_an_agent_is_ended_through_slurm(cluster):
    step = cluster.start(f"{SRUN},timeout=8 train --fault skip-init")
    expect_verdict(cluster, step, "rank-missing")
    next(agent for agent in cluster.processes("nccl-diag-agent") if "n1" in agent.cmdline()).kill()
    assert step.wait().status != 0
    cluster.expect_no_leftovers()


def test_an_idle_rank_after_init_is_ended_only_with_a_timeout(cluster):
    step = cluster.start(f"{SRUN},timeout=4 train --fault skip-op").wait()
    assert (step.status != 0, step.verdict()["cause"]) == (True, "rank-behind")


def test_a_rank_at_work_is_ended_only_at_the_limit(cluster):
    step = cluster.start(f"{SRUN},timeout=1,limit=6 phases.py 2:work=100 init").wait()
    verdict = step.verdict("rank-missing")
    assert (step.status != 0, verdict["culprits"], verdict["stalled_seconds"] >= 6) == (True, RANK_2, True)


def test_watch_never_ends_a_step_and_scancel_leaves_the_verdict(cluster):
    step = cluster.start(
        "srun -N4 --nccl-diag=watch,notice=2,grace=1,timeout=2 train --fault kill-before-init"
    )
    verdict = expect_verdict(cluster, step, "rank-died")
    with pytest.raises(TimeoutError):
        step.wait(timeout=5)
    assert "nding" not in step.stderr
    cluster.run(f"scancel {only_job(cluster)}")
    assert step.wait().verdict()["culprits"] == verdict["culprits"] == RANK_2
    assert step.stderr.count("nccl-diag: step") == 1


@pytest.mark.parametrize("target", ["", ".0"], ids=["job", "step"])
def test_cancelling_a_healthy_job_blames_nobody(cluster, target):
    step = cluster.start(f"{SRUN} train --steps 100000 --step-seconds 0.05")
    step.wait_for("step 20 of")
    cluster.run(f"scancel {only_job(cluster)}{target}")
    assert re.search("cancelled|ended from outside", step.wait().verdict("healthy")["summary"])
    assert "nccl-diag" not in step.stderr


def test_status_shows_every_rank_to_the_owner_and_root_alone(cluster):
    cluster.write("job", "#!/bin/bash\nsrun --nccl-diag=on,notice=600 train --fault skip-op\n")
    job = cluster.run("sbatch -N4 --parsable -o out job").stdout.strip()
    wait_until(
        lambda: (cluster.folder / "out").exists() and "step 2 of" in (cluster.folder / "out").read_text(),
        "step 2",
    )

    ranks = json.loads(cluster.run(f"nccl-diag status --json --stacks {job}").stdout)["ranks"]
    assert [(rank["rank"], rank["host"]) for rank in ranks] == [(i, f"n{i + 1}") for i in range(4)]
    assert [rank["nccl"].split(" (")[0] for rank in ranks] == [
        *["in collective 3"] * 2,
        "after 2 collectives",
        "in collective 3",
    ]
    assert re.search(
        r"1 rank +\[2\] .*wait_for_next_batch", cluster.run(f"nccl-diag status {job}.0 --stacks").stdout
    )
    assert "no step of yours" in cluster.run(f"nccl-diag status {job}.1", status=2).stderr
    if os.geteuid() == 0:
        assert "3 ranks [0-1,3] on n[1-2,4]" in cluster.run(f"nccl-diag status {job}", user=None).stdout
        cluster.folder.chmod(0o755)
        assert "no step of yours" in cluster.run(f"nccl-diag status {job}", user="bob", status=2).stderr


def test_taking_stacks_does_not_disturb_a_job(cluster):
    step = cluster.start(f"{SRUN} train --steps 150 --step-seconds 0.05")
    step.wait_for("step 2 of")
    job = only_job(cluster)
    for _ in range(2):
        assert "main" in cluster.run(f"nccl-diag status --stacks {job}").stdout
    assert (step.wait().status, step.verdict()["cause"]) == (0, "healthy")


def test_the_hook_gets_the_report_as_the_user(cluster):
    cluster.write("my hook", '#!/bin/sh\n{ id -un; env; } >seen; cp "$1" given\n')
    step = cluster.start(
        [
            *SRUN.split()[:-1],
            "--nccl-diag=on,notice=2,timeout=3,hook=./my hook",
            "train",
            "--fault",
            "skip-init",
        ]
    )
    step.wait()
    assert json.loads((cluster.folder / "given").read_text())["verdict"]["culprits"] == RANK_2
    seen = (cluster.folder / "seen").read_text()
    assert seen.startswith(cluster.run("id -un").stdout)
    assert "NCCL_DIAG_KEY" not in seen


def submit(cluster, option, program):
    cluster.write("job", f"#!/bin/bash\necho on $SLURM_JOB_NODELIST\nsrun --nccl-diag={option} {program}\n")
    return cluster.run("sbatch -N4 --parsable --comment=mine --open-mode=append -o out job").stdout.strip()


def output_at_end(cluster):
    cluster.run(["sh", "-c", 'while [ "$(squeue -h)" ]; do sleep 0.5; done'], timeout=150)
    return (cluster.folder / "out").read_text()


def test_a_bad_node_is_excluded_and_the_job_requeued(cluster):
    cluster.restart(nodes=5, slurm_conf="AuthInfo=cred_expire=5\n")
    cluster.block_peers("n3", "in")
    job = submit(cluster, "on,notice=3,timeout=4,requeue=2", "train")
    assert re.findall("^on (.*)", output_at_end(cluster), re.M) == ["n[1-4]", "n[1-2,4-5]"]
    assert job_field(cluster, job, "State") == "COMPLETED"
    assert job_field(cluster, job, "Comment") == "mine; nccl-diag: network-unreachable on n3"


@pytest.mark.slow
def test_a_job_is_requeued_no_more_than_asked(cluster):
    cluster.restart(slurm_conf="AuthInfo=cred_expire=5\n")
    job = submit(cluster, "on,notice=2,timeout=3,requeue=1", "train --fault stop-in-init")
    output = output_at_end(cluster)
    assert re.findall("^on (.*)", output, re.M) == ["n[1-4]"] * 2
    assert "has used up requeue=1" in output
    assert job_field(cluster, job, "State") == "FAILED"


def test_a_fault_of_the_program_is_never_requeued(cluster):
    job = submit(cluster, "on,grace=2,requeue=3", "train --fault wrong-size")
    assert "not requeued" in output_at_end(cluster)
    assert job_field(cluster, job, "RestartCnt") == "0"
    assert job_field(cluster, job, "Comment") == "mine; nccl-diag: init-mismatch on n3"


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to give the cluster a /dev/log of its own")
@pytest.mark.standin
def test_a_site_gets_one_syslog_record_per_finding(cluster):
    log = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    log.bind(str(cluster.folder / "log"))
    (cluster.folder / "log").chmod(0o666)
    log.setblocking(False)
    # The cluster has a mount namespace of its own, in which /dev gets a copy with our socket in it.
    cluster.as_root(
        "mkdir /run/dev; for entry in /dev/*; do [ $entry = /dev/log ] || [ -d $entry -a ! -L $entry ] ||"
        " cp -a $entry /run/dev/; done; for folder in pts shm; do mkdir /run/dev/$folder;"
        f" mount --bind /dev/$folder /run/dev/$folder; done; ln -s {cluster.folder}/log /run/dev/log;"
        " mount --rbind /run/dev /dev"
    )
    cluster.set_site("syslog=on\n")
    cluster.start(f"{SRUN},timeout=4 train --fault skip-init").wait()
    record = log.recv(1000).decode()
    facts = r" user=alice partition=main time=\d+ seconds=\d+ gpus=4 nodes=n\[1-4\]$"
    assert re.search(
        r"nccl-diag\[\d+\]: step=\d+\.0 cause=rank-missing hosts=n3 gpu_hours=0\.0\d+" + facts, record
    )
    cluster.run(f"{SRUN} --account=lab train")
    assert " cause=healthy hosts= gpu_hours=0.00 user=alice account=lab " in log.recv(1000).decode()
    with pytest.raises(BlockingIOError):
        log.recv(1000)
    log.close()


def test_an_unwritable_folder_costs_only_the_report(cluster):
    step = cluster.start(f"{SRUN},dir=/proc/none train --fault skip-init")
    step.wait_for(r"\[rank-missing\]")
    step.wait_for("the report was not saved: /proc/none")
    assert cluster.run(f"{SRUN},dir=/proc/none --overlap train").status == 0
