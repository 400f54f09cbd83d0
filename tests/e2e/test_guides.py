"""The guides' incidents are run with the commands that they show, and print what they quote."""

import re
import shutil
from pathlib import Path

import pytest

from harness import SOURCE, wait_until
from harness.faults import drop_traffic, fake_gpus
from harness.pythons import python_named

HANGS, SLOW, DIED, RESTARTS = (f"docs/guides/{name}.md" for name in ("hangs", "slow", "died", "restarts"))
# Four ranks import PyTorch at once, beside other tests.
TIMEOUT = 180
# Ranks, hosts, sizes and lines of code are not among these.
VARYING = [
    (r"[\d.]+( ms| s| min| GPU hours|%)", "AMOUNT"),
    (r"\b(pid|process|step) \d+(\.\d+)?", r"\1 N"),
    (r"(nccl-diag/|slurm-)\d+(\.\d+|\.out(:\d+)?)", r"\1N"),
    (r"#+$", "#"),
    (r"\s+", " "),
]


def masked(line):
    for pattern, replacement in VARYING:
        line = re.sub(pattern, replacement, line)
    return line.strip()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (SOURCE / page).read_text(), re.M | re.S)


def quotes(page):
    """Each command of a page's console blocks, with its output. Continued output has no command."""
    found = []
    for block in blocks(page, "console"):
        for part in filter(None, re.split(r"^(?=\$ )", block, flags=re.M)):
            lines = part.splitlines()
            found.append((lines[0][2:], lines[1:]) if part.startswith("$ ") else ("", lines))
    return found


def expect_quoted(quoted, printed):
    """The quoted lines were printed, in that order. Within a line, `...` stands for any text."""
    remaining = map(masked, printed.splitlines())
    for line in quoted:
        if line not in ("", "..."):
            pattern = ".*".join(map(re.escape, masked(line).split("...")))
            assert any(re.fullmatch(pattern, each) for each in remaining), f"not printed: {line}"


def job_of(step):
    return re.search(r"step (\d+)\.0", step.stderr)[1]


def prepare_finetune(cluster):
    python = Path(python_named(cluster, "torch"))
    cluster.env |= {"PATH": f"{python.parent}:{cluster.env['PATH']}", "OMP_NUM_THREADS": "1"}
    shutil.copytree(cluster.stage / "workloads/site-packages", cluster.folder / "site-packages")
    return cluster.write("finetune.py", (cluster.stage / "workloads/finetune.py").read_text())


def test_a_hang_in_init_and_a_mismatch(cluster):
    (launch, in_init), (status, shown), (_, withdrawn), (_, mismatch) = quotes(HANGS)
    prepare_finetune(cluster)
    cluster.set_site("notice=5\n")
    holder = cluster.start("flock shard-2.lock sh -c 'echo held; read line'", node="n3")
    holder.wait_for("held")

    step = cluster.start(launch)
    step.wait_for("Report: ", timeout=TIMEOUT)
    expect_quoted(in_init, step.stderr)
    expect_quoted(shown, cluster.run(status.replace("1", job_of(step)), status=1).stdout)

    holder.send("\n")
    step.wait_for("Call it on every rank", timeout=TIMEOUT)
    # The mismatch may be reported before the hang that follows it.
    printed = re.sub(r"(step [\d.]+): rank 0", r"\1 is stuck: rank 0", step.stderr)
    expect_quoted(withdrawn + mismatch, printed)
    ((in_readme, verdict),) = quotes("README.md")
    assert in_readme == launch
    expect_quoted(verdict, printed)


@pytest.mark.slow
def test_the_fix_for_the_mismatch(cluster):
    program = prepare_finetune(cluster)
    (fix,) = blocks(HANGS, "diff")
    before, after = (line[1:] for line in fix.splitlines())
    program.write_text(program.read_text().replace(before, after))
    assert "nccl-diag" not in cluster.run(quotes(HANGS)[0][0], timeout=TIMEOUT).stderr


@pytest.mark.standin
def test_a_slow_node(cluster):
    (launch, note), (status, lags), (check, warning), (rerun, _), (diff, changes) = quotes(SLOW)
    fake_gpus(cluster, n3="warm")
    slowness = '$([ "$SLURMD_NODENAME" = n3 ] && echo gpu || echo none)'
    cluster.write("train.py", f"#!/bin/sh\nID_FILE=id-$SLURM_JOB_ID exec paced.py {slowness}\n")

    step = cluster.start(launch)
    step.wait_for("Next: ")
    expect_quoted(note, step.stderr)
    job = job_of(step)
    expect_quoted(lags, cluster.run(status.replace("1", job)).stdout)
    cluster.write("last-step", str(int(re.findall(r"step (\d+)", step.stdout)[-1]) + 15))
    assert step.wait().status == 0
    expect_quoted(warning, cluster.run(check, status=None).stdout)

    cluster.write("last-step", "18")
    assert "nccl-diag" not in cluster.run(rerun).stderr
    bad, good = (file.parent for file in step.saved("report.json"))
    expect_quoted(changes, cluster.run([*diff.split()[:2], str(good), str(bad)]).stdout)
    for command in blocks(SLOW, "sh")[1:]:
        cluster.run(command.replace("nccl-diag/1.0", str(bad)))


@pytest.mark.standin
def test_a_job_that_died(cluster):
    (report, verdict), (env, warning) = quotes(DIED)
    cluster.write("job.sbatch", "#!/bin/sh\n#SBATCH -N4\nexport NCCL_BUFFSIZE=8M\nsrun train\n")
    expect_quoted(warning, cluster.run(env).stdout)

    job = cluster.run(
        "sbatch --parsable -N4 --wrap 'srun --nccl-diag=off -K train --fault kill'"
    ).stdout.strip()
    wait_until(lambda: not cluster.run("squeue --noheader").stdout, "the job's end")
    done = cluster.run(report.replace("3", job), status=1)
    expect_quoted(verdict, done.stderr + done.stdout)
    cluster.write("dmesg-n3.txt", cluster.run("date '+[%a %b %e %T %Y] eth0: link up'").stdout)
    for command in blocks(DIED, "sh"):
        assert "[rank-died]" in cluster.run(command.replace("slurm-3", f"slurm-{job}"), status=1).stdout


@pytest.mark.slow
def test_a_restart_on_a_spare(cluster):
    """On a GPU it must run alone, since supervise drops a node whose GPU's memory another job holds."""
    ((_, quoted),) = quotes(RESTARTS)
    cluster.set_site("notice=2\n")
    cluster.write("train.py", "#!/bin/sh\nexec resuming.py 10\n")
    cluster.write("job.sbatch", blocks(RESTARTS, "sh")[0])
    log = cluster.write("job.out", "")
    log.chmod(0o666)
    cluster.run("sbatch --output job.out job.sbatch")
    wait_until(lambda: "holds" in log.read_text(), "the first attempt")
    drop_traffic(cluster, "n2", "!= 127.0.0.1")
    wait_until(lambda: "result" in log.read_text(), "the second attempt", TIMEOUT)
    expect_quoted(quoted, log.read_text())
