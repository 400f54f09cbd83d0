"""Each cause is watched live, and `nccl-diag report` must draw the same verdict from the job's logs."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import pytest

from harness import BUILD, SOURCE, Cluster, Command
from harness.faults import add_container_bridge, drop_traffic, on_rank_2
from harness.verdicts import evidence_of, expect_verdict

SRUN = "srun --label --nccl-diag=on,notice=3"
# What docs/post-mortems.md advises.
LOGGING = {
    "NCCL_DEBUG": "INFO",
    "NCCL_DEBUG_SUBSYS": "INIT,BOOTSTRAP,ENV,NET,COLL",
    "NCCL_DEBUG_FILE": "logs/nccl.%h.%p.log",
}
# A task's or Slurm's own line. The collector's lines have no label, and an agent's are filtered out by name.
JOB_LINE = re.compile(r"(\d+: |srun: |slurmstepd)(?!nccl-diag:)")
INCONCLUSIVE = {"unknown", "cancelled", "init-stall", "collective-stall"}
# test_job_reports.py and the unit tests of post-mortems have these, which name no culprit.
ENDINGS = {"time-limit", "preempted", "cancelled", "rendezvous-failed", "nccl-error"}
LONG_RUN = "train --steps 100000 --step-seconds 0.05"
RANK_2 = ("2@n3",)


Action = Callable[[Cluster], object]


def cancel(cluster):
    cluster.run("scancel --partition=main")


@dataclass(frozen=True)
class Case:
    cause: str
    name: str
    program: str = "train"
    # Each is RANK@NODE, or @NODE where no rank is named.
    culprits: tuple[str, ...] = RANK_2
    env: dict[str, str] = field(default_factory=dict)
    layout: str = "-N4"
    # A line of shell that only rank 2 runs, before the program.
    on_rank_2: str = ""
    before: Action | None = None
    in_mid_run: Action | None = None
    # How the job ends if nobody watches it.
    end: Action = cancel
    # Regular expressions for the live verdict's text, and for its first advice.
    evidence: tuple[str, ...] = ()
    advice: str = ""
    # The start of the device that the live verdict names on n3.
    device: str = ""
    # The fault is a node's or a link's, so the logs' verdict may name the same nodes without their ranks.
    of_node: bool = False
    # The culprits in the logs, where these cannot show which of two ranks is the wrong one.
    in_logs: tuple[str, ...] = ()
    # Why the logs cannot show this fault, if they cannot.
    not_in_logs: str = ""
    marks: tuple[pytest.MarkDecorator, ...] = ()


def standin(cause, name, **fields):
    """A case that only the stand-in can bring about."""
    return Case(cause, name, marks=(pytest.mark.standin, *fields.pop("marks", ())), **fields)


def warning(cause, name, text, connecting=False, **fields):
    """Rank 2 logs this warning, the only sign of the fault. It exits if it was connecting, and else hangs."""
    env = {"STANDIN_WARNING": text, "STANDIN_FAULT_OP": "0" if connecting else "3"}
    return standin(cause, name, env=env, **fields)


def mark_n3_down(cluster):
    """Slurm does this by itself after SlurmdTimeout."""
    cluster.as_root("scontrol update nodename=n3 state=down reason='Not responding'")


SILENT = "NCCL logs nothing about it, so the log is like that of a healthy job that was cancelled"
SPIN = (pytest.mark.spin,)
EFA_ERROR = (
    "NET/OFI Request 0x7f3c5c0a1b40 completed with error. RC: 5. Error: 13 (Unreachable remote). "
    "Completed length: 0, Request: { dev: 0, size: 0, state: CREATED, direction: SEND }"
)

CASES = [
    Case("rank-missing", "never-calls-init", "train --fault skip-init", marks=SPIN),
    Case("rank-behind", "skips-a-collective", "train --fault skip-op", evidence=("is idle",), marks=SPIN),
    Case(
        "rank-frozen", "stopped", program="train --fault stop", evidence=("is stopped",), not_in_logs=SILENT
    ),
    Case("rank-died", "killed", "train --fault kill", evidence=(r"\A.*SIGKILL",)),
    Case("rank-died", "exits", "train --fault exit", evidence=(r"\A.*status 3",)),
    Case("rank-died", "crashes-in-init", "train --fault crash-in-init", evidence=(r"\A.*SIGSEGV",)),
    Case(
        "node-lost",
        "goes-silent",
        LONG_RUN,
        in_mid_run=lambda cluster: drop_traffic(cluster, "n3", "!= { 10.77.0.3, 127.0.0.1 }"),
        end=mark_n3_down,
        of_node=True,
    ),
    Case(
        "collective-mismatch",
        "wrong-op",
        "train --steps 20 --fault-step 11 --fault wrong-op",
        evidence=(
            "at its collective 11",
            r"rank 2  .*Broadcast of 65536.*\nranks 0-1,3  .*AllReduce of 65536",
        ),
    ),
    warning(
        "collective-mismatch",
        "truncated",
        "Message truncated : received 1024 bytes instead of 256",
        culprits=(),
    ),
    Case("init-mismatch", "wrong-size", "train --fault wrong-size", evidence=("size 5", "size 4")),
    Case(
        "init-mismatch",
        "duplicate-rank",
        "train --fault duplicate-rank",
        evidence=("ranks 1-2", "claim rank 1"),
        in_logs=("@n2", "@n3"),
    ),
    Case(
        "deadlock",
        "opposite-order",
        "scenario opposite-order",
        not_in_logs="NCCL logs a collective when it is issued, and not whether it finished",
        evidence=(r"(?s)(waits? for rank.*){2}",),
        marks=SPIN,
    ),
    Case(
        "duplicate-gpu",
        "one-gpu",
        culprits=("0@n1", "1@n1"),
        layout="-w n1 -n2",
        env={"STANDIN_GPUS": "1", "CUDA_VISIBLE_DEVICES": "0"},
    ),
    Case(
        "bad-env",
        "misspelt-algorithm",
        culprits=(),
        env={"NCCL_ALGO": "Rign"},
        evidence=("NCCL_ALGO=Rign",),
        advice="export NCCL_ALGO=Ring",
    ),
    Case(
        "wrong-interface",
        "container-bridge",
        before=lambda cluster: add_container_bridge(cluster, "n3"),
        device="ibr-c0ffee",
        advice="NCCL_SOCKET_IFNAME=eth0",
        of_node=True,
    ),
    standin("transport-mismatch", "one-on-ib", on_rank_2="export STANDIN_NET=IB", evidence=("IB on rank 2",)),
    standin(
        "version-mismatch",
        "one-older",
        on_rank_2="export LD_PRELOAD=$LD_PRELOAD:${LD_LIBRARY_PATH%%:*}/rccl/librccl.so.1",
        evidence=("2.18.3 on rank 2",),
    ),
    Case(
        "shm-exhausted",
        "small-dev-shm",
        culprits=("0@n1", "1@n2"),
        layout="-N2",
        before=lambda cluster: cluster.as_root("mount -t tmpfs -o size=1m,mode=1777 tmpfs /dev/shm"),
        advice="/dev/shm",
        of_node=True,
    ),
    standin(
        "memlock-limit",
        "low-ulimit",
        env={"STANDIN_NET": "IB"},
        on_rank_2="ulimit -l 64",
        evidence=("ulimit -l unlimited",),
        of_node=True,
    ),
    Case(
        "network-unreachable",
        "rejects-connections",
        before=lambda cluster: cluster.block_peers("n3", "in", action="reject with tcp reset"),
        # If only the root has been refused so far, the logs show one link, and both its ends.
        in_logs=("@n1", "@n3"),
        of_node=True,
    ),
    Case(
        "network-unreachable",
        "link-drops-traffic",
        LONG_RUN,
        culprits=("1@n2", "2@n3"),
        in_mid_run=lambda cluster: drop_traffic(cluster, "n3", "10.77.0.2"),
        not_in_logs=SILENT,
    ),
    # A completion error does not say which end of the link is at fault.
    standin(
        "rdma-error",
        "retries-exceeded",
        culprits=("@n3", "@n4"),
        env={"STANDIN_FAULT": "verbs-error"},
        device="mlx5_0",
    ),
    standin(
        "rdma-error", "port-down", culprits=("@n3",), env={"STANDIN_FAULT": "port-down"}, device="mlx5_0"
    ),
    warning("rdma-error", "efa", EFA_ERROR, culprits=("@n3",)),
    warning("rdma-error", "efa-and-exit", EFA_ERROR, connecting=True, culprits=("@n3",)),
    standin("gpu-error", "ecc", env={"STANDIN_FAULT": "ecc"}, device="0000:"),
    warning("gpu-error", "full", "Cuda failure 'out of memory'", connecting=True),
    warning(
        "p2p-stall",
        "mapping",
        "failed to open CUDA IPC handle : 1 invalid argument",
        connecting=True,
        culprits=("@n3",),
    ),
    standin(
        "p2p-stall",
        "silent",
        culprits=(),
        env={"STANDIN_FAULT": "hang-p2p"},
        advice="Run again with NCCL_",
        not_in_logs=SILENT,
    ),
    standin("init-stall", "silent", culprits=(), env={"STANDIN_FAULT": "hang-init"}),
    standin(
        "collective-stall",
        "silent",
        culprits=(),
        env={"STANDIN_FAULT": "hang"},
        advice="Run again with NCCL_",
        not_in_logs=SILENT,
    ),
]
# These are no stall, so each has a test of its own below.
WITHOUT_A_STALL = {"job-stalled", "healthy", "unknown", "straggler", "slowdown"}


def start(cluster: Cluster, command: str, env: dict[str, str] | None = None) -> Command:
    logs = cluster.folder / "logs"
    logs.mkdir()
    logs.chmod(0o777)
    return cluster.start(command, env=LOGGING | (env or {}))


def report_from_logs(cluster: Cluster, step: Command):
    """What `nccl-diag report` makes of the files that the job would have left without us."""
    output = "".join(line.text for line in step.wait().lines if JOB_LINE.match(line.text))
    assert "nccl-diag:" not in output
    cluster.write("logs/slurm.out", output).chmod(0o644)
    cluster.run(["sh", "-c", "nccl-diag report --json logs >logged.json"], status=None)
    report = json.loads((cluster.folder / "logged.json").read_text())
    print("From the logs:", json.dumps(report["verdict"], indent=2))
    return report


def culprits_of(verdict) -> set[str]:
    """As in Case.culprits. Slurm calls a node n3, and NCCL's log calls it gpu03."""
    return {
        f"{culprit.get('rank', '')}@{culprit.get('host', '').replace('gpu0', 'n')}"
        for culprit in verdict["culprits"]
    }


