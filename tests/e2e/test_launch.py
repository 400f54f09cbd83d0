"""What a launch keeps, where it listens, what it waits for, and where it saves when its name comes back."""

import contextlib
import json
import re
import shlex
import signal

import psutil
import pytest

from harness import mpi_environment, wait_until
from harness.two_jobs import NEEDS_ROOT
from test_bad_surroundings import hanging_folder

pytestmark = pytest.mark.standin
SRUN = "srun -N2 --mpi=none --nccl-diag=on"
MISMATCH = "train --fault wrong-reduction --fault-rank 1"


def host(cluster, rank, command, options="", master="10.77.0.1", **more):
    run = f"nccl-diag run --nccl-diag=on,notice=2{options} --nnodes 2 --master-addr {master}"
    return cluster.start(f"{run} --node-rank {rank} -- {command}", **{"node": f"n{rank + 1}"} | more)


def test_no_value_is_saved_and_diff_sees_which_changed(cluster):
    cluster.write("job.sh", "exec train --steps 1\n")
    for last in ("sesame", "sesame", "sesame2"):
        step = cluster.run(
            f"{SRUN} sh job.sh --wandbKey sesame -u me:sesame -psesame -x -sesame --creds {last}"
        )
    first, same, other = (file.parent for file in step.saved("report.json"))
    assert not any("esame" in file.read_text() for file in cluster.folder.glob("nccl-diag/*/*"))
    assert json.loads(cluster.run(f"nccl-diag diff --json {first} {same}").stdout)["changes"] == []
    (change,) = json.loads(cluster.run(f"nccl-diag diff --json {first} {other}").stdout)["changes"]
    assert change["good"].split()[1:3] == ["job.sh", "--wandbKey"]
    assert change["good"].split()[:-1] == change["bad"].split()[:-1]


@pytest.mark.parametrize("launch", [SRUN, "srun -N2 --mpi=none nccl-diag run --"])
def test_the_collector_listens_where_srun_does(cluster, launch):
    cluster.restart(slurm_conf="CommunicationParameters=NoInAddrAny\n")
    step = cluster.start(f"{launch} phases.py init say=ready rest_until=go reduce", node="n1")
    step.wait_for("ready", count=2)
    listening = cluster.run("ss -Hltnp", node="n1").stdout
    assert re.findall(r"(\S+):\d+ .*nccl-diag-colle", listening) == ["10.77.0.1"]
    (cluster.folder / "go").touch()
    assert step.wait().status == 0 and step.report("healthy") and not step.saved("task-*.json")


@NEEDS_ROOT
def test_a_node_without_the_plugin_gives_its_tasks_no_key(cluster):
    cluster.remount("n2", f"mount --bind /dev/null {cluster.dir}/plugstack.conf")
    epilog = cluster.write("epilog", f"#!/bin/sh\nenv >>{cluster.folder}/epilog.env\n")
    show = "sh -c 'env; sleep 0.3; cat ../.nccl-diag/$SLURM_JOB_ID.0'"
    for export in ("", "--export=NONE"):
        one = f"--mpi=none --nccl-diag=on --task-epilog={epilog} {export}"
        for tasks in (f"{one} -w n[1-2] /bin/{show}", f"{one} -w n1 /bin/{show} : {one} -w n2 /bin/{show}"):
            step = cluster.run(f"srun {tasks}")
            (key,) = set(re.findall(r"^ctl \d+ (\w{64})$", step.stdout, re.M))
            assert step.stdout.count(key) == 2 and key not in (cluster.folder / "epilog.env").read_text()
            assert sorted(re.findall("^SLURM_LOCALID=(.*)", step.stdout, re.M)) == ["0", "0"]


@pytest.mark.parametrize("export", ["", "--export=PATH,LD_LIBRARY_PATH"])
def test_the_key_reaches_every_component(cluster, export):
    one = f"--mpi=none --nccl-diag=on {export} -N1 {cluster.which('train')} --steps 1"
    step = cluster.run(f"srun {one} : {one}")
    assert step.report("healthy") and not step.saved("task-*.json")


