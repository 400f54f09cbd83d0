"""What validating NCCL's settings adds to a task's start."""

import statistics

from step_cost import TIMER
from tables import heading, row

from harness import Cluster

ROUNDS = 31
SOUND = "NCCL_SOCKET_IFNAME=eth0 NCCL_IB_TIMEOUT=22 NCCL_CROSS_NIC=1 NCCL_PROTO=^LL128 NCCL_BUFFSIZE=8388608"
MISSPELT = " ".join(f"NCCL_SOCKET_IFNAM{letter}=eth0" for letter in "ABCDFGHIJK")
# The first is the baseline.
CASES = [
    ("env=off", "sound", SOUND),
    ("env=warn", "sound", SOUND),
    ("env=warn", "10 misspelt names", f"{SOUND} {MISSPELT}"),
    ("env=strict", "sound", SOUND),
    ("env=strict", "10 misspelt names", f"{SOUND} {MISSPELT}"),
    ("env=strict", "one that depends on NCCL's release", f"{SOUND} NCCL_ALGO=Tree"),
    ("net=auto", "sound", SOUND),
    ("tune=balanced", "sound", SOUND),
]


def validation(cluster: Cluster) -> None:
    timer = cluster.write("timer.py", TIMER)
    # In turns, so that a change in the machine's load falls on all alike.
    turn = "".join(
        f"{settings} /usr/bin/python3 {timer} srun --nccl-diag=on,{key}\n" for key, _, settings in CASES
    )
    script = cluster.write("turns", "#!/bin/sh -e\n" + ROUNDS * turn)
    lines = cluster.run(f"salloc -N1 {script}", timeout=600).stdout.splitlines()
    starts = [1000 * float(line.split()[0]) for line in lines]
    medians = [statistics.median(starts[first :: len(CASES)]) for first in range(len(CASES))]
    heading("Key", "Settings", f"Start, ms (median of {ROUNDS})", "Added (target: 20)")
    for (key, name, _), median in zip(CASES, medians, strict=True):
        row([f"`{key}`", name, f"{median:.1f}", f"{median - medians[0]:.1f}"])