def nodes_of(verdict) -> set[str]:
    return {culprit[culprit.index("@") :] for culprit in culprits_of(verdict)}


def test_the_cases_cover_every_cause():
    schema = json.loads((BUILD / "share/nccl-diag/report.schema.json").read_text())
    causes = set(schema["$defs"]["finding"]["properties"]["cause"]["enum"])
    assert {case.cause for case in CASES} | WITHOUT_A_STALL | ENDINGS == causes
    assert {page.stem for page in (SOURCE / "docs/causes").glob("*.md")} - {"README"} == causes


@pytest.mark.parametrize(
    "case", [pytest.param(case, id=f"{case.cause}-{case.name}", marks=case.marks) for case in CASES]
)
def test_a_fault_gets_the_same_verdict_live_and_from_its_logs(cluster, case):
    if case.before:
        case.before(cluster)
    wrapper = on_rank_2(cluster, case.on_rank_2) if case.on_rank_2 else ""
    step = start(cluster, f"{SRUN} {case.layout} {wrapper} {case.program}", case.env)
    if case.in_mid_run:
        step.wait_for("step 5 of")
        case.in_mid_run(cluster)

    live = expect_verdict(cluster, step, case.cause)
    assert culprits_of(live) == set(case.culprits)
    for pattern in case.evidence:
        assert re.search(pattern, evidence_of(live))
    assert case.advice in live["next"][0]
    if case.device:
        (on_n3,) = [culprit for culprit in live["culprits"] if culprit["host"] == "n3"]
        assert on_n3["device"].startswith(case.device)

    if case.cause == "rdma-error":
        # Stamps in two files show that the error came before the end only if they differ by over 2 s.
        time.sleep(1.5)
    case.end(cluster)
    logged = report_from_logs(cluster, step)["verdict"]
    if case.not_in_logs:
        # A log can show at most that a frozen rank is behind.
        causes = INCONCLUSIVE | ({"rank-behind"} if case.cause == "rank-frozen" else set())
        agree = logged["cause"] in causes and culprits_of(logged) <= culprits_of(live)
    else:
        allowed = [set(case.in_logs or case.culprits), *([nodes_of(live)] if case.of_node else [])]
        agree = logged["cause"] == case.cause and culprits_of(logged) in allowed
    assert agree, f"the logs give {logged['cause']} with {sorted(culprits_of(logged))}"