@NEEDS_ROOT
def test_a_home_folder_that_hangs_does_not_hang_the_launch(cluster):
    server = hanging_folder(cluster)
    task = "/bin/sh -c 'echo ran'"
    launches = [SRUN, "srun -N2 --mpi=none nccl-diag run --"]
    steps = [cluster.start(f"{launch} {task}", env={"HOME": "/run/hung/alice"}) for launch in launches]
    assert [(step.wait().status, step.stdout) for step in steps] == [(0, "ran\nran\n")] * 2
    server.send("", close=True)
    cluster.expect_no_leftovers()


@NEEDS_ROOT
def test_every_address_of_the_master_is_tried(cluster):
    cluster.as_root("printf '127.0.0.9 master\\n10.77.0.9 master\\n10.77.0.1 master\\n' >>/etc/hosts")
    cluster.as_root("ip route add blackhole 10.77.0.9; ip route add 10.77.0.1 dev eth0", node="n2")
    hosts = [host(cluster, rank, "phases.py init reduce work=1", master="master") for rank in (0, 1)]
    assert [one.wait().status for one in hosts] == [0, 0]
    assert hosts[0].report("healthy") and not hosts[0].saved("task-*.json")


@NEEDS_ROOT
def test_a_name_service_that_hangs_does_not_hold_the_agent(cluster):
    run = "nccl-diag run --nnodes 2 --node-rank 1 --master-addr master -- echo ran"
    script = f"mkfifo /run/hosts; mount --bind /run/hosts /etc/hosts; NCCL_DIAG_SECRET=s {run}"
    assert cluster.as_root(f"unshare --mount sh -ec {shlex.quote(script)}", node="n2").stdout == "ran\n"
    cluster.expect_no_leftovers()


def test_a_requeued_job_keeps_the_evidence_of_each_attempt(cluster):
    cluster.restart(slurm_conf="AuthInfo=cred_expire=5\n")
    cluster.write("hook", '#!/bin/sh\necho "$1" >>hooked\n')
    again = '[ "$SLURM_RESTART_COUNT" ] || { scontrol requeue $SLURM_JOB_ID; sleep 60; }'
    cluster.write("job", f"#!/bin/sh\n{SRUN},hook=./hook {MISMATCH}\n{again}\n")
    job = cluster.run("sbatch -N2 --parsable --open-mode=append -o out job").stdout.strip()
    hooked = cluster.folder / "hooked"
    wait_until(lambda: hooked.exists() and len(hooked.read_text().split()) == 2, "the second attempt", 150)
    folders = [f"nccl-diag/{job}.0", f"nccl-diag/{job}.0-2"]
    assert hooked.read_text().split() == [f"{cluster.folder}/{folder}/report.json" for folder in folders]
    assert re.findall(r"Report: (\S+)/report.html", (cluster.folder / "out").read_text()) == folders
    summary = json.loads(cluster.run("nccl-diag report --summary --json nccl-diag", status=1).stdout)
    assert (summary["runs"], summary["failed"]) == (2, 2)
    assert all(folder in cluster.run("nccl-diag report nccl-diag", status=2).stderr for folder in folders)


def test_two_runs_in_one_step_keep_their_evidence(cluster):
    cluster.write("two", "#!/bin/sh\nfor run in 1 2; do nccl-diag run -- train --steps $run; done\n")
    step = cluster.run("srun -N2 --mpi=none ./two")
    assert [file.parent.name.partition(".")[2] for file in step.saved("evidence.json")] == ["0", "0-2"]


def test_a_task_that_waits_for_its_children_has_them_watched(cluster):
    """srun sets this variable for --wait-for-children, which this Slurm may lack."""
    cluster.write("task", "#!/bin/sh\nphases.py work=1 init reduce 1:block reduce &\n")
    step = cluster.start(f"{SRUN},notice=2 --export=ALL,SLURM_NCCL_DIAG_WAIT_FOR_CHILDREN=1 ./task")
    try:
        assert step.verdict("rank-behind")["culprits"] == [{"rank": 1, "host": "n2"}]
        assert "slurmstepd" not in [agent.parent().name() for agent in cluster.processes("nccl-diag-agent")]
    finally:
        for rank in cluster.processes("python3"):
            rank.kill()
    cluster.expect_no_leftovers()


