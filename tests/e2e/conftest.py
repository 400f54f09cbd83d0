import functools
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import ON_GPU, Cluster
from harness.table import ResultTable, verdicts_reported


@functools.cache
def has_torch() -> bool:
    look = "import importlib.util, sys; sys.exit(importlib.util.find_spec('torch') is None)"
    return subprocess.run(["python3", "-c", look], timeout=60).returncode == 0


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--table", action="store_true", help="end with a Markdown table of the results")
    parser.addoption("--release", action="store_true", help="run the slow tests too, and let all ranks spin")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("table"):
        config.pluginmanager.register(ResultTable())


def pytest_report_header() -> str:
    return "NCCL: " + ("real, on a GPU" if ON_GPU else "the CPU stand-in")


def pytest_runtest_setup(item: pytest.Item) -> None:
    marks = {mark.name for mark in item.iter_markers()}
    if "slow" in marks and not (item.config.getoption("release") or ON_GPU):
        pytest.skip("slow; scripts/release-test or --release runs it")
    if marks & {"gpu", "torch"} and not ON_GPU:
        pytest.skip("needs real NCCL on a GPU; see scripts/gpu-test")
    if "standin" in marks and ON_GPU:
        pytest.skip("needs what only the stand-in can do")
    if "torch" in marks and not has_torch():
        pytest.skip("python3 has no PyTorch")


@pytest.fixture(scope="session")
def worker_cluster() -> Iterator[Cluster]:
    cluster = Cluster()
    yield cluster
    cluster.remove()


@pytest.fixture
def cluster(worker_cluster: Cluster, request: pytest.FixtureRequest) -> Iterator[Cluster]:
    """Four idle nodes, no site file, and an empty working folder."""
    worker_cluster.begin_test()
    # Spinning ranks would use up the cores that the other workers' clusters need.
    if not (request.config.getoption("release") or request.node.get_closest_marker("spin")):
        worker_cluster.env["STANDIN_SPIN"] = "0"
    failures = request.session.testsfailed
    yield worker_cluster
    request.node.user_properties.append(("verdicts", verdicts_reported(worker_cluster.commands)))
    keep = os.environ.get("E2E_KEEP")
    keep_in = Path(keep, re.sub(r"[^\w.-]+", "_", request.node.name)) if keep else None
    worker_cluster.end_test(keep_in, failed=request.session.testsfailed > failures)
