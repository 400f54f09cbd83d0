"""`supervise` starts a step again in place, and swaps a bad node for a spare."""

import contextlib
import json
import re
import signal
import time

import psutil
import pytest

from harness import wait_until
from harness.faults import drop_traffic, fake_gpus
from harness.pythons import python_named

QUICK = {"NCCL_DIAG": "on,notice=2,grace=2,timeout=3"}


def expected_result(ranks):
    state = 1
    for step in range(1, 31):
        state = (31 * state + sum((state + step) * (rank + 1) % 1009 for rank in range(ranks))) % 100_003
    return f"result {state}\n"


def supervise(cluster, srun, nodes=4, options="--spares 1", env=QUICK):
    job = f"salloc -Q --no-kill -N{nodes} --ntasks-per-node=1"
    return cluster.start(f"{job} nccl-diag supervise {options} -- srun {srun}", env=env)


def account_of(cluster):
    (file,) = cluster.folder.glob("nccl-diag/*.attempts.json")
    return json.loads(file.read_text())


def history(cluster):
    return [
        (attempt["nodes"], attempt["cause"], *(node["host"] for node in attempt["dropped"]))
        for attempt in account_of(cluster)["attempts"]
    ]


def expect_recovery(step, ranks=3):
    assert step.wait(120).status == 0
    assert expected_result(ranks) in step.stdout
    assert re.search("resumes after step [1-9]", step.stdout)


def cut_off(cluster, node):
    drop_traffic(cluster, node, "!= 127.0.0.1")


def kill_slurmd(cluster, node):
    next(daemon for daemon in cluster.processes("slurmd") if node in daemon.cmdline()).kill()


def rank_process(cluster, rank):
    return next(
        process
        for process in cluster.processes(task=rank)
        if "python" in process.name() or process.name() == "resuming.py"
    )


def on_node(cluster, node, variables):
    """A wrapper that sets variables for the tasks of one node."""
    return cluster.write(
        "wrapper", f'#!/bin/sh\n[ $SLURMD_NODENAME != {node} ] || export {variables}\nexec "$@"\n'
    )


def test_a_healthy_job_runs_as_under_srun(cluster):
    variables = "$SLURM_STEP_ID $SLURM_NTASKS $NCCL_DIAG_ATTEMPT $SLURM_JOB_NODELIST"
    show = f"/bin/sh -c '/bin/cat; echo {variables}; exit 7'"
    step = supervise(cluster, f"--export NONE -i0 --cpu-bind none {show}")
    step.send("input\n", close=True)
    assert step.wait().status == 7
    assert sorted(step.stdout.splitlines()) == ["0 3 1 n[1-3]"] * 3 + ["input"]
    assert "nccl-diag" not in step.stderr
    step = supervise(cluster, "resuming.py").wait()
    assert (step.status, step.stdout.endswith(expected_result(3))) == (0, True)
    assert "nccl-diag" not in step.stderr
    assert not list(cluster.folder.glob("nccl-diag/*.json"))
    assert not list(cluster.dir.glob("home/*/.nccl-diag/outcome*"))
    cluster.expect_no_leftovers()


@pytest.mark.parametrize("plugstack", [None, ""], ids=["plugin", "run"])
def test_a_node_that_is_cut_off_is_swapped(cluster, plugstack):
    cluster.restart(plugstack=plugstack)
    step = supervise(cluster, "resuming.py 10")
    step.wait_for("holds")
    cut_off(cluster, "n2")
    expect_recovery(step)
    assert history(cluster) == [("n[1-3]", "node-lost", "n2"), ("n[1,3-4]", "healthy")]
    assert "Dropped n2 after attempt 1: node-lost" in step.stderr
    assert len(step.saved("report.json")) == 2

    job = account_of(cluster)["job"]
    assert "finished; 2 attempts" in cluster.run(f"nccl-diag report {job}").stdout
    assert "n2" not in cluster.run("nccl-diag report --redact nccl-diag").stdout
    report = json.loads(cluster.run("nccl-diag report --json nccl-diag").stdout)
    assert (report["verdict"]["cause"], report["ending"]) == ("healthy", "finished")
    summary = json.loads(cluster.run("nccl-diag report --summary --json nccl-diag", status=1).stdout)
    assert (summary["runs"], summary["failed"], summary["nodes"][0]["host"]) == (2, 1, "n2")
    assert report["gpu_hours_lost"] > 0


def test_a_node_that_slurm_marks_as_failed_is_swapped(cluster):
    cluster.restart(slurm_conf="SlurmdTimeout=3\n")
    step = supervise(cluster, "resuming.py 10")
    step.wait_for("holds")
    kill_slurmd(cluster, "n3")
    expect_recovery(step)
    assert history(cluster) == [("n[1-3]", "node-lost", "n3"), ("n[1-2,4]", "healthy")]


