import json
import subprocess

import pytest

from harness import BUILD, SOURCE


@pytest.mark.parametrize(
    ("name", "cause", "culprits", "shown"),
    [
        ("healthy", "healthy", [], "no stall"),
        ("mismatch", "collective-mismatch", [{"rank": 2, "host": "n3"}], "AllReduce of 65536 float32"),
        ("missing", "rank-missing", [{"rank": 2, "host": "n3"}], "wait_for_dataset_lock"),
        ("large", "rank-behind", [{"rank": 754, "host": "gpu00094"}], "layers_36.py:40"),
    ],
)
def test_a_step_of_format_1_replays(name, cause, culprits, shown):
    command = [BUILD / "bin/nccl-diag", "report", SOURCE / "tests/saved/format-1" / name]
    verdict = json.loads(subprocess.run([*command, "--json"], capture_output=True, timeout=60).stdout)[
        "verdict"
    ]
    assert (verdict["cause"], verdict["culprits"]) == (cause, culprits)
    assert shown in subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
