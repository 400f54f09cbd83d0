"""A watched step behaves as a plain one. Most tests run both and compare."""

import re
import signal

import pytest

from harness import ON_GPU, mpi_environment, wait_until
from harness.images import Image

OPTIONS = ["--nccl-diag=off", "--nccl-diag=on"]

# Prints each signal that it gets, and ends at SIGTERM or SIGINT.
LISTENER = """#!/usr/bin/env python3
import signal, sys
awaited = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM, signal.SIGINT}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while True:
    name = signal.Signals(signal.sigwait(awaited)).name
    print(name, flush=True)
    if "USR" not in name:
        sys.exit(7)
"""


def outcome(step):
    """Without what differs from run to run: the order of lines, ids and times."""
    errors = re.sub(r"(StepId=|STEP |JOB |[Jj]ob (step )?)[\d.+]+| AT \S+", "", step.stderr)
    return step.status, sorted(step.stdout.splitlines()), sorted(errors.splitlines())


def same_either_way(cluster, arguments, **options):
    plain, watched = (cluster.run(f"srun {option} {arguments}", status=None, **options) for option in OPTIONS)
    assert outcome(watched) == outcome(plain)
    cluster.expect_no_leftovers()
    return watched


def job_of(cluster):
    return cluster.run("squeue -ho %i --states=running").stdout.strip()


@pytest.mark.parametrize(
    ("program", "status"),
    [
        ("true", 0),
        ("sh -c 'exit 42'", 42),
        ("sh -c 'exit $((SLURM_PROCID * 3))'", 3),
        ("sh -c '[ $SLURM_PROCID = 0 ] || kill -KILL $$'", 137),
        ("sh -c 'ulimit -c 0; [ $SLURM_PROCID = 0 ] || kill -SEGV $$'", 139),
        ("no-such-program", 2),
    ],
)
def test_exit_status(cluster, program, status):
    assert same_either_way(cluster, f"-N2 --mpi=none -w n[1-2] {program}").status == status


def test_a_task_has_its_usual_descriptors_signals_limits_and_parent(cluster):
    # Slurm 24.11 leaves a socket of its own open, at whichever number was free.
    script = """ls /proc/self/fd | wc -l; grep -E '^Sig(Blk|Ign)|Cpus_allowed:' /proc/self/status
        ulimit -a; umask
        cat /proc/$PPID/comm; echo $((SLURM_TASK_PID == $$))"""
    cluster.write("look.sh", f"#!/bin/bash\n{script}\n")
    assert {"slurmstepd", "1"} <= set(same_either_way(cluster, "-n2 ./look.sh").stdout.splitlines())


def test_a_task_has_no_child_to_wait_for(cluster):
    assert "No child processes" in same_either_way(cluster, "-w n1 python3 -c 'import os; os.wait()'").stderr


def test_stdin_reaches_every_task(cluster):
    text = "".join(f"line {number}\n" for number in range(500))
    assert same_either_way(cluster, "-N2 wc -l", input=text).stdout == "500\n500\n"


def test_label(cluster):
    step = same_either_way(cluster, "-N2 -n3 --label sh -c 'echo out; echo err >&2'")
    assert sorted(step.stdout.splitlines()) == ["0: out", "1: out", "2: out"]


def test_output_files(cluster):
    cluster.run("srun -N2 --nccl-diag=on --output=out.%t train")
    assert (cluster.folder / "out.0").read_text().endswith("all sums correct\n")
    assert (cluster.folder / "out.1").read_text() == ""


@pytest.mark.parametrize("option", OPTIONS)
def test_pty(cluster, option):
    cluster.write(
        "talk.sh", '#!/bin/sh\ntty; read -r word; echo "heard $word"; trap "exit 5" INT; echo ready; cat\n'
    )
    terminal = cluster.start(["script", "-qec", f"srun {option} --pty ./talk.sh", "/dev/null"])
    terminal.wait_for("/dev/pts/")
    terminal.send("hello\n")
    terminal.wait_for("ready")
    terminal.send("\x03")
    assert terminal.wait().status == 5
    assert "heard hello" in terminal.stdout
    cluster.expect_no_leftovers()


def test_multi_prog(cluster):
    cluster.write("tasks.conf", "0 train --count 100\n1-3 sh -c 'exec train --count 100'\n")
    step = same_either_way(cluster, "-N4 --multi-prog tasks.conf")
    assert "all sums correct" in step.stdout
    assert step.verdict()["cause"] == "healthy"


def test_task_prolog(cluster):
    prolog = cluster.write("prolog.sh", "#!/bin/sh\necho export WORD=prolog\n")
    assert same_either_way(cluster, f"--task-prolog={prolog} printenv WORD").stdout == "prolog\n"


def test_export_none(cluster):
    libraries = f"LD_LIBRARY_PATH={cluster.env['LD_LIBRARY_PATH']}"
    step = same_either_way(cluster, f"-N4 --export=NONE /usr/bin/env {libraries} {cluster.which('train')}")
    assert "all sums correct" in step.stdout
    assert step.verdict()["cause"] == "healthy"


