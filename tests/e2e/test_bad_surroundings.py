"""Disks, clocks and installations fail. A healthy job is unharmed, and a hung one still reported."""

import os
import shlex

import pytest

from harness import wait_until
from harness.two_jobs import NEEDS_ROOT, RANK_1, RANKS, Job, TwoJobs, expect_clean

pytestmark = [pytest.mark.standin, NEEDS_ROOT]
HEALTHY = "init reduce say=ready reduce reduce say=done"
HUNG = "init reduce 1:block reduce"
AGENT = "libexec/nccl-diag/nccl-diag-agent"


def hanging_folder(cluster):
    """/run/hung, until the command's input is closed."""
    if not os.access("/dev/fuse", os.W_OK):
        pytest.skip("needs /dev/fuse for a file system that hangs")
    cluster.as_root("mkdir /run/hung")
    server = cluster.start("hanging_folder.py /run/hung", user=None)
    server.wait_for("mounted")
    return server


def expect_all_done(step):
    assert (step.wait().status, sorted(step.stdout.split())) == (0, ["done"] * RANKS + ["ready"] * RANKS)


def test_a_report_folder_that_is_full_or_read_only(cluster):
    cluster.as_root(
        "mkdir /run/full /run/fixed; mount -t tmpfs -o size=4k none /run/full;"
        "head -c 4096 /dev/zero >/run/full/filling; mount -t tmpfs -o ro none /run/fixed"
    )
    reasons = {"full": "No space left", "fixed": "Read-only"}
    jobs = {
        (folder, phases): Job(
            cluster, f"{folder}{len(phases)}", phases, f"notice=2,timeout=3,dir=/run/{folder}"
        )
        for folder in reasons
        for phases in (HEALTHY, HUNG)
    }
    for folder, reason in reasons.items():
        expect_all_done(jobs[folder, HEALTHY].step)
        hung = jobs[folder, HUNG]
        assert (hung.step.wait().status != 0, hung.verdicts()) == (True, ["rank-behind"])
        assert "Report:" not in hung.step.stderr
        assert hung.step.wait_for(f"the report was not saved: .*{reason}")
    assert cluster.run("find /run/full -type f", user=None).stdout == "/run/full/filling\n"
    expect_clean(cluster)


def test_a_report_folder_that_hangs(cluster):
    server = hanging_folder(cluster)
    healthy = Job(cluster, "healthy", HEALTHY, "dir=/run/hung/reports")
    hung = Job(cluster, "hung", HUNG, "notice=2,timeout=3,dir=/run/hung/reports")
    # srun's output must end, although the collectors go on trying to save for longer than this test waits.
    expect_all_done(healthy.step)
    assert (hung.step.wait().status != 0, hung.verdicts()) == (True, ["rank-behind"])
    for job in (healthy, hung):
        assert "/run/hung/reports is slow or hangs" in job.step.stderr
    server.send("", close=True)
    expect_clean(cluster)


@pytest.mark.slow
def test_a_rank_that_cannot_be_stopped(cluster):
    server = hanging_folder(cluster)
    phases = "init reduce say=ready 1:look_at=/run/hung/data reduce say=done"
    late, hung = Job(cluster, "late", phases, "notice=2"), Job(cluster, "hung", phases, "notice=2,timeout=5")
    assert hung.step.wait().status != 0
    assert (hung.report()["cause"], hung.report()["culprits"]) == ("rank-frozen", RANK_1)
    late.step.wait_for("held in the kernel")
    server.send("", close=True)
    expect_all_done(late.step)
    expect_clean(cluster)


@pytest.mark.parametrize("lack", ["size=4k", "nr_inodes=8"])
@pytest.mark.slow
def test_full_tmp_and_dev_shm(cluster, lack):
    """NCCL itself needs room in /dev/shm to make a communicator, so that fills up only afterwards."""
    top = cluster.stage.parent
    cluster.as_root(
        f"mkdir /run/tmp; mount -t tmpfs -o {lack} none /run/tmp;"
        f"mount -t tmpfs -o {lack},size=64m none /dev/shm;"
        f"mkdir /run/tmp/{top.name}; mount --rbind {top} /run/tmp/{top.name}; mount --rbind /run/tmp /tmp;"
        "for folder in /tmp /dev/shm; do for n in $(seq 9); do echo x >$folder/filling$n || true; done; done"
    )
    jobs = TwoJobs(cluster)
    cluster.as_root("cat /dev/zero >/dev/shm/filling1 || true")
    variables = jobs.healthy.oldest("python3", task=0).environ()
    # PyTorch ends a job whose pipe it cannot make.
    assert ("TORCH_NCCL_DEBUG_INFO_PIPE_FILE" in variables) == lack.startswith("size")
    jobs.go()
    jobs.expect_verdict()
    own_log = cluster.run("srun --mpi=none --nccl-diag=on phases.py init", env={"NCCL_DEBUG": "INFO"})
    assert "Init COMPLETE" in own_log.stdout
    jobs.finish()


