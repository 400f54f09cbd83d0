"""A name that the NCCL in use holds is never called unknown."""

import json
import subprocess

import pytest

from harness.stage import BUILD

LIBRARY = """
#include <stdlib.h>
int ncclGetVersion(int* version) { *version = 22809; return getenv("NCCL_IB_TIMEOUT_MS") == (char*)1; }
"""
SETTINGS = {"NCCL_IB_TIMEOUT_MS": "9", "NCCL_IB_TIMEOUT_M": "9"}


@pytest.fixture
def folder(tmp_path):
    build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "libnccl.so.2"]
    subprocess.run(build, input=LIBRARY, text=True, check=True, timeout=60)
    return tmp_path


def output(*arguments, **variables):
    argv = [BUILD / "bin/nccl-diag", *arguments]
    variables |= SETTINGS | {"PATH": "/usr/bin:/bin"}
    return subprocess.run(argv, env=variables, capture_output=True, text=True, timeout=60)


def doubted(*arguments, **variables):
    result = json.loads(output("env", "--json", "--no-host", *arguments, **variables).stdout)
    return [each["variable"] for each in result["findings"]]


def test_env_asks_the_library_that_it_finds(folder):
    assert doubted(LD_LIBRARY_PATH=folder) == ["NCCL_IB_TIMEOUT_M"]
    assert doubted("--nccl-version", "2.28.9", LD_LIBRARY_PATH=folder) == sorted(SETTINGS)


def test_env_asks_the_library_that_a_script_chooses(folder):
    script = folder / "job.sh"
    script.write_text(f"#!/bin/sh\nexport LD_LIBRARY_PATH={folder}:$LD_LIBRARY_PATH\nsrun ./train\n")
    assert doubted(script) == ["NCCL_IB_TIMEOUT_M"]


def test_a_launch_asks_it_too(folder):
    request = f"--nccl-diag=on,env=strict,dir={folder}"
    result = output("run", request, "--", "true", LD_LIBRARY_PATH=folder).stderr
    assert "NCCL_IB_TIMEOUT_M=9" in result
    assert "NCCL_IB_TIMEOUT_MS" not in result
