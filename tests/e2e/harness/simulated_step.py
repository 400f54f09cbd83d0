"""The real collector, started as srun starts it, with simulated agents on loopback. It needs no Slurm."""

import os
import pwd
import resource
import secrets
import socket
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Self

from .command import Command
from .stage import BUILD

GPUS_PER_NODE = 8
STEP = "0.0"  # Slurm has no job 0.


def node_of(rank: int) -> str:
    return f"gpu{rank // GPUS_PER_NODE:05}"


class SimulatedStep:
    """See benchmarks/simulator/job.h for the job and its faults."""

    def __init__(
        self,
        folder: Path,
        tasks: int,
        ranks_per_task: int,
        fault: str,
        settings: str = "on",
        open_files: int | None = None,
    ) -> None:
        self.ranks = tasks * ranks_per_task
        self.culprit = self.ranks * 5 // 7
        max_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        if max_files < tasks + 64:
            raise OSError(f"{tasks} simulated tasks need as many open files, and ulimit -Hn is {max_files}")
        env = os.environ | {"NCCL_DIAG_KEY": secrets.token_hex(32)}
        self._control, collectors_end = socket.socketpair()
        with socket.create_server(("127.0.0.1", 0), backlog=65535) as listener, collectors_end:
            self.port = listener.getsockname()[1]
            passed = (listener.fileno(), collectors_end.fileno())
            collector = (
                f"--listen-fd {passed[0]} --control-fd {passed[1]} --step {STEP} --kill-wait 30 "
                f"--settings {settings},dir={folder}/nccl-diag"
            ).split()
            program = str(BUILD / "libexec/nccl-diag/nccl-diag-collector")
            limit = ["prlimit", f"--nofile={open_files or max_files}"]
            self.collector = Command([*limit, program, *collector], folder, env, DEVNULL, passed)
        nodes = "".join(node_of(task * ranks_per_task) + "\n" for task in range(tasks))
        self._control.sendall(nodes.encode() + b"\n")
        agents = (
            f"--collector 127.0.0.1:{self.port} --tasks {tasks} --ranks-per-task {ranks_per_task} "
            f"--fault {fault} --culprit {self.culprit}"
        ).split()
        program = str(BUILD / "benchmarks/simulated_agents")
        self.agents = Command(["prlimit", f"--nofile={max_files}", program, *agents], folder, env, PIPE)

    def hang(self) -> None:
        self.agents.send("\n")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for command in (self.collector, self.agents):
            command.process.kill()
            command.wait()
        self.agents.send("", close=True)
        self._control.close()
        Path(pwd.getpwuid(os.geteuid()).pw_dir, ".nccl-diag", STEP).unlink(missing_ok=True)
