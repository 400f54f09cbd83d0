"""Every way to ask for nccl-diag, and what a step gets from it."""

import pytest

SHOW = "sh -c 'echo agent=${NCCL_DIAG_AGENT:+yes}'"
WATCHED, UNWATCHED = "agent=yes\n", "agent=\n"


def run_batch(cluster, options, script, **more):
    cluster.write("job.sh", f"#!/bin/sh\n{script}\n")
    cluster.run(f"sbatch --wait --output=out {options} job.sh", **more)
    return (cluster.folder / "out").read_text()


@pytest.mark.parametrize("command", ["srun", "sbatch", "salloc"])
def test_the_help_shows_the_option(cluster, command):
    assert "--nccl-diag=MODE[,KEY=VALUE...]" in cluster.run(f"{command} --help").stdout


@pytest.mark.parametrize(
    ("command", "variable", "expected"),
    [
        ("srun --nccl-diag=on", None, WATCHED),
        ("srun --nccl-diag watch", None, WATCHED),
        ("srun --nccl-diag=ON,Notice=5s", None, WATCHED),
        ("srun --nccl-diag=off", None, UNWATCHED),
        ("srun --nccl-diag=on --nccl-diag=off", None, UNWATCHED),
        ("srun", "on", WATCHED),
        ("srun", "", UNWATCHED),
        ("srun --nccl-diag=off", "on", UNWATCHED),
        ("srun --nccl-diag=on", "nonsense", WATCHED),
        ("salloc -Q -N2 --nccl-diag=on srun", None, WATCHED),
        ("salloc -Q -N2 --nccl-diag=on srun --nccl-diag=off", None, UNWATCHED),
        ("salloc -Q -N2 srun", "on", WATCHED),
    ],
)
def test_ways_to_ask(cluster, command, variable, expected):
    step = cluster.run(f"{command} -N2 {SHOW}", env={} if variable is None else {"NCCL_DIAG": variable})
    assert (step.stdout, step.stderr) == (expected * 2, "")


@pytest.mark.parametrize(
    ("options", "first_line"),
    [
        ("--nccl-diag=on", ""),
        ("", "#SBATCH --nccl-diag=on"),
        ("--nccl-diag=on --export=NONE", ""),
        ("--export=ALL,NCCL_DIAG=on", ""),
    ],
)
def test_a_batch_job_has_its_steps_watched_but_not_its_script(cluster, options, first_line):
    show = SHOW.replace("sh", "/bin/sh")
    script = f"{first_line}\n{show}\n$1 {show}\n$1 --nccl-diag=off {show}".replace(
        "$1", cluster.which("srun")
    )
    assert run_batch(cluster, f"-N1 {options}", script) == UNWATCHED + WATCHED + UNWATCHED


def test_each_step_of_a_batch_job_leaves_its_own_report(cluster):
    output = run_batch(cluster, "-N4", "#SBATCH --nccl-diag=on\nsrun train\nsrun true\nsrun train")
    assert output.count("all sums correct") == 2
    assert "nccl-diag" not in output
    reports = sorted(cluster.folder.glob("nccl-diag/*/report.json"))
    assert [report.parent.suffix for report in reports] == [".0", ".2"]


def test_a_hung_step_of_a_batch_job_is_ended_and_the_script_goes_on(cluster):
    script = (
        "#SBATCH --nccl-diag=on,notice=1,timeout=2\nsrun train --fault skip-init || echo the script goes on"
    )
    output = run_batch(cluster, "-N4", script)
    assert "[rank-missing]" in output
    assert output.endswith("the script goes on\n")


@pytest.mark.parametrize("command", ["srun", "sbatch --wrap", "salloc"])
@pytest.mark.parametrize("by_variable", [False, True])
def test_a_bad_value_is_refused_before_launch(cluster, command, by_variable):
    program, _, wrap = command.partition(" ")
    value = "on,notice=soon"
    option, env = ("", {"NCCL_DIAG": value}) if by_variable else (f"--nccl-diag={value}", {})
    step = cluster.run(f"{program} {option} {wrap} true", env=env, status=255)
    assert "notice must be a time" in step.stderr
    assert "'soon'" in step.stderr
    assert ("NCCL_DIAG: " if by_variable else "--nccl-diag: ") in step.stderr


def test_without_the_option_a_step_is_as_without_the_plugin(cluster):
    def observe():
        script = """env | cut -d= -f1 | sort; ls /proc/self/fd; grep ^Sig[BI] /proc/self/status
            ps -eo comm | grep nccl"""
        step = cluster.run(["srun", "sh", "-c", script + "; exit 0"])
        return step.stdout, step.stderr

    with_plugin = observe()
    cluster.restart(plugstack="")
    assert with_plugin == observe()
    assert list(cluster.folder.iterdir()) == []


def test_dir_is_relative_to_where_srun_runs(cluster):
    cluster.run("mkdir elsewhere")
    cluster.run(r"srun -N2 --chdir=elsewhere '--nccl-diag=on,dir=my reports\,1' train")
    (report,) = cluster.folder.glob("**/report.json")
    assert report.parent.parent == cluster.folder / "my reports,1"
    assert report.parent.stat().st_mode & 0o077 == 0


def test_probe_off_preloads_nothing(cluster):
    step = cluster.run("srun --nccl-diag=on,probe=off env")
    assert "NCCL_DIAG_AGENT=" in step.stdout
    assert "libnccl-diag-probe" not in step.stdout


def test_a_step_started_inside_a_watched_task_starts_afresh(cluster):
    show = "sh -c 'echo ${NCCL_DIAG_RANK-none} ${RANK-none} ${LD_PRELOAD-none} ${NCCL_DEBUG-none}'"
    outer = "salloc -Q -N2 srun -N1 -n1 --nccl-diag=on,ranks=torch"
    assert cluster.run(f"{outer} srun --overlap --nccl-diag=off {show}").stdout == "none none none none\n"
