"""Our processes are killed, frozen or cut off. A healthy job is unharmed, and a hung one still reported."""

import contextlib
import re
import signal
import time

import psutil
import pytest

from harness import wait_until
from harness.two_jobs import NEEDS_ROOT, RANK_1, RANKS, Job, TwoJobs, expect_clean

pytestmark = pytest.mark.standin


@pytest.mark.slow
def test_a_rank_whose_agent_was_killed_is_not_blamed(cluster):
    jobs = TwoJobs(cluster)
    jobs.wait_until_watched()
    for job in jobs.both:
        job.oldest("nccl-diag-agent", task=1).kill()
    jobs.go()
    jobs.healthy.step.wait_for("task 1 on n2 is not watched")
    (cluster.folder / "finish").touch()
    # With a rank unwatched, the collector waits for twelve times the notice before it reports.
    jobs.hung.step.wait_for(r"\[collective-stall\]$", timeout=120)
    assert jobs.hung.report()["culprits"] == []
    jobs.finish()


@pytest.mark.parametrize("program", ["agent", "collector"])
@pytest.mark.slow
def test_a_frozen_process_of_ours_wakes_itself(cluster, program):
    jobs = TwoJobs(cluster)
    for job in jobs.both:
        job.oldest(f"nccl-diag-{program}", task=1 if program == "agent" else None).suspend()
    jobs.go()
    jobs.expect_verdict()
    jobs.finish()


def test_a_frozen_agent_neither_holds_a_pipeline_open_nor_loses_the_users_log(cluster):
    script = "phases.py say=ready rest_until=go init reduce | cat; echo done"
    launches = ["srun --mpi=none --nccl-diag=on", "nccl-diag run --"]
    steps = [
        cluster.start([*launch.split(), "sh", "-c", script], env={"NCCL_DEBUG": "INFO", "ID_FILE": launch})
        for launch in launches
    ]
    for step in steps:
        step.wait_for("ready")
    for agent in cluster.processes("nccl-diag-agent"):
        with contextlib.suppress(psutil.NoSuchProcess):
            agent.suspend()
    (cluster.folder / "go").touch()
    for step in steps:
        assert step.wait().status == 0
        assert "Init COMPLETE" in step.stdout and step.stdout.endswith("done\n")
    expect_clean(cluster)


def test_an_agent_that_is_stopped_again_and_again_hides_no_stall(cluster):
    job = Job(cluster, "hung", "init reduce say=ready 1:block reduce", "notice=6")
    job.step.wait_for("ready", count=3)
    agent = job.oldest("nccl-diag-agent", task=0)
    for _ in range(8):
        agent.suspend()
        time.sleep(2.2)
        agent.resume()
        time.sleep(2)
        if job.verdicts():
            break
    assert job.verdicts() == ["rank-behind"]


def test_an_agent_stays_asleep_while_its_job_is_suspended(cluster):
    jobs = TwoJobs(cluster)
    jobs.go()
    jobs.wait_until_watched()
    number = jobs.healthy.number()
    cluster.as_root(f"scontrol suspend {number}; sleep 14; scontrol resume {number}")
    jobs.finish()


def test_without_its_collector_a_hung_job_leaves_the_tasks_own_evidence(cluster):
    jobs = TwoJobs(cluster)
    for job in jobs.both:
        job.oldest("nccl-diag-collector").kill()
    jobs.go()
    wait_until(lambda: jobs.hung.saved("task-*.json") == RANKS, "every task's evidence")
    wait_until(lambda: jobs.hung.report()["culprits"] == RANK_1, "the culprit")
    jobs.finish()
    assert "the collector was killed" in jobs.hung.step.stderr
    assert jobs.hung.report()["culprits"] == RANK_1
    assert jobs.healthy.report()["cause"] == "healthy"


def test_a_frozen_srun_delays_nothing_but_output(cluster):
    jobs = TwoJobs(cluster)
    for job in jobs.both:
        job.step.signal(signal.SIGSTOP)
    jobs.go()
    jobs.expect_verdict()
    for job in jobs.both:
        job.step.signal(signal.SIGCONT)
    jobs.finish()


