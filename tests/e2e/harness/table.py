"""With --table, pytest ends with a Markdown table: each test, its result, and the verdicts that it saw."""

import re
from collections.abc import Iterable

import pytest

from .command import Command


def verdicts_reported(commands: Iterable[Command]) -> str:
    first_seen: dict[str, float] = {}
    for command in commands:
        for line in command.lines:
            if found := re.search(r"nccl-diag: .*\[([a-z0-9-]+)\]$", line.text.rstrip()):
                first_seen.setdefault(found[1], line.at)
    return ", ".join(f"`{cause}` {at:.1f} s" for cause, at in first_seen.items())


class ResultTable:
    def __init__(self) -> None:
        self._results: dict[str, str] = {}
        self._verdicts: dict[str, str] = {}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            self._results[report.nodeid] = report.outcome
        self._verdicts[report.nodeid] = str(dict(report.user_properties).get("verdicts", ""))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        terminalreporter.line("\n| Test | Result | Reported, after srun started |\n|---|---|---|")
        for test, result in sorted(self._results.items()):
            name = test.partition("::test_")[2].replace("_", " ").replace("|", r"\|")
            terminalreporter.line(f"| {name} | {result} | {self._verdicts[test]} |")
