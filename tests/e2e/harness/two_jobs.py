"""A healthy job and one that hangs, side by side, to which a test does something before they go on."""

import json
import os
import re
import shlex
from typing import Any

import psutil
import pytest

from .cluster import Cluster
from .command import Command
from .waiting import wait_until

NEEDS_ROOT = pytest.mark.skipif(os.geteuid() != 0, reason="needs root for mounts and a second user")
VERDICT = r"^nccl-diag: step .*\[([a-z0-9-]+)\]$"
RANKS = 3
RANK_1 = [{"rank": 1, "host": "n2"}]


class Job:
    """Three ranks of phases.py on n1 to n3, which report into the folder `name`."""

    def __init__(self, cluster: Cluster, name: str, phases: str, options: str, launch: str = "") -> None:
        self.cluster, self.name = cluster, name
        launch = launch or "srun -w n[1-3] --mpi=none {option} {program}"
        option = f"--nccl-diag=on,dir={name},{options}"
        command = shlex.split(launch.format(option=option, program=f"phases.py {phases}"))
        self.step: Command = cluster.start(command, env={"ID_FILE": f"{name}.id"})

    def processes(self, name: str = "", task: int | None = None) -> list[psutil.Process]:
        def is_ours(process: psutil.Process) -> bool:
            try:
                return bool(process.environ().get("ID_FILE") == f"{self.name}.id")
            except psutil.Error:
                return False

        return list(filter(is_ours, self.cluster.processes(name, task)))

    def oldest(self, name: str, task: int | None = None) -> psutil.Process:
        """Not one of the children that it forks."""
        found = wait_until(lambda: self.processes(name, task), name)
        return next(one for one in found if one.ppid() not in [other.pid for other in found])

    def number(self) -> str:
        return str(self.oldest("python3", task=0).environ()["SLURM_JOB_ID"])

    def port(self) -> int:
        words = self.oldest("nccl-diag-agent", task=0).cmdline()
        return int(words[words.index("--collector") + 1].rpartition(":")[2])

    def reporting_tasks(self, state: str = "collective") -> int:
        """How many ranks `nccl-diag status` shows with these words in their state."""
        status = self.cluster.run(f"nccl-diag status --json {self.number()}", status=None).stdout
        return sum(state in rank["nccl"] for rank in json.loads(status)["ranks"]) if status else 0

    def verdicts(self) -> list[str]:
        return re.findall(VERDICT, self.step.stderr, re.MULTILINE)

    def saved(self, name: str) -> int:
        return len(list(self.cluster.folder.glob(f"{self.name}/*/{name}")))

    def report(self) -> Any:
        """The verdict that `nccl-diag report` draws from what has been saved."""
        (folder,) = self.cluster.folder.glob(f"{self.name}/[0-9]*")
        report = self.cluster.run(["nccl-diag", "report", "--json", str(folder)], status=None)
        return json.loads(report.stdout)["verdict"]

    def expect_success(self, ranks: int = RANKS) -> None:
        assert (self.step.wait().status, self.step.stdout) == (0, "ready\n" * ranks + "done\n" * ranks)
        assert self.verdicts() == []

    def cancel(self) -> None:
        self.cluster.run(f"scancel {self.number()}")
        self.step.wait()


class TwoJobs:
    """After go(), all wait for rank 1: in `healthy` it works until finish(), and in `hung` it never comes."""

    def __init__(self, cluster: Cluster, options: str = "", launch: str = "", first: str = "") -> None:
        self.cluster = cluster
        start = f"init reduce say=ready rest_until=go {first}"
        work = f"{start} 1:work_until=finish reduce reduce say=done"
        self.healthy = Job(cluster, "healthy", work, f"notice=3,grace=1,timeout=3,{options}", launch)
        self.hung = Job(cluster, "hung", f"{start} 1:block reduce", f"notice=3,{options}", launch)
        self.both = [self.healthy, self.hung]
        for job in self.both:
            job.step.wait_for("^ready$", count=RANKS)

    def wait_until_watched(self) -> None:
        wait_until(lambda: all(job.reporting_tasks() == RANKS for job in self.both), "all tasks to report")

    def go(self) -> None:
        (self.cluster.folder / "go").touch()

    def expect_verdict(self) -> None:
        self.hung.step.wait_for(r"rank 1 on n2 .*\[rank-behind\]$")
        assert self.hung.verdicts() == ["rank-behind"]

    def finish(self) -> None:
        """The healthy job ends as if nothing had happened, and neither leaves a process or a drained node."""
        (self.cluster.folder / "finish").touch()
        self.healthy.expect_success()
        if self.hung.step.running:
            self.hung.cancel()
        expect_clean(self.cluster)


def expect_clean(cluster: Cluster) -> None:
    cluster.expect_no_leftovers(timeout=60)
    wait_until(lambda: cluster.run("sinfo -ho %t").stdout == "idle\n", "idle nodes")
