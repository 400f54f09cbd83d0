#!/usr/bin/env python3
"""Goes through the phases named on its command line. RANK:PHASE is for that rank alone."""

import ctypes
import os
import random
import signal
import sys
import threading
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from private_library import FLOAT32, SUM, UniqueId, call, find_runtime, wait_for_next_batch

COUNT = 1024


class Rank:
    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK") or os.environ["NCCL_DIAG_RANK"])
        self.size = int(os.environ.get("WORLD_SIZE") or os.environ["NCCL_DIAG_WORLD_SIZE"])
        self.nccl, self.cuda = ctypes.CDLL("libnccl.so.2"), ctypes.CDLL(find_runtime(""))
        self.comm, self.buffer = c_void_p(), c_void_p()
        call(self.cuda, "cudaMalloc", byref(self.buffer), c_size_t(4 * COUNT))

    def init(self) -> None:
        """Rank 0 hands out the id through a file, so that nobody waits for a rank that is late."""
        name, unique_id = os.environ.get("ID_FILE", "id"), UniqueId()
        if self.rank == 0:
            call(self.nccl, "ncclGetUniqueId", byref(unique_id))
            Path(f"{name}.new").write_bytes(bytes(unique_id))
            os.rename(f"{name}.new", name)
        while not os.path.exists(name):
            time.sleep(0.1)
        unique_id = UniqueId.from_buffer_copy(Path(name).read_bytes())
        call(self.nccl, "ncclCommInitRank", byref(self.comm), self.size, unique_id, self.rank)

    def reduce(self) -> None:
        buffer = self.buffer
        call(self.nccl, "ncclAllReduce", buffer, buffer, c_size_t(COUNT), FLOAT32, SUM, self.comm, None)
        call(self.cuda, "cudaStreamSynchronize", None)

    def destroy(self) -> None:
        call(self.nccl, "ncclCommDestroy", self.comm)

    def work(self, seconds: str) -> None:
        end = time.monotonic() + float(seconds)
        while time.monotonic() < end:
            sum(range(200_000))
            time.sleep(0.02)

    def work_until(self, file: str) -> None:
        while not os.path.exists(file):
            self.work("0.1")

    def rest_until(self, file: str) -> None:
        while not os.path.exists(file.replace("$RANK", str(self.rank))):
            time.sleep(0.2)

    def say(self, word: str) -> None:
        os.write(1, f"{word}\n".encode())

    def look_at(self, file: str) -> None:
        os.path.exists(file)

    def scribble(self, offset: str) -> None:
        """A write out of bounds, into the probe's ledger."""
        line = next(
            line for line in Path("/proc/self/maps").read_text().splitlines() if "diag-ledger" in line
        )
        noise = random.Random(1).randbytes(4 << 20)
        ctypes.memmove(int(line.split("-")[0], 16) + int(offset), noise, len(noise))

    def flood(self, megabytes: str) -> None:
        """Warnings, no two alike, through NCCL's own descriptor for its log."""
        log = os.environ["NCCL_DEBUG_FILE"].replace("%p", str(os.getpid()))
        fd = next(int(link.name) for link in Path("/proc/self/fd").iterdir() if str(link.resolve()) == log)
        start = f"{os.uname().nodename}:{os.getpid()}:1 [0] misc/flood.cc:1 NCCL WARN {'x' * 900}"
        for block in range(int(megabytes)):
            os.write(fd, "".join(f"\n{start} {block} {line}\n" for line in range(1000)).encode())

    def block(self) -> None:
        wait_for_next_batch()

    def finish(self) -> None:
        sys.exit(0)

    def fail(self) -> None:
        sys.exit(1)

    def timeout(self, seconds: str) -> None:
        """As a framework's watchdog does."""
        threading.Timer(float(seconds), os._exit, [1]).start()

    def survive(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        print("ready", flush=True)


def main() -> None:
    rank = Rank()
    for word in sys.argv[1:]:
        only, _, phase = word.rpartition(":")
        name, *arguments = phase.split("=")
        if only in ("", str(rank.rank)):
            getattr(rank, name)(*arguments)


if __name__ == "__main__":
    main()
