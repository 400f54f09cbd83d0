"""`nccl-diag run`: the same watching without the plugin, which no srun here is asked for."""

import json
import os
import re
import signal

import pytest

from harness import mpi_environment
from harness.images import installed
from harness.verdicts import RANK_2

RUN = "nccl-diag run --nccl-diag=on,notice=3"
ENDING = "nccl-diag run --nccl-diag=on,notice=2,timeout=4,grace=4"

# Counts its signals for a second after each, so that one delivered twice shows.
COUNTER = """#!/usr/bin/env python3
import signal, sys
awaited = {signal.SIGUSR1, signal.SIGTERM, signal.SIGINT}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while True:
    number, times = signal.sigwait(awaited), 1
    while signal.sigtimedwait(awaited, 1):
        times += 1
    print(signal.Signals(number).name, times, flush=True)
    if number != signal.SIGUSR1:
        sys.exit(7)
"""


# `train` reads its place under nccl-diag's names, and torchrun has taken the port.
TORCHRUN_WORKER = """#!/bin/sh
export NCCL_DIAG_RANK=$RANK NCCL_DIAG_WORLD_SIZE=$WORLD_SIZE NCCL_DIAG_MASTER_PORT=29601
exec as_own_host train "$@"
"""


def on_hosts(cluster, command, order=(0, 1), run=RUN, **options):
    """Two processes on each of two hosts. Returns the commands by node rank."""
    layout = "--nnodes 2 --nproc-per-node 2 --master-addr 10.77.0.1"
    started = {
        rank: cluster.start(f"{run} {layout} --node-rank {rank} -- {command}", node=f"n{rank + 1}", **options)
        for rank in order
    }
    return started[0], started[1]


def ranks_blamed(step, cause):
    step.wait_for(rf"^nccl-diag: step .*\[{cause}\]$")
    return [culprit["rank"] for culprit in step.verdict(cause)["culprits"]]


def test_a_healthy_job_under_srun_is_as_without_us(cluster):
    plain = cluster.run("srun -N4 train")
    step = cluster.run(f"srun -N4 {RUN} -- train")
    assert sorted(step.stdout.splitlines()) == sorted(plain.stdout.splitlines())
    assert step.stderr == plain.stderr
    assert step.report("healthy")["sources"] == ["wrappers", "logs"]
    assert not step.saved("task-*.json")
    cluster.expect_no_leftovers()


def test_a_hung_step_under_srun_is_named_and_ended(cluster):
    step = cluster.start(f"srun -N4 {ENDING} -- train --fault skip-init")
    assert step.verdict("rank-missing")["culprits"] == RANK_2
    assert step.wait().status != 0
    assert re.search(r"ending step \d+\.0 after", step.stderr)
    cluster.expect_no_leftovers()


def test_the_collector_outlives_the_rank_beside_it(cluster):
    step = cluster.start(f"srun -N4 {ENDING} -- train --fault kill --fault-rank 0")
    assert ranks_blamed(step, "rank-died") == [0]
    assert step.wait().status != 0
    cluster.expect_no_leftovers()


def test_ranks_that_finish_at_different_times_are_healthy(cluster):
    step = cluster.run(f"srun -N4 {RUN} -- sh -c 'train && sleep $SLURM_PROCID'")
    assert "nccl-diag" not in step.stderr
    assert step.report("healthy")["findings"] == []


def test_it_leaves_the_watching_to_the_plugin(cluster):
    step = cluster.start(f"srun -N4 --nccl-diag=on,notice=3 {RUN} -- train --fault skip-init")
    assert ranks_blamed(step, "rank-missing") == [2]
    assert len(cluster.processes("nccl-diag-agent")) == 4


@pytest.mark.parametrize("fault", ["", "--fault skip-op"])
def test_under_mpirun(cluster, fault):
    job = f"salloc -N4 mpirun -n 4 --map-by node --bind-to none {RUN} -- train {fault}"
    step = cluster.start(job, env=mpi_environment() | {"SLURM_MPI_TYPE": "none"}, node="n1")
    if fault:
        assert step.verdict("rank-behind")["culprits"] == RANK_2
    else:
        assert step.wait().status == 0 and "nccl-diag" not in step.stderr
        assert step.report("healthy")