def test_a_killed_srun_leaves_the_report_and_no_frozen_collector(cluster):
    job = Job(cluster, "hung", "init reduce 1:block reduce", "notice=2")
    job.step.wait_for("Report: ")
    job.oldest("nccl-diag-collector").suspend()
    job.step.signal(signal.SIGKILL)
    expect_clean(cluster)
    assert job.report()["culprits"] == RANK_1


def tracer_of(process):
    """The process that traces any of this one's threads."""
    for thread in process.threads():
        with contextlib.suppress(OSError, psutil.Error), open(f"/proc/{thread.id}/status") as status:
            if tid := int(status.read().partition("TracerPid:")[2].split()[0]):
                with open(f"/proc/{tid}/status") as tracer:
                    return psutil.Process(int(tracer.read().partition("Tgid:")[2].split()[0]))
    return None


def freeze_in_mid_capture(job, rank):
    """Returns the agent's child, frozen while it traces the rank, or None if the capture was too quick."""
    status = job.cluster.start(f"nccl-diag status --stacks {job.number()}")
    while status.running:
        with contextlib.suppress(psutil.NoSuchProcess):
            if child := tracer_of(rank):
                child.suspend()
                wait_until(lambda: child.status() != psutil.STATUS_RUNNING, "the child to stop")
                if tracer_of(rank):
                    return child
                child.resume()
    return None


@NEEDS_ROOT
@pytest.mark.spin  # Only a running thread is stopped for its stack.
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=lambda number: number.name)
def test_a_rank_goes_on_whatever_happens_to_the_agent_in_mid_capture(cluster, number):
    phases = "init say=ready 1:work_until=finish reduce say=done"
    job = Job(cluster, "healthy", phases, "notice=60")
    job.step.wait_for("^ready$", count=RANKS)
    rank, agent = job.oldest("python3", task=0), job.oldest("nccl-diag-agent", task=0)
    wait_until(lambda: freeze_in_mid_capture(job, rank), "a capture to be caught", timeout=180)
    agent.send_signal(number)
    (cluster.folder / "finish").touch()
    job.expect_success()
    expect_clean(cluster)


def cut_off(cluster, ports):
    """Drops what n2 sends to these ports of the login host, and returns the undo."""
    rule = f"ip daddr 10.77.0.254 tcp dport {{ {', '.join(map(str, ports))} }} drop"
    cluster.as_root(
        f"nft 'table ip cut {{ chain c {{ type filter hook output priority 0; {rule}; }}; }}'", "n2"
    )
    return lambda: cluster.as_root("nft delete table ip cut", "n2")


def test_a_node_that_cannot_reach_the_collector_for_a_while_is_not_lost(cluster):
    jobs = TwoJobs(cluster)
    jobs.wait_until_watched()
    heal = cut_off(cluster, [job.port() for job in jobs.both])
    jobs.go()
    with pytest.raises(TimeoutError):
        jobs.healthy.step.wait(timeout=12)
    heal()
    jobs.expect_verdict()
    jobs.finish()


@pytest.mark.slow
def test_a_node_that_ignores_the_collectors_host_but_answers_its_peers_is_not_lost(cluster):
    phases = "init reduce say=ready rest_until=go 1:work_until=finish reduce say=done"
    job = Job(cluster, "healthy", phases, "notice=5,timeout=6")
    job.step.wait_for("^ready$", count=RANKS)
    wait_until(lambda: job.reporting_tasks() == RANKS, "all tasks to report")
    rule = "ip saddr 10.77.0.254 tcp dport != 6818 tcp flags & (syn | ack) == syn drop"
    cluster.as_root(
        f"nft 'table ip deny {{ chain c {{ type filter hook input priority 0; {rule}; }}; }}'", "n2"
    )
    cut_off(cluster, [job.port()])
    (cluster.folder / "go").touch()
    with pytest.raises(TimeoutError):
        job.step.wait(timeout=15)
    (cluster.folder / "finish").touch()
    job.expect_success()