def test_a_heterogeneous_step(cluster):
    # With PMIx, Slurm 22.05 now and then never ends a heterogeneous step, even with no plugin loaded.
    master = {"NCCL_DIAG_MASTER_ADDR": "n1", "NCCL_DIAG_MASTER_PORT": "9999"}
    step = same_either_way(cluster, "-Q --mpi=none -N1 -w n1 train : -N3 -w n[2-4] train", env=master)
    assert "train: 4 ranks" in step.stdout
    assert step.verdict()["cause"] == "healthy"


def test_a_rank_missing_from_a_later_component_is_named(cluster):
    train = "train --fault skip-init"
    option = "--nccl-diag=on,notice=1,timeout=2"
    # Slurm's PMIx cannot connect components whose nodes are out of order.
    step = cluster.start(f"srun --mpi=none -N1 -w n4 {train} : {option} -N3 -w n[1-3] {train}")
    assert step.verdict("rank-missing")["culprits"] == [{"rank": 2, "host": "n2"}]
    assert step.wait().status != 0
    cluster.expect_no_leftovers()


def test_all_components_agree_on_the_master_whichever_starts_first(cluster):
    show = "printenv NCCL_DIAG_MASTER_ADDR"
    srun = f"srun -Q --mpi=none --nccl-diag=on {show} : {show} : {show}"
    job = ["salloc", "-Q", "-w", "n4", ":", "-w", "n2", ":", "-w", "n1"]
    step = cluster.run([*job, "sh", "-c", f"for turn in $(seq 15); do {srun}; done"])
    assert step.stdout.split() == ["n4"] * 45


def test_a_component_that_starts_after_the_first_has_ended_has_the_same_master(cluster):
    show = "printenv NCCL_DIAG_MASTER_ADDR"
    script = f"echo allocated; read go; srun -Q --mpi=none --nccl-diag=on {show} : {show} : {show}"
    step = cluster.start(["salloc", "-Q", "-w", "n4", ":", "-w", "n2", ":", "-w", "n1", "sh", "-c", script])
    step.wait_for("allocated")
    [late] = [daemon for daemon in cluster.processes("slurmd") if "n1" in daemon.cmdline()]
    late.suspend()
    try:
        step.send("go\n")
        step.wait_for("^n4$", count=2)
        wait_until(lambda: len(cluster.run("squeue -hs").stdout.splitlines()) <= 1, "two components to end")
    finally:
        late.resume()
    step.wait()
    assert step.stdout.split() == ["allocated", "n4", "n4", "n4"]


def test_mpi(cluster):
    if not (cluster.stage / "workloads/mpi_hello").exists():
        pytest.skip("the build found no MPI")
    step = same_either_way(cluster, "-N2 -n4 mpi_hello", env=mpi_environment())
    assert (step.status, step.stdout) == (0, "mpi_hello: 4 ranks, sum 6\n")


@pytest.mark.parametrize("env", [{}, {"ASAN_OPTIONS": "abort_on_error=1"}])
def test_address_sanitizer(cluster, env):
    step = same_either_way(cluster, "-N2 train_asan", env=env)
    assert "all sums correct" in step.stdout
    assert step.verdict()["cause"] == "healthy"


def test_a_limit_on_file_size_does_not_kill_the_job(cluster):
    plain, watched = (
        cluster.run(["bash", "-c", f"ulimit -f 1; srun -N2 {option} train"], status=None)
        for option in OPTIONS
    )
    assert (watched.status, watched.stdout) == (plain.status, plain.stdout)
    # Real NCCL's own shared memory is a file, and passes the limit.
    assert ON_GPU or "all sums correct" in watched.stdout


def test_no_variable_of_nccls_is_set(cluster):
    assert not re.findall("^NCCL_(?!DIAG_).*", cluster.run("srun --nccl-diag=on env").stdout, re.MULTILINE)


GREETS_IN_32_BITS = r"""void _start(void) {
    __asm__ volatile("int $0x80" : : "a"(4), "b"(1), "c"("ran\n"), "d"(4));
    __asm__ volatile("int $0x80" : : "a"(1), "b"(0));
}"""


@pytest.mark.standin
@pytest.mark.parametrize(
    ("compiler", "source"),
    [
        ("musl-gcc", 'int puts(const char*); int main(void) { puts("ran"); }'),
        ("gcc -m32 -nostdlib -pie -fPIE", GREETS_IN_32_BITS),
    ],
    ids=["musl", "32-bit"],
)
def test_a_program_that_cannot_load_the_probe(cluster, compiler, source):
    cluster.write("program.c", source)
    if cluster.run(["sh", "-c", f"{compiler} program.c && ./a.out"], status=None).stdout != "ran\n":
        pytest.skip(f"this machine cannot build and run a program with {compiler}")
    assert same_either_way(cluster, "--mpi=none sh -c './a.out; exec ./a.out'").stdout == "ran\nran\n"