@pytest.mark.parametrize("fault", ["", "--fault skip-op"])
def test_under_mpichs_mpirun(cluster, fault):
    mpirun = installed(cluster, "mpiexec.hydra")
    job = f"salloc -N4 {mpirun} -n 4 -ppn 1 -iface eth0 {RUN} -- train {fault}"
    step = cluster.start(job, env={"SLURM_MPI_TYPE": "none"}, node="n1")
    if fault:
        assert step.verdict("rank-behind")["culprits"] == RANK_2
    else:
        assert step.wait().status == 0 and "nccl-diag" not in step.stderr
        assert step.report("healthy")


@pytest.mark.parametrize("fault", ["", "--fault skip-init", "--fault skip-op"])
def test_around_torchrun_on_two_hosts(cluster, fault):
    """Only torchrun is told the layout."""
    torchrun = installed(cluster, "torchrun")
    cluster.write("worker", TORCHRUN_WORKER)
    layout = "--nnodes 2 --nproc-per-node 2 --master-addr gpu01 --master-port 29600 --no-python"
    second, first = (
        cluster.start(
            f"{RUN} -- {torchrun} --node-rank {rank} {layout} ./worker {fault}", node=f"n{rank + 1}"
        )
        for rank in (1, 0)
    )
    if fault:
        verdict = first.verdict("rank-missing" if "init" in fault else "rank-behind", timeout=180)
        assert verdict["culprits"] == [{"rank": 2, "host": "gpu02"}]
    else:
        assert (first.wait(180).status, second.wait().status) == (0, 0)
        assert "nccl-diag" not in first.stderr + second.stderr and first.report("healthy")


def test_alone_with_several_processes(cluster):
    step = cluster.start(f"{ENDING} --nproc-per-node 4 -- as_own_host train --fault wrong-op", node="n1")
    assert ranks_blamed(step, "collective-mismatch") == [2]
    assert step.wait().status != 0
    assert "could not" not in step.stderr
    assert re.fullmatch(r"\d{8}-\d{6}-\w{4}", step.saved("report.json")[0].parent.name)
    cluster.expect_no_leftovers()


@pytest.mark.torch
@pytest.mark.parametrize(
    "launch",
    ["-- torchrun --nproc-per-node=4 --no-python", "--nproc-per-node 4 --"],
    ids=["torchrun", "alone"],
)
def test_a_pytorch_script_on_one_machine(cluster, launch):
    job = f"nccl-diag run --nccl-diag=on,notice=5,timeout=6 {launch} as_own_host train.py --fault skip-init"
    step = cluster.start(job, node="n1")
    assert ranks_blamed(step, "rank-missing") == [2]
    assert re.fullmatch(r"train\.py:\d+", step.verdict()["place"])
    assert step.wait().status != 0
    cluster.expect_no_leftovers()


def test_around_a_launcher(cluster):
    step = cluster.start(f"{RUN} -- relaunch.py 'as_own_host train --fault skip-init'", node="n1")
    assert ranks_blamed(step, "rank-missing") == [2]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_on_bare_hosts_in_any_order(cluster, order):
    first, _ = on_hosts(cluster, "as_own_host train --fault skip-op", order)
    assert first.verdict("rank-behind")["culprits"] == [{"rank": 2, "host": "gpu02"}]


def test_a_host_with_another_secret_is_rejected_and_not_harmed(cluster):
    layout = "--nnodes 2 --master-addr 10.77.0.1"
    hosts = [
        cluster.start(
            f"{RUN} {layout} --node-rank {rank} -- sh -c 'train; env'",
            env={"NCCL_DIAG_SECRET": f"secret-of-{rank}"},
            node=f"n{rank + 1}",
        )
        for rank in (0, 1)
    ]
    assert [host.wait().status for host in hosts] == [0, 0]
    assert hosts[0].verdict()["culprits"] == [] and hosts[1].saved("task-1.json")
    assert "secret-of" not in hosts[0].stdout + hosts[1].stdout


