#!/usr/bin/env python3
"""Asks this node's RAS for its status every second, and prints the lines that single out a rank."""

import re
import socket
import time


def status() -> str:
    try:
        with socket.create_connection(("localhost", 28028), timeout=15) as ras:
            ras.sendall(b"STATUS\n")
            return ras.makefile(errors="replace").read()
    except OSError:
        return ""


# Counts differ for a moment in any running job, so a line means something only once it has stood twice.
before: set[str] = set()
while True:
    lines = set(re.findall(r"^ *(Rank \d+ .*)", status(), re.MULTILINE))
    for line in sorted(lines & before):
        print(line, flush=True)
    before = lines
    time.sleep(1)
