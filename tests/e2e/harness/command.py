"""A command that runs on the cluster, and what it has printed and saved so far."""

import json
import re
import signal
import subprocess
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

import psutil

from .waiting import DEFAULT_TIMEOUT, wait_until


@dataclass(frozen=True)
class Line:
    text: str
    stream: str
    at: float  # Seconds since the command started.


class Command:
    def __init__(
        self, argv: list[str], folder: Path, env: dict[str, str], stdin: int, passed: tuple[int, ...] = ()
    ) -> None:
        self.folder = folder
        self.lines: list[Line] = []
        self._began = time.monotonic()
        self.process = subprocess.Popen(
            argv,
            cwd=folder,
            env=env,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
            pass_fds=passed,
        )
        pipes = {"stdout": self.process.stdout, "stderr": self.process.stderr}
        self._readers = [
            threading.Thread(target=self._read, args=each, daemon=True) for each in pipes.items()
        ]
        for reader in self._readers:
            reader.start()

    def _read(self, stream: str, pipe: IO[bytes]) -> None:
        with pipe:
            for raw in pipe:
                line = Line(raw.decode(errors="replace"), stream, self.elapsed)
                self.lines.append(line)
                print(f"{line.at:6.2f} {stream}: {line.text.rstrip()}")  # Shown if the test fails.

    def _text(self, stream: str) -> str:
        return "".join(line.text for line in self.lines if line.stream == stream)

    @property
    def stdout(self) -> str:
        return self._text("stdout")

    @property
    def stderr(self) -> str:
        """Without srun's lines on queueing, which depend on how soon the last job was cleared away."""
        return re.sub(
            r"srun: job \d+ (queued and waiting for|has been allocated) resources\n", "", self._text("stderr")
        )

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def status(self) -> int | None:
        """None while it runs; minus the signal's number if one killed it."""
        return self.process.poll()

    @property
    def running(self) -> bool:
        """Also true while something that it left behind holds its output open."""
        return self.status is None or any(reader.is_alive() for reader in self._readers)

    def send(self, text: str, close: bool = False) -> None:
        assert self.process.stdin is not None
        self.process.stdin.write(text.encode())
        self.process.stdin.flush()
        if close:
            self.process.stdin.close()

    def signal(self, number: int) -> None:
        # Our child only enters the cluster's namespaces; its child is the command.
        wait_until(psutil.Process(self.process.pid).children, "the command to start")[0].send_signal(number)
        if number == signal.SIGCONT:  # It has stopped itself along with the command.
            self.process.send_signal(number)

    def wait(self, timeout: float = DEFAULT_TIMEOUT) -> Self:
        wait_until(lambda: not self.running, "the command to end", timeout)
        return self

    def wait_for(self, pattern: str, count: int = 1, timeout: float = DEFAULT_TIMEOUT) -> Line:
        """The `count`th line, of either stream, in which the regular expression is found."""

        def poll() -> Line | None:
            over = not self.running
            found = [line for line in self.lines if re.search(pattern, line.text)][count - 1 :]
            assert found or not over, f"it ended with status {self.status} before printing {pattern!r}"
            return found[0] if found else None

        return wait_until(poll, repr(pattern), timeout)

    def saved(self, name: str) -> list[Path]:
        """The files of that name that steps started from the test's folder have left, newest last."""
        files = self.folder.glob(f"nccl-diag/*/{name}")
        return sorted(files, key=lambda file: file.stat().st_mtime_ns)

    def report(self, cause: str | None = None, timeout: float = DEFAULT_TIMEOUT) -> Any:
        """Waits for the newest report.json, and for its verdict to have `cause` if one is given."""

        def poll() -> Any:
            over = not self.running
            reports = [json.loads(file.read_text()) for file in self.saved("report.json")[-1:]]
            verdicts = [report["verdict"] for report in reports]
            if verdicts and cause in (None, verdicts[0]["cause"]):
                return reports[0]
            assert not over, f"it ended with status {self.status} and the verdict {verdicts}"
            return None

        return wait_until(poll, f"a report with the cause {cause or 'of any kind'}", timeout)

    def verdict(self, cause: str | None = None, timeout: float = DEFAULT_TIMEOUT) -> Any:
        return self.report(cause, timeout)["verdict"]
