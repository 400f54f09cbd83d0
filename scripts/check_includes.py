"""Checks that each folder includes only the folders that it may use."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Every folder but the probe and its ledger may also use these.
COMMON = {"src/evidence", "src/util"}
IN_WORKLOAD = {"watchdog/probe", "watchdog/ledger"}
USES_ALL = "src/cli"
MAY_USE = {
    "src/util": "",
    "src/evidence": "",
    "src/stacks": "",
    "src/events": "",
    "src/store": "src/events",
    "src/settings": "",
    "src/host": "src/stacks src/store",
    "src/slurm": "",
    "src/env": "",
    "src/env/preflight": "src/env src/host src/settings src/store",
    "src/logs": "src/events src/stacks",
    "src/diagnose": "src/env src/events src/stacks src/store",
    "src/compare": "src/diagnose src/events src/slurm src/stacks src/store",
    "src/report": "src/compare src/diagnose src/env src/slurm src/stacks src/store",
    "src/inputs": "src/compare src/diagnose src/logs src/slurm src/store watchdog/protocol",
    "src/fabric": "src/inputs src/logs",
    "src/bench": "",
    "src/bench/programs": "src/bench src/logs src/report/commands examples",
    "src/health": (
        "src/bench src/env src/env/preflight src/events src/host src/inputs src/logs src/settings src/slurm "
        "launcher"
    ),
    "src/supervise": (
        "src/env src/health src/host src/report src/settings src/slurm src/store launcher "
        "launcher/standalone watchdog/protocol"
    ),
    "src/demo": "src/diagnose src/health src/host src/inputs launcher",
    "src/report/commands": (
        "src/report src/bench src/compare src/demo src/env src/fabric src/health src/inputs src/slurm"
    ),
    "watchdog/debug_log": "",
    "watchdog/ledger": "",
    "watchdog/protocol": "src/stacks",
    "watchdog/probe": "watchdog/ledger",
    "watchdog/agent": (
        "watchdog/ledger watchdog/protocol src/settings src/host src/logs src/env src/env/preflight "
        "watchdog/debug_log src/events src/stacks src/store"
    ),
    "watchdog/collector": (
        "watchdog/debug_log watchdog/protocol src/settings src/slurm src/diagnose src/report "
        "src/compare src/stacks src/store"
    ),
    "launcher": "watchdog/protocol src/settings src/env src/slurm src/store",
    "launcher/standalone": "launcher watchdog/debug_log watchdog/protocol src/settings src/slurm src/store",
    "spank_plugin": "launcher watchdog/protocol src/settings src/slurm src/env",
}


def folder_of(path: Path) -> str:
    if str(path.parent) in MAY_USE:
        return str(path.parent)
    return "/".join(path.parts[: 2 if path.parts[0] in ("src", "watchdog") else 1])


def included_folders(top: Path, file: Path) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if include := re.match(r'\s*#\s*include\s*["<](.+?)[">]', line):
            places = (
                (root / include[1]).resolve() for root in (file.parent, top / "src", top / "watchdog", top)
            )
            if header := next((place for place in places if place.is_file()), None):
                yield number, folder_of(header.relative_to(top))


def violations(top: Path) -> Iterator[str]:
    for part in ("src", "watchdog", "launcher", "spank_plugin"):
        for file in sorted(
            file for file in (top / part).rglob("*") if file.suffix in (".c", ".cpp", ".cu", ".h")
        ):
            name = file.relative_to(top)
            folder = folder_of(name)
            if folder == USES_ALL:
                continue
            if folder not in MAY_USE:
                yield f"{name}: add {folder} to the table in scripts/check_includes.py"
                continue
            allowed = {folder, *MAY_USE[folder].split(), *([] if folder in IN_WORKLOAD else COMMON)}
            for number, used in included_folders(top, file):
                if used not in allowed:
                    yield f"{name}:{number}: {folder} may not use {used}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(Path(__file__).resolve().parents[1])) or None)
