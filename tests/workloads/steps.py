"""The options and the fault that the framework workloads share."""

import argparse
import time

ODD_RANK = 2
FAULT_STEP = 3


def wait_for_next_batch() -> None:
    while True:
        time.sleep(3600)


class Steps:
    """How many steps to take, and whether rank 2 blocks before the third."""

    def __init__(self, description: str | None) -> None:
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--steps", type=int, default=6)
        parser.add_argument("--fault", choices=["skip-op"])
        options = parser.parse_args()
        self.count: int = options.steps
        self.faulty: bool = options.fault is not None

    def begin(self, step: int, rank: int) -> None:
        if self.faulty and rank == ODD_RANK and step == FAULT_STEP:
            wait_for_next_batch()