@pytest.mark.slow
def test_a_node_whose_processes_all_die_is_swapped_before_slurm_knows(cluster):
    cluster.restart(slurm_conf="MessageTimeout=2\n")
    step = supervise(cluster, "resuming.py 10")
    step.wait_for("holds")
    kill_slurmd(cluster, "n3")
    stepd = rank_process(cluster, 2).parent()
    for process in [stepd, *stepd.children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    expect_recovery(step)
    assert history(cluster) == [("n[1-3]", "node-lost", "n3"), ("n[1-2,4]", "healthy")]


@pytest.mark.slow
def test_a_frozen_rank_and_then_the_master_node(cluster):
    cluster.restart()
    master = cluster.write(
        "master", '#!/bin/sh\n[ $SLURM_PROCID != 0 ] || echo "master $MASTER_ADDR"\nexec "$@"\n'
    )
    step = supervise(cluster, f"{master} resuming.py 10 20", env=QUICK | {"MASTER_ADDR": "gpu01"})
    step.wait_for("attempt 1 holds")
    rank_process(cluster, 1).suspend()
    step.wait_for("attempt 2 holds")
    cut_off(cluster, "n1")
    expect_recovery(step)
    assert history(cluster) == [
        ("n[1-3]", "rank-frozen"),
        ("n[1-3]", "node-lost", "n1"),
        ("n[2-4]", "healthy"),
    ]
    assert re.findall("master (.*)", step.stdout) == ["gpu01", "gpu01", "n2"]


@pytest.mark.standin
def test_a_gpu_error_and_a_bad_spare(cluster):
    cluster.restart(nodes=5)
    cluster.remount("n4", "mount -t tmpfs -o size=1m tmpfs /dev/shm")
    wrapper = on_node(cluster, "n3", "STANDIN_FAULT=ecc STANDIN_FAULT_OP=10")
    step = supervise(
        cluster, f"{wrapper} resuming.py", nodes=5, options="--spares 2", env={"NCCL_DIAG": "on,notice=2"}
    )
    expect_recovery(step)
    assert history(cluster) == [("n[1-3]", "gpu-error", "n3", "n4"), ("n[1-2,5]", "healthy")]
    assert "the spare n4: its check fails: /dev/shm has 1 MiB free" in step.stderr


@pytest.mark.standin
@pytest.mark.slow
def test_leftovers_are_killed_and_a_spare_needs_as_many_gpus(cluster):
    cluster.restart(nodes=5)
    fake_gpus(cluster, n4="missing")
    # Slurm's proctrack/linuxproc loses sight of an orphan, and our agent of one that does not name it.
    leaves = cluster.write(
        "leaves",
        "#!/bin/sh\n[ $NCCL_DIAG_ATTEMPT = 2 ] ||"
        ' (env -u NCCL_DIAG_AGENT setsid sleep 777 >/dev/null 2>&1 &)\nexec "$@"\n',
    )
    step = supervise(cluster, f"{leaves} resuming.py 10", nodes=5, options="--spares 2")
    step.wait_for("holds")
    cluster.as_root("scontrol update NodeName=n3 State=DOWN Reason=test")
    expect_recovery(step)
    assert history(cluster) == [("n[1-3]", "node-lost", "n3", "n4"), ("n[1-2,5]", "healthy")]
    assert "the spare n4: it has 1 of 2 GPUs" in step.stderr
    left = [one.environ()["SLURMD_NODENAME"] for one in cluster.processes("sleep") if "777" in one.cmdline()]
    assert set(left) <= {"n3"}


@pytest.mark.standin
@pytest.mark.slow
def test_a_node_whose_gpu_stays_full_is_swapped(cluster):
    fake_gpus(cluster, n1="full")
    step = supervise(cluster, "resuming.py 10")
    step.wait_for("holds")
    rank_process(cluster, 1).kill()
    expect_recovery(step)
    assert history(cluster) == [("n[1-3]", "rank-died", "n1"), ("n[2-4]", "healthy")]
    assert "n1: GPU 1 has 60 GiB still in use" in step.stderr


def test_a_restart_leaves_the_jobs_other_supervised_step_alone(cluster):
    script = cluster.write(
        "job",
        "#!/bin/sh\nnccl-diag supervise -- srun --overlap sh -c 'until [ -e over ]; do sleep 0.2; done' &\n"
        "nccl-diag supervise --restarts 1 -- srun --overlap -K train --fault kill\ntouch over\nwait $!\n",
    )
    assert "starting attempt 2" in cluster.run(f"salloc -Q -N4 {script}", env=QUICK).stderr


@pytest.mark.standin
def test_a_later_supervisor_does_without_the_dropped_node(cluster):
    wrapper = on_node(cluster, "n3", "STANDIN_FAULT=ecc STANDIN_FAULT_OP=10")
    start = "nccl-diag supervise --spares 1 -- srun"
    script = cluster.write(
        "job", f"#!/bin/sh\n{start} {wrapper} resuming.py\n{start} printenv SLURM_JOB_NODELIST\n"
    )
    assert cluster.run(f"salloc -Q -N4 {script}", env=QUICK).stdout.endswith("n[1-2,4]\n")


@pytest.mark.slow
def test_no_node_is_blamed_while_the_controller_is_away(cluster):
    cluster.restart(slurm_conf="MessageTimeout=2\n")
    step = supervise(cluster, "resuming.py 10")
    step.wait_for("holds")
    (controller,) = cluster.processes("slurmctld")[:1]
    controller.suspend()
    try:
        rank_process(cluster, 1).kill()
        time.sleep(60)
    finally:
        controller.resume()
    expect_recovery(step)
    assert history(cluster) == [("n[1-3]", "rank-died"), ("n[1-3]", "healthy")]


@pytest.mark.slow
def test_a_batch_node_that_is_cut_off_blames_itself(cluster):
    cluster.restart(slurm_conf="MessageTimeout=2\n")
    script = cluster.write("job", "#!/bin/sh\nnccl-diag supervise --spares 1 -- srun resuming.py 10\n")
    cluster.run(f"sbatch -N4 --ntasks-per-node=1 --no-kill -o out {script}", env=QUICK)
    output = cluster.folder / "out"
    wait_until(lambda: output.exists() and "holds" in output.read_text(), "the job to run")
    drop_traffic(cluster, "n1", "{ 10.77.0.2, 10.77.0.3, 10.77.0.4 }")
    wait_until(lambda: "Account:" in output.read_text(), "the account", 120)
    assert [attempt[2:] for attempt in history(cluster)] == [("n1",)]


@pytest.mark.slow
@pytest.mark.standin
def test_a_warning_between_attempts_reaches_the_next(cluster):
    late = cluster.write(
        "late",
        '#!/bin/bash\n[ $NCCL_DIAG_ATTEMPT -gt 2 ] || exec "$@"\n'
        "trap 'echo warned; exit' USR1\nwhile sleep 0.2; do :; done\n",
    )
    step = supervise(
        cluster, f"{late} resuming.py", env=QUICK | {"STANDIN_FAULT": "hang", "STANDIN_FAULT_OP": "11"}
    )
    step.wait_for("sweeping")
    min(cluster.processes("nccl-diag"), key=lambda one: one.pid).send_signal(signal.SIGUSR1)
    assert (step.wait(90).status, step.stdout.count("warned")) == (0, 3)


def test_no_node_is_blamed_when_slurm_refuses_every_step(cluster):
    cluster.restart(slurm_conf="MaxStepCount=1\n")
    script = cluster.write("job", "#!/bin/sh\nnccl-diag supervise -- srun -K train --fault kill\n")
    cluster.run(f"sbatch --wait -N4 -o out {script}", env=QUICK, status=None)
    assert history(cluster) == [("n[1-4]", "rank-died")]


def test_a_mismatch_stops_it_at_once(cluster):
    step = supervise(cluster, "train --fault wrong-op").wait()
    assert step.status == 143
    assert history(cluster) == [("n[1-3]", "collective-mismatch")]
    assert "failed by a fault that would recur on any node; 1 attempt" in step.stderr


@pytest.mark.slow
def test_it_stops_after_two_attempts_that_did_not_advance(cluster):
    step = supervise(cluster, "train --fault skip-init", options="--restarts 9").wait(120)
    assert step.status != 0
    assert history(cluster) == [("n[1-4]", "rank-missing")] * 2
    assert "sweeping n[1-4]" in step.stderr
    assert account_of(cluster)["ending"] == "no-advance"


def test_it_stops_when_its_restarts_are_used_up(cluster):
    step = supervise(cluster, "--kill-on-bad-exit train --fault kill", options="--restarts 1").wait()
    assert step.status != 0
    assert history(cluster) == [("n[1-4]", "rank-died")] * 2
    assert account_of(cluster)["ending"] == "no-restart-left"


@pytest.mark.slow
def test_a_sweep_tells_which_end_of_a_link_to_drop(cluster):
    cluster.restart(nodes=3)
    step = supervise(cluster, "resuming.py 10", nodes=3)
    step.wait_for("holds")
    drop_traffic(cluster, "n2", "10.77.0.1")
    assert step.wait(150).status == 0
    assert expected_result(2) in step.stdout
    assert [attempt[2:] for attempt in history(cluster) if attempt[2:]] == [("n2",)]
    assert "sweeping n[1-3]" in step.stderr


def test_without_a_spare_the_job_is_requeued(cluster):
    cluster.restart(nodes=5, slurm_conf="AuthInfo=cred_expire=5\n")
    cluster.block_peers("n3", "in")
    script = cluster.write("job", "#!/bin/sh\nnccl-diag supervise -- srun resuming.py\n")
    cluster.run(f"sbatch -N4 --nccl-diag=on,notice=3,timeout=4,requeue=1 -o out --open-mode=append {script}")
    output = cluster.folder / "out"
    wait_until(lambda: output.exists() and expected_result(4) in output.read_text(), "the result", 90)
    assert "on n[1-2,4-5]" in output.read_text()
    assert account_of(cluster)["ending"] == "requeued"


@pytest.mark.parametrize("how", ["scancel {job}", "scancel {job}.0", "scancel -s TERM {job}", "SIGTERM"])
def test_a_cancellation_starts_nothing_new(cluster, how):
    step = supervise(cluster, "train --fault skip-op", env={"NCCL_DIAG": "on,notice=1"})
    step.wait_for(r"\[rank-behind\]")
    if how == "SIGTERM":
        next(one for one in cluster.processes("nccl-diag") if "supervise" in one.cmdline()).terminate()
    else:
        cluster.run(how.format(job=cluster.run("squeue -ho %i").stdout.strip()))
    assert step.wait().status != 0
    assert "attempt" not in step.stderr


def test_a_signal_reaches_each_task_once(cluster):
    trap = cluster.write(
        "trap",
        "#!/bin/bash\ntrap 'echo got; n=3' USR1\necho ready\nfor ((n=300; n--; )); do sleep 0.2; done\n",
    )
    step = supervise(cluster, f"{trap}", nodes=2)
    step.wait_for("ready")
    oldest = min((one for one in cluster.processes("nccl-diag")), key=lambda one: one.pid)
    oldest.send_signal(signal.SIGUSR1)
    assert (step.wait().status, step.stdout) == (0, "ready\ngot\n")


def test_bad_usage_is_refused_before_anything_starts(cluster):
    cases = {
        "--spares 2 -- srun true": "leaves none of the job's 2 nodes",
        "-- srun -lwn1 true": "leave out srun's -w",
        "-- srun --nodel n1 true": "leave out srun's --nodelist",
        "--spares 1 -- srun -N2 true": "runs on 1 of the job's 2 nodes",
        "--spares 1 -- srun torchrun --nnodes=2 train.py": "counts the spares too",
        "--spares 1 -- srun sh -c 'torchrun --nnodes 2 train.py'": "counts the spares too",
        "-- srun --nccl-diag=off true": "the mode cannot be off",
        "-- srun --nccl-diag=on,grace=soon true": "grace",
        "-- srun -n1 true : -n1 true": "heterogeneous",
        "-- srun --label": "needs a program",
        "-- mpirun true": "runs one srun",
    }
    lines = "".join(f"nccl-diag supervise {words} 2>&1; echo $?\n" for words in cases)
    script = cluster.write("job", f"#!/bin/sh\n{lines}srun -N1 printenv SLURM_STEP_ID\n")
    *output, first_step = cluster.run(f"salloc -Q -N2 {script}").stdout.splitlines()
    for message, line, status in zip(cases.values(), output[::2], output[1::2], strict=True):
        assert (message in line, status) == (True, "2"), line
    assert first_step == "0"
    assert "needs the nodes of a job" in cluster.run("nccl-diag supervise -- srun true", status=2).stderr


@pytest.mark.slow
def test_pytorch_reaches_the_same_result(cluster):
    cluster.restart()
    program = f"{python_named(cluster, 'torch')} {cluster.stage}/workloads/resuming_torch.py"
    undisturbed = cluster.run(f"srun -N3 --nccl-diag=on,ranks=torch {program}", timeout=120).stdout
    (cluster.folder / "checkpoint.pt").unlink()
    step = supervise(cluster, f"{program} --hold 10", env={"NCCL_DIAG": "on,ranks=torch"})
    step.wait_for("holds", timeout=120)
    cut_off(cluster, "n2")
    assert step.wait(120).status == 0
    assert "resumes after step 8" in step.stdout
    assert re.findall(r"result \S+", step.stdout) == re.findall(r"result \S+", undisturbed) != []
    assert history(cluster) == [("n[1-3]", "node-lost", "n2"), ("n[1,3-4]", "healthy")]
