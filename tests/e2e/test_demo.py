"""`nccl-diag demo` catches its job's hang where it can, and otherwise says why it shows a recording."""

import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import ON_GPU, SOURCE, wait_until
from harness.faults import fake_gpus
from harness.pythons import python_named

RECORDING = "from a recording"
# Three ranks import PyTorch at once, beside other tests.
TIMEOUT = 180


@pytest.fixture(autouse=True)
def own_temporary_folder(cluster):
    cluster.env["TMPDIR"] = str(cluster.folder)


def give_python(cluster, job):
    """Puts a python3 on PATH that has PyTorch, and for which the demo's job is this shell command."""
    cluster.write("python3", f'#!/bin/sh\n[ "$1" != -c ] || exit 0\n{job}\n')
    cluster.env["PATH"] = f"{cluster.folder}:{cluster.env['PATH']}"


def expect_verdict(output):
    """The verdict must name the lines of the job as it is now, also if it comes from the recording."""
    source = (SOURCE / "src/demo/demo.py").read_text().splitlines()
    collective, call, backward = (
        next(number for number, line in enumerate(source, 1) if code in line)
        for code in ("dist.all_reduce(", "log_loss(loss.", ".backward()")
    )
    assert re.search(rf"^ +{call} +log_loss\(loss", output, re.M)
    assert re.search(r"^nccl-diag: .* rank 0 .*\[collective-mismatch\]$", output, re.M)
    assert re.search(rf"rank 0 +all_reduce .*demo.py:{call} train > demo.py:{collective} log_loss", output)
    assert re.search(rf"ranks 1-2 +all_reduce .*demo.py:{backward} train", output)
    page = Path(re.search(r"Report: (\S+)", output)[1])
    assert "collective-mismatch" in page.read_text()


@pytest.mark.parametrize("launch", ["", pytest.param("srun --nccl-diag=watch", marks=pytest.mark.slow)])
def test_the_job_is_run_and_caught(cluster, launch):
    if not ON_GPU:
        fake_gpus(cluster)
        python = python_named(cluster, "torch")
        give_python(
            cluster, f'OMP_NUM_THREADS=1 exec {python} {cluster.stage}/workloads/cuda_on_standin.py "$@"'
        )
    for_other_jobs = {
        "NCCL_DIAG": "off",
        "NCCL_SOCKET_IFNAME": "ib9",
        "MASTER_ADDR": "elsewhere",
        "RANK": "7",
    }
    demo = cluster.run(f"{launch} nccl-diag demo --wait 150", env=for_other_jobs, timeout=TIMEOUT)
    assert "Running it on real NCCL" in demo.stdout and RECORDING not in demo.stdout
    expect_verdict(demo.stdout)
    assert "nccl-diag: step" not in demo.stderr
    cluster.expect_no_leftovers()


def test_the_recording_when_asked_for(cluster):
    give_python(cluster, "touch ran")
    output = cluster.run("nccl-diag demo --recorded").stdout
    assert RECORDING in output and "Running" not in output and not (cluster.folder / "ran").exists()
    expect_verdict(output)


@pytest.mark.parametrize("folder", ["", "/nonexistent", "/etc/passwd"])
def test_a_temporary_folder_that_cannot_be_used_is_passed_over(cluster, folder):
    output = cluster.run("nccl-diag demo --recorded", env={"TMPDIR": folder}).stdout
    expect_verdict(output)
    shutil.rmtree(re.search(r"Report: (/tmp/nccl-diag-demo-\w+)/", output)[1])


@pytest.mark.standin
class TestWithoutTheJob:
    def expect_recording(self, cluster, reason, options="", env=None):
        output = cluster.run(f"nccl-diag demo {options}", env=env).stdout
        assert reason in output and RECORDING in output
        expect_verdict(output)
        cluster.expect_no_leftovers()

    def test_no_gpu(self, cluster):
        self.expect_recording(cluster, "No NVIDIA GPU")

    def test_a_driver_that_hangs(self, cluster):
        fake_gpus(cluster, all="hangs")
        self.expect_recording(cluster, "No NVIDIA GPU", "--wait 1")

    def test_no_pytorch(self, cluster):
        fake_gpus(cluster)
        self.expect_recording(cluster, "no PyTorch", env={"PATH": f"{cluster.stage}/bin:/usr/bin:/bin"})

    @pytest.mark.parametrize("visible", ["", "1", "-1,0", "GPU-1f"])
    def test_a_gpu_that_is_in_use_or_hidden_is_left_alone(self, cluster, visible):
        fake_gpus(cluster, all="full")
        give_python(cluster, "touch ran")
        self.expect_recording(cluster, "in use", env={"CUDA_VISIBLE_DEVICES": visible})
        assert not (cluster.folder / "ran").exists()

    def test_a_job_that_fails_is_quoted(self, cluster):
        fake_gpus(cluster, all="full")
        give_python(cluster, 'echo "RuntimeError: on GPU $CUDA_VISIBLE_DEVICES" >&2; exit 1')
        self.expect_recording(cluster, "RuntimeError: on GPU 0", env={"CUDA_VISIBLE_DEVICES": "1,0"})

    def test_a_job_that_is_slow_to_start_is_ended(self, cluster):
        fake_gpus(cluster)
        give_python(cluster, "exec sleep 600")
        self.expect_recording(cluster, "--wait", "--wait 2")

    def test_an_interruption_ends_the_job(self, cluster):
        fake_gpus(cluster)
        give_python(cluster, "touch ran$RANK; exec sleep 600")
        demo = cluster.start("nccl-diag demo --wait 5m")
        wait_until((cluster.folder / "ran2").exists, "the last rank")
        demo.signal(signal.SIGINT)
        assert demo.wait().status != 0 and RECORDING not in demo.stdout
        cluster.expect_no_leftovers()
