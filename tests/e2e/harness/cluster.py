"""One private Slurm cluster, started by scripts/cluster."""

import contextlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

from .command import Command
from .stage import SOURCE, job_environment, stage_build
from .waiting import DEFAULT_TIMEOUT, wait_until

SCRIPT = str(SOURCE / "scripts/cluster")
USER = "alice" if os.geteuid() == 0 else None
LOGIN_ADDRESS = "10.77.0.254"
SLURMD_PORT = 6818
DAEMONS = {"munged", "slurmctld", "slurmscriptd", "slurmd"}


def special_files(folder: str, names: list[str]) -> list[str]:
    """Sockets and pipes, which cannot be copied."""
    return [name for name in names if (file := Path(folder, name)).is_socket() or file.is_fifo()]


class Cluster:
    """Nodes n1 to n4 have the host names gpu01 to gpu04 and the addresses 10.77.0.1 to 10.77.0.4."""

    def __init__(self) -> None:
        self._top = Path(tempfile.mkdtemp(prefix="nccl-diag-e2e.", dir="/tmp"))
        self._top.chmod(0o755)
        self.stage = self._top / "build"
        self.dir = self._top / "slurm"
        self.site_file = self._top / "site.conf"
        self.folder = self._top  # Each test gets its own, in which its commands start.
        self.env: dict[str, str] = {}
        self.commands: list[Command] = []
        self._modified = True

    def start(
        self,
        command: str | list[str],
        env: dict[str, str] | None = None,
        user: str | None = USER,
        node: str | None = None,
        stdin: int = subprocess.PIPE,
    ) -> Command:
        """Starts a command on the login host. A string is split as a shell would, but no shell runs it."""
        words = shlex.split(command) if isinstance(command, str) else command
        print(f"$ {shlex.join(words)}")
        where = [*(["-u", user] if user and USER else []), *(["-n", node] if node else [])]
        argv = [SCRIPT, "run", str(self.dir), *where, "--", *words]
        self.commands.append(Command(argv, self.folder, self.env | (env or {}), stdin))
        return self.commands[-1]

    def run(
        self,
        command: str | list[str],
        status: int | None = 0,
        input: str = "",
        timeout: float = DEFAULT_TIMEOUT,
        **options: Any,
    ) -> Command:
        """Runs a command to its end, and checks its status unless that is None."""
        started = self.start(command, **options)
        with contextlib.suppress(BrokenPipeError):
            started.send(input, close=True)
        started.wait(timeout)
        assert status in (None, started.status), f"status {started.status}: {started.stderr}"
        return started

    def as_root(self, script: str, node: str | None = None) -> Command:
        """Runs shell commands as root. The next test gets a new cluster, so changes need no undoing."""
        self._modified = True
        return self.run(["sh", "-ec", script], user=None, node=node)

    def block_peers(self, node: str, direction: str, action: str = "drop") -> Callable[[], object]:
        """Stops new connections between `node` and the others, "in" or "out", but not Slurm's own.

        Returns the function that heals it.
        """
        hook, peer = {"in": ("input", "iif eth0 ip saddr"), "out": ("output", "oif eth0 ip daddr")}[direction]
        rule = f"{peer} != {LOGIN_ADDRESS} tcp dport != {SLURMD_PORT} tcp flags & (syn | ack) == syn {action}"
        table = f"table ip {hook}s {{ chain c {{ type filter hook {hook} priority 0; {rule}; }}; }}"
        self.as_root(f"nft {shlex.quote(table)}", node)
        return lambda: self.as_root(f"nft delete table ip {hook}s", node)

    def remount(self, node: str, script: str) -> None:
        """Restarts a node's slurmd with mounts of its own, which the shell commands have changed."""
        old = next(daemon for daemon in self.processes("slurmd") if node in daemon.cmdline())
        old.terminate()
        wait_until(lambda: old not in self.processes("slurmd"), "slurmd to end")
        private = shlex.quote(f"{script}\ncd {self.dir}/root; . ../env; slurmd -N {node}")
        self.as_root(f"PATH=$PATH:/usr/sbin unshare --mount sh -ec {private}", node)
        listening = ["ss", "-Hltn", f"sport = {SLURMD_PORT}"]
        wait_until(lambda: self.run(listening, node=node).stdout, "slurmd to listen")

    def write(self, name: str, text: str) -> Path:
        """Puts an executable file in the test's folder."""
        file = self.folder / name
        file.write_text(text)
        file.chmod(0o755)
        return file

    def which(self, program: str) -> str:
        return self.run(["sh", "-c", f"command -v {program}"]).stdout.strip()

    def set_site(self, text: str) -> None:
        self.site_file.write_text(text)
        self.site_file.chmod(0o644)

    def processes(self, name: str = "", task: int | None = None) -> list[psutil.Process]:
        """The cluster's live processes whose program's name ends in `name`, of one task or of all."""
        namespace = os.readlink(f"/proc/{self._init_pid()}/ns/pid")
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                if os.readlink(f"/proc/{pid}/ns/pid") != namespace:
                    continue
                process = psutil.Process(pid)
                if process.cmdline()[0].endswith(name) and (
                    task is None or process.environ().get("SLURM_PROCID") == str(task)
                ):
                    found.append(process)
        return found

    def leftovers(self) -> list[str]:
        """The command lines of whatever runs besides the cluster itself."""
        init = self._init_pid()
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                words = process.cmdline()
                own = process.pid == init or (process.ppid() == init and words == ["sleep", "infinity"])
                if words and not own and process.name() not in DAEMONS:
                    found.append(shlex.join(words))
        return found

    def expect_no_leftovers(self, timeout: float = 15) -> None:
        """Passes at the first moment with no process left, since Slurm may start an epilog later."""
        try:
            wait_until(lambda: not self.leftovers(), "processes to end", timeout)
        except TimeoutError:
            raise AssertionError(self.leftovers()) from None

    def restart(self, nodes: int = 4, slurm_conf: str = "", plugstack: str | None = None) -> None:
        """Replaces the cluster, for this test only, by one with more settings or other plugins."""
        self._modified = True
        self._stop()
        if not self.stage.exists():
            stage_build(self.stage)
            self.dir.mkdir()
            self.dir.chmod(0o755)
        plugin = f"optional {self.stage}/lib/nccl-diag/spank_nccl_diag.so site={self.site_file}\n"
        for name, text in {
            "plugstack": plugin if plugstack is None else plugstack,
            "extra": slurm_conf,
        }.items():
            (self.dir / f"{name}.conf").write_text(text)
            (self.dir / f"{name}.conf").chmod(0o644)
        options = ["--nodes", str(nodes), "--until-exit-of", str(os.getpid())]
        if packages := os.environ.get("E2E_PACKAGES"):
            options += ["--packages", packages]
        subprocess.run([SCRIPT, "up", self.dir, *options], check=True, timeout=180)

    def begin_test(self) -> None:
        if self._modified:
            self.restart()
            self._modified = False
        home = self.dir / "home" / USER if USER else self._top
        self.folder = Path(tempfile.mkdtemp(prefix="test.", dir=home))
        os.chown(self.folder, home.stat().st_uid, home.stat().st_gid)
        self.env = job_environment(self.stage) | {"HOME": str(self.folder)}

    def end_test(self, keep_in: Path | None, failed: bool = False) -> None:
        modified, self._modified = self._modified, True
        if keep_in:
            if failed:
                look = "for job in $(squeue -ho %i); do nccl-diag status --stacks $job; done"
                self.run(["sh", "-c", look], status=None)
            shutil.copytree(self.folder, keep_in, symlinks=True, ignore=special_files, dirs_exist_ok=True)
        with contextlib.suppress(TimeoutError):
            if self.leftovers():
                # Slurm's own way first, so that the plugin removes its files.
                self.run("scancel --partition=main", status=None, user=None, timeout=10)
                wait_until(lambda: not self.leftovers(), "the jobs to end", 6)
            wait_until(self._idle, "idle nodes", 3)
            self._modified = modified
        if self._modified:
            self._stop()
        self.commands.clear()
        self.site_file.unlink(missing_ok=True)
        shutil.rmtree(self.folder)

    def remove(self) -> None:
        self._stop()
        shutil.rmtree(self._top)

    def _idle(self) -> bool:
        argv = [SCRIPT, "run", str(self.dir), "--", "sh", "-c", "squeue -h; sinfo -ho %t"]
        return subprocess.run(argv, capture_output=True, timeout=DEFAULT_TIMEOUT).stdout == b"idle\n"

    def _init_pid(self) -> int:
        return int((self.dir / "init").read_text().split()[0])

    def _stop(self) -> None:
        subprocess.run([SCRIPT, "down", self.dir], check=True, timeout=DEFAULT_TIMEOUT)
        for command in self.commands:
            command.process.kill()
            command.process.wait(DEFAULT_TIMEOUT)
