"""`srun --nccl-diag=on --container-image=...`, with our plugin before Pyxis in plugstack.conf and after it.

Each test runs with the real Pyxis and enroot where they are installed, and everywhere with like_pyxis.c.
"""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness.contained import (
    expect_as_without_us,
    expect_no_files_left,
    expect_rank_2_at_its_line,
    variables_of,
)
from harness.images import Image, installed
from harness.templates import submit
from harness.verdicts import RANK_2

pytestmark = pytest.mark.standin

PYXIS = Path(os.environ.get("E2E_PYXIS", "/usr/local/lib/slurm/spank_pyxis.so"))
ON = "--nccl-diag=on,notice=3"
# These nodes share their disks, and would unpack the image into one folder.
ENROOT = """#!/bin/sh
own={1}/enroot-$(uname -n)
ENROOT_DATA_PATH=$own/data ENROOT_RUNTIME_PATH=$own/run ENROOT_CACHE_PATH=$own/cache exec {0} "$@"
"""


class Site:
    def __init__(self, cluster, monkeypatch, real, ours_first):
        self.cluster, self.real = cluster, real
        theirs = f"required {cluster.stage}/workloads/liblike_pyxis.so\n"
        if real:
            if not PYXIS.exists():
                pytest.skip(f"Pyxis is not installed at {PYXIS}; see E2E_PYXIS")
            cluster.write("enroot", ENROOT.format(installed(cluster, "enroot"), cluster.folder))
            monkeypatch.setenv("PATH", f"{cluster.folder}:{os.environ['PATH']}")  # For slurmd.
            theirs = f"required {PYXIS}\n"
        ours = f"optional {cluster.stage}/lib/nccl-diag/spank_nccl_diag.so site={cluster.site_file}\n"
        cluster.restart(plugstack=ours + theirs if ours_first else theirs + ours)
        cluster.env["SLURM_MPI_TYPE"] = "none"  # The images have no PMIx plugins.

    def srun(self, image):
        if not self.real:
            return f"env PYXIS_CONTAINER_IMAGE={image} srun"
        return f"srun --container-image={image.squash()}"


@pytest.fixture(params=["before-like-pyxis", "after-like-pyxis", "before-pyxis", "after-pyxis"])
def site(cluster, monkeypatch, request):
    return Site(cluster, monkeypatch, "like" not in request.param, "before" in request.param)


def test_a_healthy_job_is_as_without_us(cluster, site):
    srun = site.srun(Image(cluster))
    master = {"NCCL_DIAG_MASTER_ADDR": "n1", "NCCL_DIAG_MASTER_PORT": "9999"}
    plain = cluster.run(f"{srun} -w n[1-2] train", env=master)
    expect_as_without_us(cluster.run(f"{srun} -w n[1-2] {ON} train"), plain)


def test_a_rank_that_falls_behind(cluster, site):
    step = cluster.start(f"{site.srun(Image(cluster))} -N4 {ON},timeout=5 train --fault skip-op")
    expect_rank_2_at_its_line(step, "rank-behind")
    assert step.wait().status != 0
    cluster.expect_no_leftovers()


def test_our_settings_survive_the_images_and_its_own_are_kept(cluster, site):
    theirs = {"LD_PRELOAD": "libdl.so.2", "NCCL_DEBUG": "VERSION", "NCCL_PROFILER_PLUGIN": "none"}
    srun = site.srun(Image(cluster, RANK="99", NCCL_IB_TIMEOUT="5", **theirs))
    cluster.set_site("[gpus=off]\nenv.NCCL_IB_TIMEOUT=21\n")
    step = cluster.run(
        f"{srun} -w n1 -n2 {ON},ranks=torch,probe=gpu sh -c 'train && [ $SLURM_PROCID = 1 ] && env || :'"
    )
    seen = variables_of(step)
    assert (seen["RANK"], seen["NCCL_IB_TIMEOUT"], seen["NCCL_DIAG_USER_PROFILER"]) == ("1", "21", "none")
    assert re.fullmatch(r"libdl\.so\.2:\S+/libnccl-diag-probe\.so", seen["LD_PRELOAD"])
    assert not seen.keys() & {"NCCL_DIAG_PASSAGE", "NCCL_DIAG_PROGRAM"}
    assert step.stdout.count("NCCL version") == 1 and "NCCL INFO" not in step.stdout
    assert step.report("healthy")["sources"] == ["wrappers", "logs"]
    expect_no_files_left(cluster, seen["LD_PRELOAD"])


@pytest.mark.slow
def test_an_image_whose_shell_uses_musl(cluster, site):
    image = Image(cluster)
    image.give_musl_shell()
    srun = site.srun(image)
    quiet = cluster.run(f"{srun} {ON} sh -c 'echo ran'")
    assert (quiet.stdout, quiet.stderr) == ("ran\n", "")
    step = cluster.start(f"{srun} -N4 {ON} sh -c 'train --fault skip-init'")
    expect_rank_2_at_its_line(step, "rank-missing")


def test_the_task_is_as_without_us(cluster, site):
    srun = site.srun(Image(cluster))
    look = "sh -c 'cat; echo \"$0|$1\" $PWD $(($$ - SLURM_TASK_PID)); ls /; cd /proc/$$; ls fd; exit 42'"
    look += " '' 'a b'"
    plain, watched = (cluster.run(f"{srun} {mode} {look}", status=42, input="typed\n") for mode in ("", ON))
    assert watched.stdout == plain.stdout and re.match(r"typed\n\|a b /\S* 0\n", plain.stdout)
    missing = cluster.run(f"{srun} {ON} no-such-program", status=2)
    assert "execve(): no-such-program: No such file or directory" in missing.stderr
    step = cluster.start(
        f"{srun} {ON} sh -c 'trap \"exit 7\" USR1; echo ready; while sleep 0.1; do :; done; exit 7'"
    )
    step.wait_for("ready")
    cluster.run(f"scancel --signal={signal.SIGUSR1} --partition=main")
    assert step.wait().status == 7


def test_pyxiss_other_options(cluster, site):
    """A read-only container as its own root, which a second step joins by name."""
    if not site.real:
        pytest.skip("only Pyxis has them")
    options = "--container-name=kept --container-remap-root --container-readonly"
    first = f"{site.srun(Image(cluster))} {options} --overlap sh -c 'echo ready; sleep 600'"
    # Not with ":exec": on a busy host enroot now and then overlooks a running container, and that would fail.
    second = f"srun {ON} --container-name=kept --overlap train --fault skip-op"
    step = cluster.start(["salloc", "-QN4", "sh", "-c", f"{first} & read line; {second}"])
    step.wait_for("ready", count=4)
    step.send("\n")
    assert step.verdict("rank-behind")["culprits"] == RANK_2
    assert step.verdict()["place"].startswith("train_faults.cpp:") and "NCCL INFO" not in step.stdout


@pytest.mark.slow
def test_multi_prog_runs_quietly(cluster, site):
    cluster.write("programs", "0-1 /app/train\n")
    step = cluster.run(f"{site.srun(Image(cluster))} -N2 {ON} --multi-prog programs")
    assert "train: 2 ranks" in step.stdout and not re.search("nccl-diag|ld.so|error", step.stderr)


def test_the_template(cluster, monkeypatch):
    Site(cluster, monkeypatch, real=True, ours_first=True)
    assert "train: 2 ranks" in submit(cluster, "pyxis", f"{Image(cluster).squash()} train --steps 1")
    (report,) = cluster.folder.glob("nccl-diag/*/report.json")
    assert json.loads(report.read_text())["sources"] == ["wrappers", "logs"]