def test_what_is_left_of_an_earlier_run_does_not_join_the_next(cluster):
    first, second = on_hosts(cluster, "as_own_host train --fault skip-init")
    first.verdict("rank-missing")
    first.signal(signal.SIGTERM)
    first.wait()
    (report,) = first.saved("report.json")
    again = cluster.run(
        f"{RUN},dir=again --nnodes 2 --nproc-per-node 2 --master-addr 10.77.0.1 --node-rank 0 -- sleep 10",
        node="n1",
    )
    assert second.running and again.stderr == "" and not (cluster.folder / "again").exists()
    assert json.loads(report.read_text())["verdict"]["cause"] == "rank-missing"


def test_rank_variables(cluster):
    show = (
        "sh -c 'echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $GROUP_RANK $MASTER_ADDR $MASTER_PORT'"
    )
    first, second = on_hosts(cluster, show, env={"RANK": "9", "MASTER_ADDR": "stale"})
    assert sorted((first.wait().stdout + second.wait().stdout).splitlines()) == [
        f"{rank} 4 {rank % 2} 2 {rank // 2} 10.77.0.1 29500" for rank in range(4)
    ]
    assert cluster.run("nccl-diag run -- sh -c 'echo ${RANK-none}'").stdout == "none\n"
    unwatched = "nccl-diag run --nccl-diag=off --nproc-per-node 2 -- sh -c 'echo $RANK ${LD_PRELOAD-none}'"
    assert sorted(cluster.run(unwatched).stdout.splitlines()) == ["0 none", "1 none"]


@pytest.mark.parametrize(
    ("command", "status"),
    [
        ("true", 0),
        ("sh -c 'exit 42'", 42),
        ("sh -c 'kill -KILL $$'", -9),
        ("./no-such-program", 127),
        ("/etc", 126),
    ],
)
def test_exit_status(cluster, command, status):
    script = "import subprocess, sys; print(subprocess.run(sys.argv[1:]).returncode)"
    assert cluster.run(f"env python3 -c '{script}' nccl-diag run -- {command}").stdout == f"{status}\n"
    assert not (cluster.folder / "nccl-diag").exists()
    cluster.expect_no_leftovers()


def test_the_command_has_its_arguments_input_descriptors_and_signal_mask(cluster):
    look = [
        "bash",
        "-c",
        'cat; echo "$@"; ls /proc/self/fd; grep ^Sig[BI] /proc/self/status',
        "-",
        "--json",
        "",
        "--",
    ]
    plain, watched = (
        cluster.run([*first, *look], input="typed\n") for first in ([], ["nccl-diag", "run", "--"])
    )
    assert watched.stdout == plain.stdout and plain.stdout.startswith("typed\n--json  --\n")


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to-us", "to-our-group"])
def test_a_signal_arrives_once(cluster, send):
    cluster.write("count", COUNTER)
    step = cluster.start("setsid --wait nccl-diag run --nproc-per-node 2 -- ./count")
    step.wait_for("ready", count=2)
    (supervisor,) = [each for each in cluster.processes("nccl-diag") if each.name() == "nccl-diag"]
    for number in (signal.SIGUSR1, signal.SIGTERM):
        send(supervisor.pid, number)
        step.wait_for(number.name, count=2)
    assert step.wait().status == 7
    assert step.stdout.splitlines()[2:] == ["SIGUSR1 1"] * 2 + ["SIGTERM 1"] * 2


def test_slurms_signal_arrives_once(cluster):
    cluster.write("count", COUNTER)
    step = cluster.start("srun -N2 nccl-diag run -- ./count")
    step.wait_for("ready", count=2)
    step.signal(signal.SIGUSR1)
    step.wait_for("SIGUSR1", count=2)
    assert step.stdout.splitlines()[2:] == ["SIGUSR1 1"] * 2


