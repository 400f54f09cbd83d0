"""`srun nccl-diag run -- apptainer exec IMAGE ...` as an ordinary user, and the same with the plugin."""

import os
import re

import pytest

from harness import slow
from harness.contained import (
    expect_as_without_us,
    expect_rank_2_at_its_line,
    variables_of,
)
from harness.images import Image, installed
from harness.stage import BUILD

pytestmark = pytest.mark.standin

RUN = "nccl-diag run --nccl-diag=on,notice=3 --"
# Where scripts/setup puts it, which may be closed to the cluster's user.
SET_UP = BUILD / "venv/apptainer"


@pytest.fixture(autouse=True)
def apptainer(cluster):
    if (SET_UP / "bin/apptainer").exists() and os.geteuid() == 0:
        cluster.as_root(f"mkdir /run/apptainer; mount --bind {SET_UP} /run/apptainer")
        cluster.env["PATH"] += ":/run/apptainer/bin"
    installed(cluster, "apptainer")
    cluster.env["SLURM_MPI_TYPE"] = "none"  # The images have no PMIx plugins.


@pytest.mark.parametrize("options", ["", "--cleanenv", "--containall", "--compat"])
def test_a_healthy_job_is_as_without_us(cluster, options):
    job = f"apptainer exec {options} {Image(cluster)} train"
    ranks = "--env NCCL_DIAG_RANK=$SLURM_PROCID,NCCL_DIAG_WORLD_SIZE=2"
    ranks += ",NCCL_DIAG_MASTER_ADDR=n1,NCCL_DIAG_MASTER_PORT=9999"
    plain = cluster.run(["srun", "-w", "n[1-2]", "sh", "-c", job.replace(" exec ", f" exec {ranks} ")])
    expect_as_without_us(cluster.run(f"srun -w n[1-2] {RUN} {job}"), plain)


@pytest.mark.parametrize("options", [slow("--cleanenv"), "--containall"])
def test_a_rank_that_falls_behind(cluster, options):
    ending = RUN.replace("notice=3", "notice=3,timeout=5")
    step = cluster.start(f"srun -N4 {ending} apptainer exec {options} {Image(cluster)} train --fault skip-op")
    expect_rank_2_at_its_line(step, "rank-behind")
    assert step.wait().status != 0
    cluster.expect_no_leftovers()


@pytest.mark.slow
def test_stacks_from_an_image_file_that_only_the_container_may_read(cluster):
    if not os.path.exists("/dev/fuse") or os.geteuid() != 0:
        pytest.skip("needs FUSE, and root to give the cluster the usual /dev/fuse")
    image = Image(cluster)
    cluster.run(f"apptainer -s build --mksquashfs-args '-noD -noF' image.sif {image}")
    cluster.as_root("mknod -m 666 /run/fuse c 10 229; mount --bind /run/fuse /dev/fuse")
    step = cluster.start(f"srun -N4 {RUN} apptainer run image.sif --fault skip-init")
    expect_rank_2_at_its_line(step, "rank-missing")
    assert len(cluster.processes("squashfuse_ll")) == 4


@pytest.mark.spin
@pytest.mark.slow
def test_with_the_plugin_and_from_a_script(cluster):
    cluster.write("job", f'#!/bin/sh\nsingularity -q exec -e {Image(cluster)} train "$@"\n')
    step = cluster.start("srun -N4 --nccl-diag=on,notice=3 ./job --fault skip-op")
    expect_rank_2_at_its_line(step, "rank-behind")


@pytest.mark.parametrize("options", ["", "--cleanenv"])
def test_our_settings_survive_the_images_and_the_users_survive_ours(cluster, options):
    image = Image(cluster, RANK="99", LD_PRELOAD="libdl.so.2")
    image.write("etc/nccl.conf", "NCCL_DEBUG=VERSION\n")
    job = f"apptainer exec {options} --env MASTER_PORT=1234 {image} sh -c 'train && env'"
    awkward = {"ASAN_OPTIONS": "a='$x'"}
    plain = cluster.run(job.replace("train &&", "RANK=0 train &&"), env=awkward, node="n1")
    step = cluster.run(f"nccl-diag run --nproc-per-node 1 -- {job}", env=awkward, node="n1")
    seen = variables_of(step)
    assert (seen["RANK"], seen["MASTER_PORT"]) == ("0", "1234")
    assert seen["LD_PRELOAD"] == "libdl.so.2:/.nccl-diag/${PLATFORM}/libnccl-diag-probe.so"
    assert (
        seen["ASAN_OPTIONS"]
        == ("" if options else variables_of(plain)["ASAN_OPTIONS"] + ":") + "verify_asan_link_order=0"
    )
    assert not seen.keys() & {"NCCL_DIAG_PASSAGE", "NCCL_DIAG_PROGRAM"}
    assert step.stdout.count("NCCL version") == 1 and "NCCL INFO" not in step.stdout
    assert step.stderr == plain.stderr
    cluster.expect_no_leftovers()


def test_the_images_own_log_file_is_left_to_it_and_read(cluster):
    image = Image(cluster, NCCL_DEBUG="INFO", NCCL_DEBUG_FILE="/tmp/own.log")
    script = 'train --step-seconds 0.3 && grep -c "NCCL INFO" /tmp/own.log'
    job = f"apptainer exec --contain {image} sh -c '{script}'"
    step = cluster.run(f"{RUN} {job}", node="n1")
    assert int(step.stdout.splitlines()[-1]) > 0 and "logs" in step.report("healthy")["sources"]


@pytest.mark.slow
def test_an_image_whose_shell_uses_musl(cluster):
    image = Image(cluster)
    image.give_musl_shell()
    quiet = cluster.run(f"{RUN} apptainer exec {image} sh -c 'echo ran'")
    assert (quiet.stdout, quiet.stderr) == ("ran\n", "")
    step = cluster.start(f"srun -N4 {RUN} apptainer exec -C {image} sh -c 'train --fault skip-init'")
    expect_rank_2_at_its_line(step, "rank-missing")


@pytest.mark.parametrize(
    ("launcher", "options"),
    [
        (RUN, "--writable --no-home --no-mount cwd --cwd /"),
        (RUN, "-ew --home /home --cwd /"),
        ("nccl-diag run --nccl-diag=on,probe=off --", "--containall"),
        ("srun --nccl-diag=on,probe=off", "--containall"),
    ],
)
@pytest.mark.slow
def test_what_takes_no_probe_runs_without_a_complaint(cluster, launcher, options):
    job = f"apptainer exec {options} {Image(cluster)} train"
    plain, step = cluster.run(job, node="n1"), cluster.run(f"{launcher} {job}", node="n1")
    assert step.stdout == plain.stdout
    assert re.sub("nccl-diag: .* only init and stacks.*\n", "", step.stderr) == plain.stderr


def test_statuses_input_and_other_subcommands_are_apptainers_own(cluster):
    image = Image(cluster)
    step = cluster.run(f"{RUN} apptainer exec {image} sh -c 'cat; exit 42' -w", status=42, input="typed\n")
    assert (step.stdout, step.stderr) == ("typed\n", "")
    for words in ("--version", "exec", "exec no-such-image true", f"inspect --runscript {image}"):
        plain, watched = (cluster.run(f"{first} apptainer {words}", status=None) for first in ("", RUN))
        assert (watched.status, watched.stdout, watched.stderr) == (plain.status, plain.stdout, plain.stderr)