def test_nobody_is_said_to_have_failed_first_while_a_rank_was_unwatched(cluster):
    phases = "init reduce say=ready rest_until=go 1:fail 2:timeout=1 0:timeout=2 block"
    job = Job(cluster, "failing", phases, "notice=10")
    wait_until(
        lambda: job.step.stdout.count("ready") == RANKS and job.reporting_tasks() == RANKS, "all tasks"
    )
    job.oldest("nccl-diag-agent", task=1).kill()
    job.step.wait_for("task 1 on n2 is not watched")
    (cluster.folder / "go").touch()
    assert job.step.wait().status == 1
    assert job.report()["culprits"] == []


def test_what_killed_agents_leave_is_removed(cluster):
    script = "p=${TORCH_NCCL_DEBUG_INFO_PIPE_FILE}0.pipe; mkfifo $p; echo $p; sleep 99"
    step = cluster.start(["srun", "--nccl-diag=on", "sh", "-c", script])
    files = step.wait_for("pipe").text.split()
    cluster.run(["ls", "-d", *files], node="n1")
    cluster.run(["sh", "-c", "scancel --signal=KILL $(squeue -ho %i).0"])
    wait_until(
        lambda: cluster.run(["ls", "-d", *files], node="n1", status=None).stdout == "", "their removal"
    )


def test_a_collector_that_is_unreachable_at_first_is_found_later(cluster):
    # Both bind the port that `run` derives from the master's.
    heal = cut_off(cluster, [61001, 61002])
    hosts = {}
    for port, phases in {9001: "init reduce say=done", 9002: "init reduce say=done 1:block reduce"}.items():
        run = (
            f"nccl-diag run --nccl-diag=on,notice=2 --nnodes 2 --master-addr 10.77.0.254 --master-port {port}"
        )
        env = {"ID_FILE": str(port), "NCCL_DIAG_SECRET": "shared"}
        hosts[port] = [
            cluster.start(f"{run} --node-rank {rank} -- phases.py {phases}", env=env, node=node)
            for rank, node in enumerate([None, "n2"])
        ]
    assert [(host.wait().status, host.stdout) for host in hosts[9001]] == [(0, "done\n")] * 2
    hosts[9002][1].wait_for("done")
    heal()
    hosts[9002][0].wait_for(r"rank 1 on gpu02 .*\[rank-behind\]$")


@pytest.mark.slow
def test_tasks_for_which_the_collector_has_no_room_are_not_blamed(cluster):
    # This leaves the collector 12 connections.
    srun = "prlimit --nofile=48 srun --propagate=NONE -w n1 -n 13 --mpi=none {option} {program}"
    phases = "0:offer_id say=ready rest_until=go-$RANK init say=done"
    job = Job(cluster, "healthy", phases, "notice=1,timeout=1", srun)
    job.step.wait_for("^ready$", count=13)
    job.step.wait_for("too few file descriptors.* to 109 or more")
    accepted = cluster.run(["ss", "-Htnp", f"sport = {job.port()}"]).stdout.splitlines()
    (waiting,) = [line.split()[4].rpartition(":")[2] for line in accepted if "nccl-diag" not in line]
    caller = cluster.run(["ss", "-Htnp", f"sport = {waiting}"], node="n1").stdout
    unconnected = cluster.run(["ps", "-o", "args=", "-p", re.findall(r"pid=(\d+)", caller)[0]]).stdout
    for task in range(13):
        if f"--task {task} " not in unconnected:
            (cluster.folder / f"go-{task}").touch()
    # Blaming the task that is not connected would give rank-missing before any init-stall.
    job.step.wait_for("Report: ")
    assert (job.verdicts(), job.report()["culprits"]) == (["init-stall"], [])
    for task in range(13):
        (cluster.folder / f"go-{task}").touch()
    assert (job.step.wait().status, job.step.stdout.count("done")) == (0, 13)
    assert job.step.stderr.count("not watched") == 1
