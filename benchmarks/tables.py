import sys
from collections.abc import Iterable


def show(text: str) -> None:
    """Writes a result. The harness has the usual standard output for its account of every command."""
    print(text, file=sys.__stdout__, flush=True)


def heading(*names: str) -> None:
    show("")
    row(names)
    show("|---" * len(names) + "|")


def row(cells: Iterable[str]) -> None:
    show(f"| {' | '.join(cells)} |")
