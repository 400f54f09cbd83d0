#!/usr/bin/env python3
"""All-reduces through an NCCL library that it loads privately with ctypes, as vLLM does."""

import argparse
import ctypes
import os
import socket
import sys
import time
from ctypes import byref, c_float, c_int, c_size_t, c_void_p
from pathlib import Path

COUNT = 1024
FLOAT32, SUM, COPY_DEFAULT = 7, 0, 4


class UniqueId(ctypes.Structure):
    _fields_ = [("internal", ctypes.c_ubyte * 128)]


def call(library: ctypes.CDLL, name: str, *arguments: object) -> None:
    if result := library[name](*arguments):
        sys.exit(f"{name} failed with {result}")


def find_runtime(nccl: str) -> str:
    """The CUDA runtime that lies beside the library, above it or on the loader's path."""
    folders = list(Path(nccl).parents[:2]) if "/" in nccl else []
    folders += map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    return next((str(path) for folder in folders for path in folder.glob("libcudart.so.*")), "libcudart.so")


def share_id(nccl: ctypes.CDLL, rank: int, size: int) -> UniqueId:
    host, port = os.environ["NCCL_DIAG_MASTER_ADDR"], int(os.environ["NCCL_DIAG_MASTER_PORT"])
    if rank == 0:
        unique_id = UniqueId()
        call(nccl, "ncclGetUniqueId", byref(unique_id))
        with socket.create_server((host, port)) as server:
            for _ in range(size - 1):
                with server.accept()[0] as peer:
                    peer.sendall(bytes(unique_id))
        return unique_id
    for _ in range(1200):
        try:
            with socket.create_connection((host, port)) as root:
                return UniqueId.from_buffer_copy(root.makefile("rb").read())
        except ConnectionRefusedError:
            time.sleep(0.05)
    sys.exit(f"rank 0 did not answer at {host}:{port} within a minute")


def wait_for_next_batch() -> None:
    while True:
        time.sleep(3600)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path or name of libnccl.so.2 or librccl.so.1")
    parser.add_argument("--cudart", help="the CUDA runtime (default: the one beside the library)")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--fault", choices=["skip-init", "skip-op"])
    parser.add_argument("--fault-rank", type=int, default=2)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    if "NCCL_DIAG_RANK" not in os.environ:
        sys.exit("NCCL_DIAG_RANK is not set: start this with srun --nccl-diag=on")
    rank, size = int(os.environ["NCCL_DIAG_RANK"]), int(os.environ["NCCL_DIAG_WORLD_SIZE"])
    fault = options.fault if rank == options.fault_rank else None
    nccl = ctypes.CDLL(options.library, mode=os.RTLD_LOCAL)
    cuda = ctypes.CDLL(options.cudart or find_runtime(options.library), mode=os.RTLD_LOCAL)

    devices, comm, buffer = c_int(), c_void_p(), c_void_p()
    size_in_bytes = c_size_t(COUNT * ctypes.sizeof(c_float))
    call(cuda, "cudaGetDeviceCount", byref(devices))
    call(cuda, "cudaSetDevice", int(os.environ.get("NCCL_DIAG_LOCAL_RANK", "0")) % devices.value)
    call(cuda, "cudaMalloc", byref(buffer), size_in_bytes)
    unique_id = share_id(nccl, rank, size)
    if fault == "skip-init":
        wait_for_next_batch()
    call(nccl, "ncclCommInitRank", byref(comm), size, unique_id, rank)

    for step in range(1, options.steps + 1):
        if fault == "skip-op" and step == 3:
            wait_for_next_batch()
        values = (c_float * COUNT)(*[step] * COUNT)
        call(cuda, "cudaMemcpy", buffer, values, size_in_bytes, COPY_DEFAULT)
        call(nccl, "ncclAllReduce", buffer, buffer, c_size_t(COUNT), FLOAT32, SUM, comm, None)
        call(cuda, "cudaStreamSynchronize", None)
        call(cuda, "cudaMemcpy", values, buffer, size_in_bytes, COPY_DEFAULT)
        if set(values) != {step * size}:
            sys.exit(f"step {step}: expected {step * size}, found {set(values)}")
    call(nccl, "ncclCommDestroy", comm)
    if rank == 0:
        print("private_library: ok")


if __name__ == "__main__":
    main()
