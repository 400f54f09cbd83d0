"""Plays the recorders of a stalled PyTorch rank 5: the flight recorder's pipe, and RAS on NCCL_RAS_ADDR."""

import ctypes
import os
import pickle
import select
import socket
import sys
from pathlib import Path

stem = os.environ["TORCH_NCCL_DEBUG_INFO_PIPE_FILE"]
os.mkfifo(f"{stem}5.pipe")
pipe = os.open(f"{stem}5.pipe", os.O_RDWR)
host, port = os.environ["NCCL_RAS_ADDR"].split(":")
ras = socket.create_server((host, int(port)), reuse_port=True)
ctypes.CDLL(sys.argv[1]).ncclCommInitAll(ctypes.byref(ctypes.c_void_p()), 1, None)

while True:
    if pipe in select.select([pipe, ras.fileno()], [], [])[0]:
        os.read(pipe, 128)
        Path(sys.argv[2]).write_bytes(pickle.dumps({"entries": ["the stall"]}, protocol=2))
    else:
        with ras.accept()[0] as client:
            client.sendall(b"You asked for " + client.recv(128))
