#!/usr/bin/env python3
"""Mounts a file system that answers nothing, as when its server is down, until stdin ends. It needs root."""

import ctypes
import os
import sys


def main() -> None:
    folder = sys.argv[1]
    os.makedirs(folder, exist_ok=True)
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40777,user_id=0,group_id=0,allow_other"
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"hanging", folder.encode(), b"fuse", 0, options.encode()) != 0:
        raise OSError(ctypes.get_errno(), "cannot mount")
    print("mounted", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
