"""The interpreters that scripts/setup installs, and the marked lines of the workloads."""

import sys
from pathlib import Path

import pytest

from .cluster import Cluster
from .stage import ON_GPU, SOURCE


def python_named(cluster: Cluster, name: str) -> str:
    """`name` is a release such as "3.13", or "torch" for the one that has PyTorch."""
    if ON_GPU and name == "torch":
        return "python3"
    if (systems := Path(f"/usr/bin/python{name}")).exists():
        return str(systems)
    folder = Path(sys.prefix, f"python-{name}")
    if not folder.exists():
        pytest.skip(f"scripts/setup has not installed python-{name}")
    if cluster.run(["test", "-x", str(folder)], status=None).status != 0:
        # The checkout is closed to the cluster's user.
        cluster.as_root(f"mkdir /run/python; mount --bind {folder} /run/python")
        return "/run/python/bin/python3"
    return str(folder / "bin/python3")


def marked(workload: str, mark: str) -> list[str]:
    """The places, such as "call_sites.py:21", of the lines that end in the comment [MARK]."""
    lines = (SOURCE / "tests/workloads" / workload).read_text().splitlines()
    places = [f"{workload}:{number}" for number, line in enumerate(lines, 1) if line.endswith(f"# [{mark}]")]
    assert places
    return places
