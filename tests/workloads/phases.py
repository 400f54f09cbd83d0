#!/usr/bin/env python3
"""Goes through the phases named on its command line. RANK,RANK:PHASE is for those ranks alone."""

import contextlib
import ctypes
import fcntl
import os
import random
import signal
import socket
import sys
import threading
import time
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

from compute import compute_while
from private_library import FLOAT32, SUM, UniqueId, call, find_runtime, wait_for_next_batch

COUNT = 1024


class Rank:
    def __init__(self) -> None:
        self.rank = int(os.environ.get("RANK") or os.environ["NCCL_DIAG_RANK"])
        self.size = int(os.environ.get("WORLD_SIZE") or os.environ["NCCL_DIAG_WORLD_SIZE"])
        self.nccl, self.cuda = ctypes.CDLL("libnccl.so.2"), ctypes.CDLL(find_runtime(""))
        self.comm, self.other = c_void_p(), c_void_p()
        self.buffer, self.stream, self.other_stream = c_void_p(), c_void_p(), c_void_p()
        self.ids, self.offered = 0, ""
        call(self.cuda, "cudaMalloc", byref(self.buffer), c_size_t(2 * 4 * COUNT * self.size))
        for stream in (self.stream, self.other_stream):
            call(self.cuda, "cudaStreamCreate", byref(stream))

    def init(self, size: str = "", rank: str = "") -> None:
        """Rank 0 hands out the id through a file, so that nobody waits for a rank that is late."""
        name, own, self.comm = self.id_file(), int(rank or self.rank), c_void_p()
        if own == 0 and self.offered != name:
            self.offer_id()
        self.skip_id()
        while not os.path.exists(name):
            time.sleep(0.1)
        unique_id = UniqueId.from_buffer_copy(Path(name).read_bytes())
        call(self.nccl, "ncclCommInitRank", byref(self.comm), int(size or self.size), unique_id, own)

    def id_file(self) -> str:
        return os.environ.get("ID_FILE", "id") + "+" * self.ids

    def offer_id(self) -> None:
        """The others can then begin the next init before this rank does."""
        self.offered, unique_id = self.id_file(), UniqueId()
        call(self.nccl, "ncclGetUniqueId", byref(unique_id))
        Path(f"{self.offered}.new").write_bytes(bytes(unique_id))
        os.rename(f"{self.offered}.new", self.offered)

    def skip_id(self) -> None:
        self.ids += 1

    def swap(self) -> None:
        """The phases that follow use the other communicator and the other stream."""
        self.comm, self.other = self.other, self.comm
        self.stream, self.other_stream = self.other_stream, self.stream

    def enqueue(self, function: str, *arguments: object, part: int = 0) -> None:
        data = c_void_p((self.buffer.value or 0) + 4 * COUNT * part)
        buffers = [data] if function in ("ncclSend", "ncclRecv") else [data, data]
        call(self.nccl, function, *buffers, c_size_t(COUNT), FLOAT32, *arguments)

    def sync(self) -> None:
        call(self.cuda, "cudaStreamSynchronize", self.stream)

    def post(self) -> None:
        self.enqueue("ncclAllReduce", SUM, self.comm, self.stream)

    def reduce(self) -> None:
        self.post()
        self.sync()

    def reduce_with_config(self) -> None:
        self.enqueue("ncclAllReduceConfig", SUM, self.comm, self.stream, None)
        self.sync()

    def train(self, steps: str) -> None:
        for _ in range(int(steps)):
            self.reduce()
            time.sleep(0.1)

    def try_reduce(self, seconds: str) -> None:
        """Polls, as a program with a timeout of its own does."""
        self.post()
        end = time.monotonic() + float(seconds)
        while time.monotonic() < end and self.cuda.cudaStreamQuery(self.stream) != 0:
            time.sleep(0.1)

    def broadcast(self) -> None:
        self.enqueue("ncclBroadcast", 0, self.comm, self.stream)
        self.sync()

    def gather(self) -> None:
        """One group with a broadcast from each rank, which is how PyTorch gathers into a list."""
        call(self.nccl, "ncclGroupStart")
        for root in range(self.size):
            self.enqueue("ncclBroadcast", root, self.comm, self.stream, part=root)
        call(self.nccl, "ncclGroupEnd")
        self.sync()

    def exchange(self, without: str = "-1") -> None:
        """An all-to-all made of sends and receives, in which one send may be left out."""
        call(self.nccl, "ncclGroupStart")
        for peer in range(self.size):
            if peer != int(without):
                self.enqueue("ncclSend", peer, self.comm, self.stream, part=self.size)
            self.enqueue("ncclRecv", peer, self.comm, self.stream, part=peer)
        call(self.nccl, "ncclGroupEnd")
        self.sync()

    def all_to_all(self) -> None:
        sent = c_void_p((self.buffer.value or 0) + 4 * COUNT * self.size)
        call(self.nccl, "ncclAlltoAll", sent, self.buffer, c_size_t(COUNT), FLOAT32, self.comm, self.stream)
        self.sync()

    def send(self, peer: str) -> None:
        self.enqueue("ncclSend", int(peer), self.comm, self.stream)

    def receive(self, peer: str) -> None:
        self.enqueue("ncclRecv", int(peer), self.comm, self.stream)

    def register_window(self) -> None:
        call(
            self.nccl, "ncclCommWindowRegister", self.comm, self.buffer, c_size_t(4096), byref(c_void_p()), 0
        )

    def signal_to(self, peer: str) -> None:
        call(self.nccl, "ncclSignal", int(peer), 0, 0, 0, self.comm, self.stream)

    def await_signal(self, peer: str) -> None:
        call(self.nccl, "ncclWaitSignal", 1, (ctypes.c_int * 4)(1, int(peer)), self.comm, self.stream)

    def destroy(self) -> None:
        call(self.nccl, "ncclCommDestroy", self.comm)

    def abort(self) -> None:
        call(self.nccl, "ncclCommAbort", self.comm)
        call(self.cuda, "cudaStreamCreate", byref(self.stream))

    def sleep(self, seconds: str) -> None:
        time.sleep(float(seconds))

    def log_beside(self) -> None:
        def log() -> None:
            with open("beside.log", "a", buffering=1) as file:
                while True:
                    print("x" * 120, file=file)
                    time.sleep(0.05)

        threading.Thread(target=log, daemon=True).start()

    def default(self, name: str, value: str) -> None:
        os.environ.setdefault(name, value)

    def work(self, seconds: str) -> None:
        end = time.monotonic() + float(seconds)
        compute_while(lambda: time.monotonic() < end)

    def work_until(self, file: str) -> None:
        compute_while(lambda: not os.path.exists(file))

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

    def warn(self, times: str = "1") -> None:
        """NCCL logs a warning for each call with a null communicator."""
        for _ in range(int(times)):
            self.nccl.ncclCommCount(None, None)

    def block(self) -> None:
        wait_for_next_batch()

    def finish(self) -> None:
        sys.exit(0)

    def fail(self) -> None:
        sys.exit(1)

    def signal_self(self, name: str) -> None:
        signal.raise_signal(signal.Signals[f"SIG{name}"])

    def timeout(self, seconds: str) -> None:
        """As a framework's watchdog does."""
        threading.Timer(float(seconds), os._exit, [1]).start()

    def watchdog(self, seconds: str) -> None:
        """Polls for errors beside the program, and aborts at its timeout."""

        def watch(comm: c_void_p) -> None:
            for _ in range(10 * int(seconds)):
                self.nccl.ncclCommGetAsyncError(comm, byref(ctypes.c_int()))
                time.sleep(0.1)
            self.nccl.ncclCommAbort(comm)

        threading.Thread(target=watch, args=[self.comm]).start()

    def wait_for_abort(self) -> None:
        self.cuda.cudaStreamSynchronize(self.stream)
        call(self.cuda, "cudaStreamCreate", byref(self.stream))

    def receive_beside(self, peer: str) -> None:
        def receive(comm: c_void_p, stream: c_void_p) -> None:
            self.enqueue("ncclRecv", int(peer), comm, stream, part=1)
            call(self.cuda, "cudaStreamSynchronize", stream)

        threading.Thread(target=receive, args=[self.comm, self.stream]).start()

    def read_socket(self, path: str) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(path)
            while connection.recv(65536):
                pass

    def serve_socket(self, path: str, seconds: str) -> None:
        with socket.create_server(path, family=socket.AF_UNIX) as server:
            self.say("serving")
            connection = server.accept()[0]
            for _ in range(10 * int(seconds)):
                connection.sendall(bytes(60_000))
                time.sleep(0.1)

    def read_file(self, path: str) -> None:
        Path(path).read_bytes()

    def lock(self, path: str) -> None:
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_EX)
        print("locked by", os.getpid(), flush=True)

    def accept_for(self, seconds: str) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener, contextlib.suppress(TimeoutError):
            listener.settimeout(float(seconds))
            listener.accept()

    def ask_in_vain(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as listener:
            print("asking", listener.getsockname()[1], flush=True)
            socket.create_connection(listener.getsockname()).recv(1)

    def survive(self) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: None)
        print("ready", flush=True)


def main() -> None:
    rank = Rank()
    for word in sys.argv[1:]:
        only, _, phase = word.rpartition(":")
        name, *arguments = phase.split("=")
        if not only or str(rank.rank) in only.split(","):
            getattr(rank, name)(*arguments)


if __name__ == "__main__":
    main()