def test_killing_it_takes_the_command_along(cluster):
    step = cluster.start("nccl-diag run --nproc-per-node 2 -- sh -c 'echo ready; exec sleep 600'")
    step.wait_for("ready", count=2)
    (supervisor,) = [each for each in cluster.processes("nccl-diag") if each.name() == "nccl-diag"]
    supervisor.kill()
    cluster.expect_no_leftovers()


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("--nnodes 2 --master-addr a", "needs --node-rank, from 0 to 1"),
        ("--nnodes 2 --node-rank 2 --master-addr a", "must be below --nnodes"),
        ("--nnodes 2 --node-rank 1", "needs --master-addr"),
        ("--nnodes 2 --node-rank 1 --master-addr a:29500", "without a port"),
        ("--node-rank 1", "needs a larger --nnodes"),
        ("--nproc-per-node 0", "--nproc-per-node"),
        ("--nccl-diag=on,notice=soon", "notice"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(cluster, arguments, complaint):
    refused = cluster.run(f"nccl-diag run {arguments} -- echo ran", status=2)
    assert complaint in refused.stderr and refused.stdout == ""


@pytest.mark.parametrize(
    "words", [["[0,1]", "[]", '[{"a": 1, "b": 2}]'], ["{}", "", "%%", "--", "\x01", "[[a]]"]]
)
def test_arguments_arrive_as_they_were_given(cluster, words):
    shown = cluster.run(["nccl-diag", "run", "--", "printf", "<%s>", *words]).stdout
    assert shown == "".join(f"<{word}>" for word in words)


@pytest.mark.parametrize(
    ("words", "rank"),
    [
        ("--strategy deepspeed", "0"),
        ("--strategy deepspeed --config run.py", "0"),
        ("train.py accelerate", "0"),
        ("-m deepspeed", ""),
        ("--no-capture-output accelerate launch train.py", ""),
        ("--no-sync deepspeed train.py", ""),
        ("--nv deepspeed --num_gpus=8 train.py", ""),
    ],
)
def test_only_a_launcher_is_left_to_give_ranks(cluster, words, rank):
    assert (
        cluster.run(f"nccl-diag run --nproc-per-node 1 -- sh -c 'echo $RANK' - {words}").stdout == f"{rank}\n"
    )


@pytest.mark.parametrize("mode", ["on", "off"])
def test_mpiruns_ranks_count_where_the_site_watches_its_daemons(cluster, mode):
    cluster.set_site("mode=watch\n")
    mpirun = "salloc -N2 -n4 --ntasks-per-node=2 mpirun -n 4 --bind-to none"
    task = "sh -c 'echo $RANK $WORLD_SIZE $MASTER_ADDR'"
    job = f"{mpirun} nccl-diag run --nccl-diag={mode},ranks=torch -- {task}"
    step = cluster.run(job, env=mpi_environment() | {"SLURM_MPI_TYPE": "none"})
    assert sorted(step.stdout.splitlines()) == [f"{rank} 4 gpu01" for rank in range(4)]
    assert step.stderr.count("already watched") == (mode == "on")


@pytest.mark.standin
@pytest.mark.parametrize("around", ["", "env"])
def test_around_mpirun(cluster, around):
    step = cluster.run(
        f"nccl-diag run -- {around} mpirun --oversubscribe -n 3 train --steps 1", env=mpi_environment()
    )
    assert re.findall(r"train: (\d+) ranks", step.stdout) == ["3"]


def test_a_stray_word_is_quoted_as_it_was_typed(cluster):
    assert "not expected: x;" in cluster.run("nccl-diag check -- x", status=2).stderr


def test_without_a_working_folder_the_command_still_runs(cluster):
    step = cluster.run(["sh", "-c", "mkdir gone; cd gone; rmdir ../gone; nccl-diag run -- echo hello"])
    assert step.stdout == "hello\n" and "is not watched" in step.stderr


def test_the_secret_is_found_without_the_home_variable(cluster):
    step = cluster.run(f"srun -N2 env -u HOME {RUN} -- true")
    assert step.stderr == ""
    assert "NCCL_DIAG_SECRET" in cluster.run(f"srun -N2 env HOME=/proc {RUN} -- true").stderr


@pytest.mark.standin
@pytest.mark.parametrize("launch", ["nccl-diag run --", "srun --mpi=none --nccl-diag=on"])
def test_a_slow_reader_gets_all_of_the_users_log(cluster, launch):
    script = f"{launch} phases.py init warn=20000 | (sleep 4; grep -c WARN)"
    assert cluster.run(["sh", "-c", script], env={"NCCL_DEBUG": "WARN"}).stdout == "20000\n"