def test_a_healthy_job_is_healthy_both_ways(cluster):
    step = start(cluster, f"{SRUN} -N4 train").wait()
    for report in (step.report(), report_from_logs(cluster, step)):
        assert (report["verdict"]["cause"], report["verdict"]["culprits"]) == ("healthy", [])


def test_a_job_cancelled_with_no_collective_pending_blames_nobody_either_way(cluster):
    step = start(cluster, f"{SRUN},notice=2 -N4 phases.py init reduce sleep=4 say=idle block")
    step.wait_for("idle", count=4)
    cancel(cluster)
    verdicts = [report["verdict"] for report in (step.wait().report(), report_from_logs(cluster, step))]
    assert [(each["cause"], each["culprits"]) for each in verdicts] == [("unknown", []), ("cancelled", [])]


def test_a_job_that_stands_still_is_found_only_live(cluster):
    """A log that stops does not show whether the ranks went on working."""
    step = start(cluster, f"{SRUN},notice=1 -N4 phases.py init reduce block")
    assert expect_verdict(cluster, step, "job-stalled")["culprits"] == []
    cancel(cluster)
    assert report_from_logs(cluster, step.wait())["verdict"]["cause"] == "cancelled"


def test_a_straggler_is_found_only_live_and_is_left_alone(cluster):
    """NCCL's log does not say how long a rank spent inside a collective."""
    train = "train --steps 20 --fault straggle --fault-seconds 0.4"
    step = start(cluster, f"{SRUN},timeout=1,probe=gpu -N4 {train}").wait()
    (finding,) = [each for each in step.report("healthy")["findings"] if each["culprits"]]
    assert (step.status, finding["cause"], culprits_of(finding)) == (0, "straggler", set(RANK_2))
    assert re.search(r"has cost \d+ s", finding["summary"])
    assert step.stderr.count("[straggler]") == 1
    logged = report_from_logs(cluster, step)
    assert logged["verdict"]["cause"] == "healthy"
    assert not any(each["culprits"] for each in logged["findings"])