@pytest.mark.parametrize("offset", [0, 64], ids=["all", "past-the-header"])
def test_a_corrupt_ledger(cluster, offset):
    jobs = TwoJobs(cluster, first=f"2:scribble={offset}")
    # If rank 2 was last seen inside a call, the collector rightly blames nobody for the next one.
    wait_until(lambda: jobs.hung.reporting_tasks("after 1 collective") == RANKS, "all ranks to be seen idle")
    jobs.go()
    for job in jobs.both:
        job.step.wait_for("task 2 goes on unwatched: the program has overwritten")
    jobs.expect_verdict()
    jobs.finish()


@pytest.mark.slow
def test_a_flood_of_log_lines(cluster):
    job = Job(cluster, "hung", "init reduce warn=100000 say=ready 1:block reduce", "notice=3")
    job.step.wait_for("ready", count=RANKS)
    job.step.wait_for(r"rank 1 on n2 .*\[rank-behind\]$")
    assert job.oldest("nccl-diag-agent", task=0).memory_info().rss < 50e6
    job.cancel()
    assert sum(file.stat().st_size for file in cluster.folder.glob("hung/*/*")) < 1e6


@pytest.mark.slow
def test_clocks_that_differ_and_jump(cluster):
    if cluster.run("unshare --time true", user=None, status=None).status != 0:
        pytest.skip("needs time namespaces")
    hosts = {}
    for port, phases in {9001: "init reduce 1:work=6 reduce", 9002: HUNG}.items():
        run = f"nccl-diag run --nccl-diag=on,notice=3,timeout=5,dir={port} --nnodes 3 --master-addr 10.77.0.1"
        env = {
            "ID_FILE": f"{port}.id",
            "NCCL_DIAG_SECRET": "shared",
            "LD_PRELOAD": f"{cluster.stage}/workloads/libjumping_clock.so",
        }
        hosts[port] = [
            cluster.start(
                f"unshare --time --fork --monotonic={ahead} --boottime={2 * ahead}"
                f" {run} --master-port {port} --node-rank {rank} -- phases.py {phases}",
                env=env,
                user=None,
                node=f"n{rank + 1}",
            )
            for rank, ahead in enumerate([500_000, 0, 30_000_000])
        ]
    assert all(host.wait().status == 0 and "nccl-diag" not in host.stderr for host in hosts[9001])
    assert all(host.wait().status != 0 for host in hosts[9002])
    hosts[9002][0].wait_for(r"rank 1 on gpu02 .*\[rank-behind\]$")
    hosts[9002][0].wait_for(r"ending step .* after \d\d? s without progress")


def hide(file):
    """Shell commands that leave its folder without it."""
    copy = f"/run/without-{file.name}"
    return f"cp -a {file.parent} {copy}; rm {copy}/{file.name}; mount --bind {copy} {file.parent}"


@pytest.mark.parametrize(
    ("file", "words"),
    [
        (AGENT, "n3 is not watched: cannot run"),
        ("lib/nccl-diag/libnccl-diag-probe.so", "the collectives of rank 2 are not watched"),
        ("lib/nccl-diag/spank_nccl_diag.so", "task 2 on n3 is not watched"),
    ],
    ids=["agent", "probe", "plugin"],
)
@pytest.mark.slow
def test_a_file_of_ours_is_missing_on_one_node(cluster, file, words):
    cluster.remount("n3", hide(cluster.stage / file))
    ranks = shlex.quote("RANK=$SLURM_PROCID WORLD_SIZE=3 exec {program}")
    jobs = TwoJobs(cluster, launch=f"srun -w n[1-3] --mpi=none {{option}} sh -c {ranks}")
    jobs.go()
    jobs.healthy.step.wait_for(words)
    jobs.expect_verdict()
    jobs.finish()


def test_an_agent_of_another_version(cluster):
    other = cluster.folder / "other-agent"
    other.write_bytes((cluster.stage / AGENT).read_bytes().replace(b"key for ", b"key f0r "))
    other.chmod(0o755)
    cluster.remount("n2", f"mount --bind {other} {cluster.stage / AGENT}")
    # Rank 1 is the one that init waits for, but its agent cannot report, so it must not be named.
    job = Job(cluster, "late", "say=ready 1:work_until=go init reduce say=done", "notice=1,timeout=1")
    job.step.wait_for("Report: ")
    assert (job.verdicts(), job.report()["culprits"]) == (["init-stall"], [])
    (cluster.folder / "go").touch()
    expect_all_done(job.step)
    assert job.saved("task-1.json") == 1
    expect_clean(cluster)


def test_an_srun_of_another_version(cluster):
    plain = cluster.write(
        "slurm.conf", (cluster.dir / "slurm.conf").read_text() + "PlugStackConfig=/dev/null\n"
    )
    later = "SLURM_NCCL_DIAG_SETTINGS=on,ranks=torch,new_key=1"
    step = cluster.run(f"env SLURM_CONF={plain} {later} srun -w n2 printenv WORLD_SIZE")
    assert step.stdout == "1\n"
    assert "n2 is not watched: it has another version" in step.stderr
    expect_clean(cluster)
