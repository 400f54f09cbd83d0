"""Real tasks through real Slurm: many of them, and for long."""

import time

from tables import heading, row

from harness import Cluster

CROWD = 256
MISSING_RANK = 93
SOAK_MINUTES = 60


def crowd(cluster: Cluster) -> None:
    fault = f"--fault skip-init --fault-rank {MISSING_RANK}"
    step = cluster.start(f"srun -N4 -n{CROWD} --nccl-diag=on,timeout=30s train {fault}")
    told = step.wait_for(r"\[rank-missing\]", timeout=300)
    verdict = step.verdict("rank-missing")
    assert verdict["culprits"] == [{"rank": MISSING_RANK, "host": "n2"}], verdict
    waited = step.wait_for("ranks have waited")
    [collector] = cluster.processes("nccl-diag-collector")
    memory = collector.memory_info().rss
    step.wait(300)
    cluster.expect_no_leftovers()
    heading(
        "Tasks", "Named, s after srun began", "What the others had done", "Collector, MB", "srun's status"
    )
    row([str(CROWD), f"{told.at:.1f}", waited.text.strip(), f"{memory / 1e6:.0f}", str(step.status)])


def soak(cluster: Cluster) -> None:
    """NCCL logs every call, and all stacks are taken once a minute."""
    train = "train --steps 1000000000 --step-seconds 0.05 --count 16"
    step = cluster.start(
        f"srun -N4 --output=/dev/null --error=errors --nccl-diag=on {train}",
        env={"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "ALL"},
    )
    heading("Minute", "Agent, MB", "Collector, MB", "Open files of both")
    began = time.monotonic()
    for minute in range(1, SOAK_MINUTES + 1):
        time.sleep(max(0, began + 60 * minute - time.monotonic()))
        agents, [collector] = cluster.processes("nccl-diag-agent"), cluster.processes("nccl-diag-collector")
        if minute == 1 or minute % 10 == 0:
            memory = [max(agent.memory_info().rss for agent in agents), collector.memory_info().rss]
            files = max(agent.num_fds() for agent in agents) + collector.num_fds()
            row([str(minute), *map(megabytes, memory), str(files)])
        cluster.run(["sh", "-c", "nccl-diag status --stacks $(squeue -ho %i)"])
    assert step.running and "nccl-diag: step" not in step.stderr, step.stderr


def megabytes(size: int) -> str:
    return f"{size / 1e6:.2f}"
