"""What docs/trust.md promises. The job is alice's, and bob is another user of the same hosts."""

import json
import re
import stat
from pathlib import Path

import pytest

from harness import wait_until
from harness.two_jobs import NEEDS_ROOT, RANK_1, RANKS, Job, TwoJobs

pytestmark = [pytest.mark.standin, NEEDS_ROOT]
HUNG = "init reduce say=ready 1:block reduce"

# Keeps COUNT silent connections open to each port, and makes another for each that is closed.
IDLE_CALLER = """#!/usr/bin/env python3
import select, socket, sys
count, ports = int(sys.argv[1]), map(int, sys.argv[2:])
call = lambda port: socket.create_connection(("127.0.0.1", port))
held = {call(port): port for port in ports for _ in range(count)}
print("holding", flush=True)
while True:
    for caller in select.select(list(held), [], [])[0]:
        try:
            if caller.recv(100):
                continue
        except ConnectionError:
            pass
        caller.close()
        port = held.pop(caller)
        held[call(port)] = port
"""

# Passes one conversation on to the port, then says the caller's half again on a new connection.
REPLAYER = """#!/usr/bin/env python3
import select, socket, sys, time
listener = socket.create_server(("127.0.0.1", 0))
print("port", listener.getsockname()[1], flush=True)
caller, collector = listener.accept()[0], socket.create_connection(("127.0.0.1", int(sys.argv[1])))
heard = {caller: b"", collector: b""}
while part := (source := select.select(list(heard), [], [])[0][0]).recv(65536):
    heard[source] += part
    (collector if source is caller else caller).sendall(part)
again = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
again.sendall(heard[caller])
print("answers", len(heard[collector]), len(again.makefile("rb").read()))
"""

# Listens where a collector is expected, and answers each greeting with the same.
FALSE_COLLECTOR = """#!/usr/bin/env python3
import socket
listener = socket.create_server(("127.0.0.1", 61001))
print("listening", flush=True)
caller = listener.accept()[0]
greeting = caller.recv(28, socket.MSG_WAITALL)
caller.sendall(greeting)
print("heard", len(caller.makefile("rb").read()))
"""

# Hands an agent its stdout twice over, in place of a ledger and the real one.
HANDOVER = """#!/usr/bin/env python3
import os, socket, sys
link = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
link.connect("\\0" + sys.argv[1])
try:
    socket.send_fds(link, [b"L"], [1, 1])
    link.recv(1)
except ConnectionError:
    pass
print("pid", os.getpid(), flush=True)
sys.stdin.read()
"""


def address_file(cluster, user, job):
    return cluster.dir / "home" / user / ".nccl-diag" / f"{job.number()}.0"


def key_of(job):
    file = address_file(job.cluster, "alice", job)
    wait_until(file.exists, "the address")
    return file.read_text().split()[2]


def status_at(job, user, port, key):
    """`nccl-diag status` by a user who has written an address file of their own."""
    folder = job.cluster.dir / "home" / user / ".nccl-diag"
    write = f"mkdir -p -m 700 {folder}; echo 127.0.0.1 {port} {key} >{folder}/9999.0"
    script = f"{write}; nccl-diag status 9999.0; status=$?; rm {folder}/9999.0; exit $status"
    return job.cluster.run(["sh", "-c", script], user=user, status=None)


@pytest.fixture
def shared(cluster):
    """The cluster, with a working folder that bob can read."""
    cluster.folder.chmod(0o755)
    return cluster


def test_without_the_key_the_collector_answers_nothing_not_even_a_replay(shared):
    job = Job(shared, "hung", HUNG, "notice=2")
    job.step.wait_for("Report: ")
    guess = status_at(job, "bob", job.port(), "0" * 64)
    assert (guess.status, guess.stdout) == (2, "")

    replayer = shared.start([str(shared.write("replayer", REPLAYER)), str(job.port())], user="bob")
    port = replayer.wait_for("^port").text.split()[1]
    assert "[rank-behind]" in status_at(job, "alice", port, key_of(job)).stdout
    first, again = map(int, replayer.wait_for("^answers").text.split()[1:])
    # A greeting and an empty frame.
    assert first > 1000 and again <= 28 + 36
    assert job.step.running and job.verdicts() == ["rank-behind"]