@pytest.mark.standin
def test_a_program_in_another_root(cluster):
    program = f"unshare -r /usr/sbin/chroot {Image(cluster)} /bin/sh -c 'echo ran'"
    step = same_either_way(cluster, f"--mpi=none {program}", env={"LD_LIBRARY_PATH": "/lib64"})
    assert step.stdout == "ran\n"


def test_the_users_own_preload_stays_first(cluster):
    step = cluster.run("srun --nccl-diag=on printenv LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert step.stdout.startswith("libm.so.6:")


@pytest.mark.parametrize("option", OPTIONS)
def test_signals_arrive_once(cluster, option):
    cluster.write("listener", LISTENER)
    step = cluster.start(f"srun -N2 {option} ./listener")
    step.wait_for("ready", count=2)
    step.signal(signal.SIGUSR1)
    step.wait_for("SIGUSR1", count=2)
    cluster.run(f"scancel --signal=USR2 {job_of(cluster)}.0")
    step.wait_for("SIGUSR2", count=2)
    cluster.run(f"scancel {job_of(cluster)}")
    assert step.wait().status == 7
    assert sorted(step.stdout.split()) == sorted(["ready", "SIGUSR1", "SIGUSR2", "SIGTERM"] * 2)
    assert "nccl-diag" not in step.stderr


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name
)
def test_a_signal_to_srun_ends_everything_and_blames_no_rank(cluster, number):
    statuses = []
    for option in OPTIONS:
        step = cluster.start(f"srun -N4 --quit-on-interrupt {option} train --steps 9999 --step-seconds 0.1")
        step.wait_for("step 2 of")
        step.signal(number)
        statuses.append(step.wait().status)
        cluster.expect_no_leftovers()
        assert "nccl-diag" not in step.stderr
    assert statuses[0] == statuses[1] != 0


def test_the_time_limit(cluster):
    cluster.write("listener", LISTENER)
    steps = [cluster.start(f"srun -N2 --mpi=none --time=5 {option} ./listener") for option in OPTIONS]
    nccl = cluster.start("srun -N2 --time=5 --nccl-diag=on train --steps 9999 --step-seconds 0.2")
    for step in steps:
        step.wait_for("ready", count=2)
    nccl.wait_for("step 2 of")
    # A limit is a whole minute, but an end can be sooner. Slurm looks every 30 s.
    for job in job_of(cluster).split():
        cluster.run(f"scontrol update JobId={job} EndTime=now+2")
    for step in steps:
        assert step.wait().status == 7
        assert step.stdout.count("SIGTERM") == 2
    for step in [*steps, nccl.wait()]:
        assert "DUE TO TIME LIMIT" in step.stderr
        assert "nccl-diag" not in step.stderr
    assert "time limit" in nccl.verdict("healthy")["summary"]


def test_suspension_is_no_stall(cluster):
    step = cluster.start("srun -N4 --nccl-diag=on,notice=1,timeout=1 train --steps 20 --step-seconds 0.1")
    step.wait_for("step 2 of")
    job = job_of(cluster)
    cluster.as_root(f"scontrol suspend {job}; sleep 7; scontrol resume {job}")
    assert step.wait().status == 0
    assert "nccl-diag" not in step.stderr


@pytest.mark.parametrize("victim", ["agent", "every agent", "collector"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=lambda number: number.name)
def test_a_healthy_job_outlives_our_own_processes(cluster, victim, number):
    options = "--nccl-diag=on,notice=1,grace=1,timeout=1"
    step = cluster.start(f"srun -N4 {options} train --steps 30 --step-seconds 0.2")
    step.wait_for("step 2 of")
    victims = cluster.processes("nccl-diag-" + victim.split()[-1], task=2 if victim == "agent" else None)
    assert len(victims) == (4 if victim == "every agent" else 1)
    for process in victims:
        process.send_signal(number)
    assert step.wait().status == 0
    assert "all sums correct" in step.stdout
    assert not re.search(r"\[[a-z-]+\]$", step.stderr, re.MULTILINE)
    cluster.expect_no_leftovers()


def test_where_slurm_runs_callbacks_in_a_process_of_their_own(cluster):
    release = re.search(r"\d+\.\d+", cluster.run("srun --version").stdout)[0]
    if release < "24.05":
        pytest.skip("contain_spank needs Slurm 24.05")
    cluster.restart(slurm_conf="SlurmdParameters=config_overrides,contain_spank\n")
    assert same_either_way(cluster, "-N4 train").status == 0
    assert same_either_way(cluster, "-N1 -n3 sh -c 'ls /proc/self/fd | wc -l'").status == 0
    step = cluster.start("srun -N4 --nccl-diag=on,notice=2,grace=1 phases.py init reduce 2:fail reduce")
    assert "status" in step.verdict("rank-died")["summary"]