def test_tasks_of_an_async_step_save_their_own_evidence(cluster):
    """This Slurm may lack --async, so srun is only made to say that it was given."""
    preload = {"LD_PRELOAD": f"{cluster.stage}/workloads/libasync_srun.so"}
    step = cluster.start(f"{SRUN},notice=2 phases.py init reduce 1:block reduce", env=preload)
    step.wait_for("--async gets no verdict")

    def culprits():
        folders = [str(folder) for folder in cluster.folder.glob("nccl-diag/*")]
        report = (
            cluster.run(["nccl-diag", "report", "--json", *folders], status=None).stdout if folders else ""
        )
        return json.loads(report)["verdict"]["culprits"] if report else []

    wait_until(lambda: culprits() == [{"rank": 1, "host": "n2"}], "the tasks' evidence to name rank 1")
    assert step.running and not cluster.processes("nccl-diag-collector")


def test_signals_that_the_job_ignores_leave_it_watched(cluster):
    ignored = [signal.SIGHUP, signal.SIGQUIT, signal.SIGTSTP, signal.SIGPWR, signal.SIGRTMIN]
    ignoring = f"env --ignore-signal={','.join(str(int(number)) for number in ignored)}"
    phases = "init reduce say=ready rest_until=go 1:fail reduce"
    step = cluster.start(
        f"nccl-diag run --nccl-diag=on,notice=2 --nproc-per-node 2 -- {ignoring} phases.py {phases}"
    )
    step.wait_for("ready", count=2)
    for number in ignored:
        step.signal(number)
        cluster.processes("nccl-diag-collector")[0].send_signal(number)
    (cluster.folder / "go").touch()
    assert [culprit["rank"] for culprit in step.verdict("rank-died")["culprits"]] == [1]
    step.signal(signal.SIGTERM)


def test_every_host_fails_when_its_job_is_ended(cluster):
    cluster.write("task", "#!/bin/sh\ntrap 'exit 0' TERM\nphases.py init reduce 1:block reduce\nsleep 60\n")
    hosts = [host(cluster, rank, "./task", ",grace=1,timeout=2") for rank in (0, 1)]
    assert [one.wait().status for one in hosts] == [1, 1]


def test_a_killed_run_leaves_no_address_behind(cluster):
    step = cluster.start("mpirun --oversubscribe -n 2 nccl-diag run -- sleep 60", env=mpi_environment())
    folder = cluster.folder.parent / ".nccl-diag"
    (address,) = wait_until(lambda: list(folder.glob("mpi-" + "?" * 16)), "the address")
    for run in cluster.processes("nccl-diag"):
        # mpirun ends the others as soon as one has died.
        with contextlib.suppress(psutil.NoSuchProcess):
            run.kill()
    step.wait()
    wait_until(lambda: not address.exists(), "the address to be removed", 10)


def test_another_jobs_host_is_not_taken_for_ours(cluster):
    """The other job's second host calls first, and its rank is the one that hangs."""
    other = {"env": {"ID_FILE": "other.id", "NCCL_DIAG_SECRET": "s"}}
    ours = {"env": {"ID_FILE": "our.id", "NCCL_DIAG_SECRET": "s"}}
    phases = "phases.py init reduce say=ready rest_until=go 0:block reduce"
    first = host(cluster, 0, f"sh -c 'echo started; exec {phases}'", **ours)
    first.wait_for("started")
    host(cluster, 1, "phases.py init reduce say=ready block", node="n3", **other)
    host(cluster, 0, "phases.py init reduce say=ready reduce", **other).wait_for("ready")
    host(cluster, 1, phases, **ours).wait_for("ready")
    (cluster.folder / "go").touch()
    assert first.verdict("rank-behind")["culprits"] == [{"rank": 0, "host": "gpu01"}]
    assert "gpu03" not in first.saved("evidence.json")[0].read_text()
    for command in cluster.commands:
        command.signal(signal.SIGTERM)