def test_an_agent_sends_a_false_collector_nothing(shared):
    listener = shared.start(str(shared.write("listener", FALSE_COLLECTOR)), user="bob")
    listener.wait_for("listening")
    layout = "--nnodes 2 --node-rank 1 --master-addr 127.0.0.1 --master-port 9001"
    shared.run(f"nccl-diag run {layout} -- sleep 3")
    assert int(listener.wait_for("^heard").text.split()[1]) <= 36


def test_idle_connections_do_not_starve_the_collector(shared):
    # Room for 52 connections.
    jobs = TwoJobs(
        shared, launch="prlimit --nofile=100 srun --propagate=NONE -w n[1-3] --mpi=none {option} {program}"
    )
    ports = [str(job.port()) for job in jobs.both]
    caller = shared.start([str(shared.write("caller", IDLE_CALLER)), "150", *ports], user="bob")
    caller.wait_for("holding")
    # Every agent has to connect again, behind the idle connections.
    for port in ports:
        shared.as_root(f"ss -K dst 10.77.0.254 dport = {port}", "n2")
    jobs.wait_until_watched()
    jobs.go()
    jobs.expect_verdict()
    jobs.hung.step.wait_for("Report: ")
    assert jobs.hung.report()["culprits"] == RANK_1
    assert caller.running
    caller.signal(9)
    jobs.finish()


def test_an_agent_takes_no_ledger_from_another_user(shared):
    job = Job(shared, "healthy", "init reduce say=ready rest_until=go", "notice=60")
    job.step.wait_for("^ready$", count=RANKS)
    name = job.oldest("python3", task=0).environ()["NCCL_DIAG_AGENT"].partition(":")[2]
    script = str(shared.write("handover", HANDOVER))
    callers = {user: shared.start([script, name], user=user, node="n1") for user in ("bob", "alice")}
    pids = {user: int(caller.wait_for("^pid").text.split()[1]) for user, caller in callers.items()}
    (shared.folder / "go").touch()
    job.step.wait()
    (evidence,) = shared.folder.glob("healthy/*/evidence.json")
    watched = {process["pid"] for process in json.loads(evidence.read_text())["tasks"][0]["processes"]}
    assert {user: pid in watched for user, pid in pids.items()} == {"bob": False, "alice": True}
    for caller in callers.values():
        caller.send("", close=True)


def test_all_runs_as_the_user_and_no_key_or_secret_is_shown_or_saved(shared):
    secrets = (
        "HF_TOKEN=sesame1 NCCL_PLUGIN_PASSWORD=sesame2 NCCL_STORE=redis://me:sesame3@host UNRELATED=sesame4"
        " NCCL_STORE_PASS=sesame6 NCCL_PLUGIN_URL=https://host/x?token=sesame7 NCCL_ARGS=password=sesame8"
    )
    launch = f"env {secrets} NCCL_IB_SL=2 srun -w n[1-3] --mpi=none"
    launch += " {option} sh -c '{program}; env' - --api-key sesame5"
    job = Job(shared, "hung", HUNG, "notice=2", launch)
    job.step.wait_for("Report: ")
    key = key_of(job)

    ours = [one for one in job.processes() if "/nccl-diag-" in one.cmdline()[0]]
    alice = shared.folder.stat()
    assert len(ours) > RANKS
    assert {(*one.uids(), *one.gids()) for one in ours} == {(alice.st_uid,) * 3 + (alice.st_gid,) * 3}
    rank = job.oldest("python3", task=0)
    assert key not in str(rank.environ())
    by_bob = shared.run(
        ["sh", "-c", "ps -eww -o args; scontrol -dd show job; scontrol show step"], user="bob"
    )
    assert "nccl-diag-agent" in by_bob.stdout and key not in by_bob.stdout
    (folder,) = shared.folder.glob("hung/[0-9]*")
    address = address_file(shared, "alice", job)
    for private in (folder, address, address.parent):
        assert stat.S_IMODE(private.stat().st_mode) & 0o077 == 0

    job.cancel()
    saved = "".join(file.read_text(errors="replace") for file in folder.iterdir()) + job.step.stderr
    assert "NCCL_IB_SL" in saved
    assert key not in saved and re.findall(r"sesame\d", saved) == []
    assert not address.exists()


