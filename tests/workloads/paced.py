#!/usr/bin/env python3
"""Trains at a steady pace, and from one step on with the slowness that its argument names."""

import argparse
import ctypes
import random
import time
from ctypes import c_size_t, c_void_p
from pathlib import Path

from phases import Rank
from private_library import FLOAT32, SUM, call

MICROBATCHES = 4
SLOWNESS = ["none", "host", "gpu", "stage", "uneven", "all"]


def augment_batch(seconds: float) -> None:
    time.sleep(seconds)


def write_samples(seconds: float) -> None:
    time.sleep(seconds)


class Trainer(Rank):
    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__()
        self.options = options
        call(self.cuda, "cudaMalloc", ctypes.byref(self.buffer), c_size_t(4 * options.floats))
        self.init()

    def compute(self, seconds: float) -> None:
        """A host function holds the stream as a kernel would, and leaves the GPU to the other ranks."""
        call(
            self.cuda,
            "cudaLaunchHostFunc",
            self.stream,
            ctypes.CDLL(None).usleep,
            c_void_p(int(1e6 * seconds)),
        )

    def all_reduce(self, floats: int) -> None:
        call(
            self.nccl,
            "ncclAllReduce",
            self.buffer,
            self.buffer,
            c_size_t(floats),
            FLOAT32,
            SUM,
            self.comm,
            self.stream,
        )

    def move(self, function: str, peer: int) -> None:
        call(self.nccl, function, self.buffer, c_size_t(256), FLOAT32, peer, self.comm, self.stream)

    def pipeline(self, seconds: float) -> None:
        """Ranks 0 and 1 are the first stage, and 2 and 3 the second."""
        first, peer = self.rank < 2, self.rank ^ 2
        for sends in (first, not first):
            for _ in range(MICROBATCHES):
                if not sends:
                    self.move("ncclRecv", peer)
                self.compute(seconds / (2 * MICROBATCHES))
                if sends:
                    self.move("ncclSend", peer)

    def step(self, number: int) -> None:
        options = self.options
        slow = options.slowness if number >= options.from_step else "none"
        is_culprit = self.rank == 2
        if (slow == "host" and is_culprit) or (
            slow == "uneven" and random.Random(number).randrange(self.size) == self.rank
        ):
            augment_batch(options.extra)
        if slow == "all":
            write_samples(options.extra)
        late = (slow == "gpu" and is_culprit) or (slow == "stage" and self.rank >= 2)
        (self.pipeline if options.slowness == "stage" else self.compute)(
            options.seconds + late * options.extra
        )
        self.all_reduce(options.floats)
        if number % 10 == 0:
            self.all_reduce(1)
        call(self.cuda, "cudaStreamSynchronize", self.stream)
        if self.rank == 0 and number % 25 == 0:
            time.sleep(5 * options.seconds)  # A checkpoint.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("slowness", choices=SLOWNESS)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--from-step", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=0.1, help="of computing in a step")
    parser.add_argument("--extra", type=float, default=0.1, help="the seconds that the slowness adds")
    parser.add_argument("--floats", type=int, default=4096, help="in the gradients")
    options = parser.parse_args()
    trainer = Trainer(options)
    for number in range(1, options.steps + 1):
        trainer.step(number)
        if trainer.rank == 0 and number % 10 == 0:
            print(f"step {number}", flush=True)
        # The file holds the step at which all ranks are to stop.
        if Path("last-step").exists() and number >= int(Path("last-step").read_text() or options.steps):
            break
    trainer.destroy()


if __name__ == "__main__":
    main()
