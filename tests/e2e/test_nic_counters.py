"""Agents record the node's own network counters."""

from harness import wait_until


def test_a_stalled_step_records_its_retransmissions(cluster):
    cluster.block_peers("n2", "in")
    step = cluster.start("srun -N2 --nccl-diag=watch,notice=6 train")
    step.verdict("network-unreachable")
    wait_until(lambda: "tcp retransmitted +" in step.saved("evidence.json")[0].read_text(), "the counters")