def test_a_link_that_another_user_has_planted_is_not_followed(shared):
    shared.run("mkdir -m 700 precious")
    shared.run("mkdir -m 777 open open/steps")
    number = int(shared.run("srun printenv SLURM_JOB_ID").stdout)
    for link in ("open/reports", f"open/steps/{number + 1}.0"):
        shared.run(f"ln -s {shared.folder}/precious {link}", user="bob")
    for folder in ("open/steps", "open/reports", "open/reports/"):
        step = shared.run(f"srun --nccl-diag=on,dir={folder} train")
        assert "the report was not saved" in step.stderr
    shared.run("ln -s ../precious open/m.prom", user="bob")
    shared.run(
        "nccl-diag check --root precious --deadline 30 --prometheus open/m.prom", user=None, status=None
    )
    assert not (shared.folder / "open/m.prom").is_symlink()
    assert list((shared.folder / "precious").iterdir()) == []
    assert stat.S_IMODE((shared.folder / "precious").stat().st_mode) == 0o700

    shared.run("ln -s precious own")
    shared.run("srun --nccl-diag=on,dir=own train")
    assert list(shared.folder.glob("precious/*/report.json"))


def test_roots_status_reads_a_users_address_as_that_user(shared):
    job = Job(shared, "hung", HUNG, "notice=60")
    job.step.wait_for("^ready$", count=RANKS)
    key_of(job)
    assert "watched for" in shared.run(f"nccl-diag status {job.number()}", user=None).stdout
    address_file(shared, "alice", job).chmod(0)
    assert "no step of yours" in shared.run(f"nccl-diag status {job.number()}", user=None, status=2).stderr


def test_a_users_text_stays_text(shared):
    text = "$(touch run) `touch run`;touch run 'a\" JobName=b \x1b[2J"
    shared.write("hook", '#!/bin/sh\nprintf "%s %s" $# "$1" >given\n')
    shared.write("job", '#!/bin/sh\nsrun --mpi=none --nccl-diag="$OPTION" "./$TEXT" ' + HUNG + "\n")
    shared.write(text, '#!/bin/sh\nexec phases.py "$@"\n')
    env = {"OPTION": f"on,notice=2,timeout=3,hook=./hook,dir={text[:-5]}", "TEXT": text}
    submit = ["sbatch", "-N3", "--parsable", "--wait", "-o", "out", f"--comment={text}", "job"]
    number = shared.run(submit, env=env, status=None).stdout.strip()
    assert (shared.folder / "given").read_text() == f"1 {shared.folder}/{text[:-5]}/{number}.0/report.json"
    shown = shared.run(f"squeue -h -t all -j {number} -o %j|%k").stdout
    assert shown == f"job|{text}; nccl-diag: rank-behind on n2\n"
    assert "\x1b" not in (shared.folder / "out").read_text()
    assert not (shared.folder / "run").exists()


def test_a_tasks_epilog_does_not_get_the_key(shared):
    epilog = shared.write("epilog", f"#!/bin/sh\nenv >{shared.folder}/seen\n")
    shared.run(f"srun --nccl-diag=on --task-epilog={epilog} true")
    seen = (shared.folder / "seen").read_text()
    assert "SLURM_JOB_ID" in seen and "DIAG_KEY" not in seen


def test_another_users_py_spy_beside_the_program_is_not_run(shared):
    shared.run(["sh", "-c", "mkdir -m 1777 scratch; cp $(readlink -f /usr/bin/python3) scratch/app"])
    plant = (
        f"printf '#!/bin/sh\\ntouch {shared.folder}/scratch/ran\\n' >scratch/py-spy; chmod 755 scratch/py-spy"
    )
    shared.run(["sh", "-c", plant], user="bob")
    path = ":".join(folder for folder in shared.env["PATH"].split(":") if not Path(folder, "py-spy").exists())
    job = f"{shared.folder}/scratch/app {shared.stage}/workloads/phases.py {HUNG}"
    shared.start(f"srun -N2 --mpi=none --nccl-diag=on,notice=2 {job}", env={"PATH": path}).wait_for(
        "Report: "
    )
    assert not (shared.folder / "scratch/ran").exists()


def test_a_port_scan_does_not_excuse_a_host_that_never_started(shared):
    run = "nccl-diag run --nccl-diag=on,notice=3 --nnodes 3 --master-addr 10.77.0.1"
    phases = "phases.py say=ready rest_until=go init"
    hosts = [shared.start(f"{run} --node-rank {rank} -- {phases}", node=f"n{rank + 1}") for rank in (0, 1)]
    hosts[0].wait_for("ready")
    shared.run(["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/63500"], user="bob", node="n1")
    (shared.folder / "go").touch()
    assert "[rank-missing]" in hosts[0].wait_for("^nccl-diag: step").text
