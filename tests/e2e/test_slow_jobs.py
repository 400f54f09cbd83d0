"""Training steps, slowdowns and what shows them, through real Slurm."""

import json
import re

import pytest

from harness import ON_GPU, wait_until

SRUN = "srun -N4 --nccl-diag=on"
NOTE = r"\[(straggler|slowdown)\]"
RANK_2 = [{"rank": 2, "host": "n3"}]
# Ranks that share one GPU take turns on it, which adds tens of milliseconds to every operation.
PACE = "--seconds 0.2 --extra 0.2" if ON_GPU else ""


def finish(cluster, step):
    """Lets the job end by itself, and gives its report."""
    reached = int(re.findall(r"step (\d+)", step.stdout)[-1])
    cluster.write("last-step", str(reached + 15))
    assert step.wait().status == 0
    return step.report("healthy")


def slow_finding(report):
    (finding,) = [each for each in report["findings"] if "cost" in each]
    return finding


def test_steps_are_counted_and_compared(cluster):
    for name, seconds in [("good", 0.1), ("bad", 0.2)]:
        step = cluster.run(
            f"{SRUN},dir={name} paced.py none --steps 30 --seconds {seconds}", env={"ID_FILE": name + ".id"}
        )
        assert not re.search(NOTE, step.stderr)
    good, bad = (next((cluster.folder / name).glob("[0-9]*")) for name in ("good", "bad"))
    steps = json.loads((good / "report.json").read_text())["steps"]
    assert steps["count"] == 30
    assert 0.1 < steps["median_seconds"] < 0.2
    assert steps["stalled_seconds"] > 0.3
    compared = json.loads(cluster.run(f"nccl-diag diff --json {good} {bad}").stdout)
    assert compared["slower_percent"] > 30
    assert compared["good"]["steps"]["count"] == 30
    assert re.search(
        r"Step time: \d+ ms -> \d+ ms \(\+\d+%\)", cluster.run(f"nccl-diag diff {good} {bad}").stdout
    )

    cluster.run(f"nccl-diag report --trace trace.json {good}")
    events = json.loads((cluster.folder / "trace.json").read_text())["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert names == [f"rank {rank} on n{rank + 1}" for rank in range(4)]
    reductions = [
        event for event in events if event["name"] == "AllReduce" and event["args"]["bytes"] == 16384
    ]
    assert len(reductions) == 4 * 30
    assert "all_reduce" in reductions[0]["args"]["called at"]
    assert (
        "would overwrite"
        in cluster.run(f"nccl-diag report --trace {good}/evidence.json {good}", status=2).stderr
    )


@pytest.mark.parametrize(
    ("slowness", "cause", "culprits", "said"),
    [
        ("host", "straggler", RANK_2, r"extra time goes to .*augment_batch"),
        ("gpu", "straggler", RANK_2, "extra time is spent on the GPU"),
        ("stage", "straggler", [{"rank": 2}, {"rank": 3}], "stage 2 of 2"),
        ("uneven", "slowdown", [], "a different rank is late"),
        ("all", "slowdown", [], r"(?s)slowed down alike.*time goes to [^\n]*write_samples"),
    ],
)
def test_a_slowdown_is_explained_and_ends_nothing(cluster, slowness, cause, culprits, said):
    step = cluster.start(f"{SRUN},timeout=5 paced.py {slowness} {PACE}")
    step.wait_for(NOTE)
    finding = slow_finding(finish(cluster, step))
    assert (finding["cause"], finding["culprits"]) == (cause, culprits)
    assert re.search(said, step.stderr)
    assert len(re.findall(NOTE, step.stderr)) == 1
    assert 17 <= finding["cost"]["first_step"] <= 22
    assert finding["cost"]["percent"] > 25
    assert finding["cost"]["gpu_hours"] > 0
    replayed = cluster.run(["nccl-diag", "report", "--json", str(step.saved("report.json")[0])])
    assert slow_finding(json.loads(replayed.stdout)) == finding


def test_a_slow_link_is_named_and_no_other_node_is_blamed(cluster):
    step = cluster.start(f"{SRUN} paced.py none --floats 131072")
    step.wait_for("^step 20$")
    limit = "PATH=$PATH:/usr/sbin:/sbin tc qdisc add dev eth0 root tbf rate 20mbit burst 32k latency 1s"
    if "refused" in cluster.as_root(f"{limit} || echo refused", "n3").stdout:
        pytest.skip("this kernel cannot limit a link's rate")
    step.wait_for(NOTE)
    finding = slow_finding(finish(cluster, step))
    assert finding["cause"] == "slowdown"
    # Acknowledgements are held up too, so the link into n3 may show as well as the one out of it.
    assert finding["culprits"] in ([], [{"host": "n3"}])
    assert re.search("are slow (at n3|between n3 and n4)", finding["summary"])
    rates = finding["communicator"]
    assert 1e6 < rates["bytes_per_second"] < min(5e6, rates["bytes_per_second_before"] / 2)


@pytest.mark.slow
def test_a_job_that_was_slow_from_its_start_is_profiled_when_asked(cluster):
    step = cluster.start(f"{SRUN} paced.py host --from-step 1 {PACE}")
    step.wait_for("^step 20$")
    shown = cluster.run(f"nccl-diag status {job_of(cluster)}").stdout
    assert re.search(r"training step \d+, at \d+ ms a step\n  lag in each step, by node:\n +n3 +\d+", shown)
    assert not re.search(NOTE, step.stderr)
    watcher = cluster.start(f"nccl-diag status --watch {job_of(cluster)}")
    asked = json.loads(cluster.run(f"nccl-diag status --profile --json {job_of(cluster)}").stdout)
    finding = slow_finding(asked)
    assert (finding["culprits"], finding["place"].split(":")[0]) == (RANK_2, "paced.py")
    assert asked["lags"][0]["host"] == "n3"
    assert asked["profile"][0].startswith("on the GPUs")
    watcher.wait_for(r"\[straggler\]")
    finish(cluster, step)
    assert watcher.wait().stdout.endswith("The step has ended.\n")


@pytest.mark.slow
def test_a_native_straggler_is_placed_by_its_own_frames(cluster):
    step = cluster.start(f"{SRUN} train --steps 1000 --step-seconds 0.1 --fault straggle --fault-seconds 0.2")
    step.wait_for("^step 10 of")
    finding = slow_finding(
        json.loads(cluster.run(f"nccl-diag status --profile --json {job_of(cluster)}").stdout)
    )
    assert finding["culprits"] == RANK_2
    assert any(re.search("extra time goes to .*train_faults.cpp", line) for line in finding["evidence"])


def test_a_job_without_steps_has_none_and_says_so(cluster):
    step = cluster.start(f"{SRUN} phases.py init reduce say=ready rest_until=go")
    step.wait_for("^ready$", count=4)
    assert "no training steps" in cluster.run(f"nccl-diag status --profile {job_of(cluster)}").stderr
    (cluster.folder / "go").touch()
    assert "steps" not in step.wait().report("healthy")


def job_of(cluster):
    return wait_until(lambda: cluster.run("squeue -h -t R -o %i").stdout.strip(), "a running job")
