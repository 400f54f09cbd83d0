"""The log that NCCL_DIAG_LOG turns on, for those who debug the agent, the collector and `run`."""

import re
import stat

import pytest

from harness import wait_until

pytestmark = pytest.mark.standin


def logs_of(cluster, program):
    return "".join(path.read_text() for path in cluster.folder.glob(f"logs/{program}.*.log"))


def test_each_process_logs_its_part_in_a_hang_to_a_private_file(cluster):
    srun = "srun -N2 --nccl-diag=on,notice=2,grace=1,timeout=3"
    step = cluster.start(f"{srun} phases.py init reduce 1:block reduce", env={"NCCL_DIAG_LOG": "logs"})
    assert step.wait().status != 0
    wait_until(lambda: "exiting" in logs_of(cluster, "collector"), "the collector's last line")
    for event in (
        "task 1 connected",
        "asked task 1 for stacks",
        "decided on rank-behind",
        "report.json: done",
    ):
        assert event in logs_of(cluster, "collector")
    for event in (
        "connected to the collector",
        "handed over a ledger",
        "stacks of process",
        "sending signal 15",
    ):
        assert event in logs_of(cluster, "agent")
    files = list(cluster.folder.glob("logs/*"))
    assert [stat.S_IMODE(path.stat().st_mode) for path in files] == [0o600] * 3
    cluster.expect_no_leftovers()


def test_run_logs_no_secret_argument_or_key(cluster):
    env = {"NCCL_DIAG_LOG": "logs", "NCCL_DIAG_SECRET": "hunter2"}
    step = cluster.run(["nccl-diag", "run", "--", "sh", "-c", "sleep 1", "--token=hunter2"], env=env)
    wait_until(lambda: "exiting" in logs_of(cluster, "run"), "the last line of run")
    assert "ended with wait status 0x0" in logs_of(cluster, "run") and step.stderr == ""
    assert not re.search("hunter2|[0-9a-f]{32}", logs_of(cluster, "*"))


@pytest.mark.parametrize("folder", ["", "/proc/no/such/folder"])
def test_a_log_that_is_off_or_cannot_be_written_leaves_no_trace(cluster, folder):
    step = cluster.run("nccl-diag run -- echo done", env={"NCCL_DIAG_LOG": folder})
    assert (step.stdout, step.stderr) == ("done\n", "")
    assert list(cluster.folder.rglob("*.*.*.*.log")) == []
    cluster.expect_no_leftovers()
