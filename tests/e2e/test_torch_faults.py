"""Real PyTorch, with its own Gloo, store, DataLoader and torchrun. With no GPU it runs over the stand-in."""

import re
import shutil

import pytest

from harness import ON_GPU, slow
from harness.pythons import marked, python_named
from harness.verdicts import evidence_of

SRUN = "srun --nccl-diag=on,ranks=torch,notice=6"
VERDICT = r"^nccl-diag: (note on )?step "
# Four ranks import PyTorch at once, beside other tests.
TIMEOUT = 180


def start(cluster, case, torchrun=False, keys=""):
    python, program = python_named(cluster, "torch"), f"{cluster.stage}/workloads/torch_faults.py {case}"
    env = {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo" if torchrun else "eth0"}
    if not torchrun:
        return cluster.start(f"{SRUN}{keys} -N4 {python} {program}", env)
    worker = f"--no-python as_own_host {python}" if ON_GPU else ""
    return cluster.start(
        f"{SRUN} -N1 {python} -m torch.distributed.run --standalone --nproc-per-node=4 {worker} {program}",
        env,
    )


def expect(step, cause, ranks, marks, words):
    step.wait_for(VERDICT, timeout=TIMEOUT)
    verdict = step.verdict(cause)
    step.wait_for("Next: ")
    assert [culprit["rank"] for culprit in verdict["culprits"]] == ranks
    for mark in marks:
        assert any(re.search(rf"{place}\b", step.stderr) for place in marked("torch_faults.py", mark))
    for pattern in words:
        assert re.search(pattern, evidence_of(verdict))
    assert len(re.findall(VERDICT, step.stderr, re.M)) == 1


@pytest.mark.parametrize(
    ("case", "cause", "ranks", "marks", "words"),
    [
        pytest.param(*case, id=case[0])
        for case in [
            (
                "loader-on-one",
                "rank-behind",
                [2],
                ["locked-sample"],
                ["child process .*__getitem__", "num_workers=0"],
            ),
            ("gloo-receive", "rank-behind", [2], ["sender"], ["sleeps"]),
        ]
    ]
    + [
        slow(*case, id=case[0])
        for case in [
            (
                "metric-on-one",
                "collective-mismatch",
                [0],
                ["metric", "backward"],
                ["DDP's gradients", "in the default group", "on every rank"],
            ),
            ("swallowed", "collective-mismatch", [2], ["batch"], ["went on after an error", "swallowed"]),
            (
                "split-sizes",
                "collective-mismatch",
                [2],
                ["all-to-all"],
                ["send of 12 bytes", "receive of 16 bytes"],
            ),
            ("thread-at-exit", "job-stalled", [0], ["monitor"], ["has not exited", "daemon=True"]),
            ("group-order", "init-mismatch", [2], [], ["in another order", "new_group"]),
            (
                "gloo-skipped",
                "deadlock",
                [2],
                ["gloo"],
                ["wait for rank 2 in Gloo", "rank 2 skipped the call"],
            ),
            ("store", "job-stalled", [], ["store"], ["no rank has advanced", "should have set that key"]),
            (
                "unused-parameters",
                "collective-mismatch",
                [2],
                ["loss", "backward"],
                ["find_unused_parameters"],
            ),
            ("gloo-on-one", "deadlock", [0], ["gloo"], ["runs only on rank 0"]),
            ("dead-prefetcher", "rank-behind", [2], ["prefetch"], ["shard 7 is truncated"]),
            ("logged-then-locked", "rank-behind", [2], ["lock"], ["who holds the lock"]),
            (
                "loader-on-file",
                "rank-behind",
                [2],
                ["shard"],
                ["that process waits for the file shard", "file system of shard"],
            ),
            ("child-program", "rank-behind", [2], ["child"], [r"child process \d+ runs sleep"]),
            ("loader-on-all", "job-stalled", [], ["locked-sample"], ["num_workers=0"]),
            (
                "breakpoint",
                "rank-behind",
                [2],
                ["breakpoint"],
                ["is in a debugger", "take the breakpoint out"],
            ),
        ]
    ],
)
def test_a_mistake_gets_its_rank_its_line_and_its_advice(cluster, case, cause, ranks, marks, words):
    expect(start(cluster, case), cause, ranks, marks, words)


@pytest.mark.slow
def test_the_exception_of_a_worker_of_torchrun_is_quoted(cluster):
    expect(
        start(cluster, "exception", torchrun=True),
        "rank-died",
        [2],
        ["raise"],
        ["ValueError: corrupt sample 48113"],
    )


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("case", "keys", "cause", "ranks"),
    [
        ("kernel-on-one", "", "collective-stall", []),
        ("kernel-on-one", ",probe=gpu", "rank-behind", [2]),
        ("kernel-on-all", "", "job-stalled", []),
    ],
)
def test_a_job_whose_kernel_may_yet_finish_gets_the_command_and_goes_on(cluster, case, keys, cause, ranks):
    step = start(cluster, case, keys=keys)
    expect(step, cause, ranks, [], [])
    assert "cuda-gdb -batch -p" in step.stderr
    assert (step.wait(TIMEOUT).status, step.verdict()["cause"]) == (0, "healthy")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("case", "timeout", "cause", "ranks"),
    [("kernel-on-one", 14, "rank-behind", [2]), ("kernel-on-all", 22, "job-stalled", [])],
)
def test_the_kernel_that_holds_a_gpu_is_named_before_its_step_is_ended(cluster, case, timeout, cause, ranks):
    if not shutil.which("cuda-gdb"):
        pytest.skip("needs cuda-gdb")
    step = start(cluster, case, keys=f",timeout={timeout}").wait(TIMEOUT)
    verdict = step.verdict(cause)
    assert step.status != 0
    assert [culprit["rank"] for culprit in verdict["culprits"]] == ranks
    assert re.search("runs the kernel .*spin_kernel", evidence_of(verdict))


@pytest.mark.parametrize("case", ["server", "server-thread", "server-child"])
@pytest.mark.slow
def test_a_server_that_waits_for_a_request_hears_nothing(cluster, case):
    step = start(cluster, case)
    port = step.wait_for(r"^port \d+", timeout=TIMEOUT).text.split()[1]
    cluster.run(["bash", "-c", f"sleep 21; : >/dev/tcp/127.0.0.1/{port}"], node="n1")
    assert (step.wait().status, step.verdict()["cause"]) == (0, "healthy")
    assert "nccl-diag:" not in step.stderr


def test_a_job_that_uses_only_gloo_is_watched(cluster):
    """On the stand-in this is PyTorch for the CPU, which has no NCCL."""
    lines = ["import time, torch.distributed as dist", "dist.init_process_group('gloo')"]
    lines += ["if dist.get_rank() == 1: time.sleep(600)", "dist.barrier()"]
    cluster.write("job.py", "\n".join(lines))
    step = cluster.start(
        f"{SRUN} -N3 {python_named(cluster, 'torch')} job.py",
        {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "eth0"},
    )
    step.wait_for(VERDICT, timeout=TIMEOUT)
    verdict = step.verdict()
    assert (verdict["culprits"], verdict["place"]) == ([{"rank": 1, "host": "n2"}], "job.py:3")
