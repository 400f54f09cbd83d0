"""The main job on each release of NCCL: the stand-in's, or on a GPU those from scripts/pack-nccl.py."""

import os
import re
from pathlib import Path

import pytest

from harness import BUILD, ON_GPU, slow
from harness.verdicts import RANK_2, evidence_of, expect_verdict

FOLDERS = Path(os.environ.get("E2E_RELEASES", "/nowhere")) if ON_GPU else BUILD / "standin"
RELEASES = sorted(library.parent.name for library in FOLDERS.glob("2.*/libnccl.so.2"))
# On the stand-in, the other tests cover what does not differ between releases.
ONLY_ON_GPU = pytest.mark.gpu
SRUN = "srun -N4 --mpi=none --nccl-diag=on,notice=3"
HARSH = f"{SRUN},grace=3,timeout=6"
CONNECTED = "init reduce broadcast"
TWO = f"swap {CONNECTED} swap {CONNECTED}"


@pytest.fixture(params=RELEASES or [pytest.param("", marks=pytest.mark.skip("no release has been packed"))])
def release(request, cluster):
    folder = (FOLDERS if ON_GPU else cluster.stage / "standin") / request.param
    cluster.env["LD_LIBRARY_PATH"] = f"{folder}:{cluster.env['LD_LIBRARY_PATH']}"
    return request.param


def expect_silence(step, release):
    assert "nccl-diag" not in step.stderr and step.stdout == "done\n" * 4
    assert step.verdict()["cause"] == "healthy"
    assert f'"version":"{release}' in step.saved("evidence.json")[0].read_text()


HEALTHY = [
    pytest.param("init train=5 exchange destroy", "on", id="plain", marks=ONLY_ON_GPU),
    pytest.param("2:work=8 init reduce destroy", "on", id="late", marks=ONLY_ON_GPU),
    *(
        pytest.param(f"{CONNECTED} gather reduce destroy", probe, id=f"gather-probe-{probe}")
        for probe in ("on", "gpu")
    ),
    slow(f"{TWO} 1,3:swap post work=8 swap post sync swap sync", "on", id="early"),
]


@pytest.mark.parametrize(("phases", "probe"), HEALTHY)
def test_healthy(cluster, release, phases, probe):
    expect_silence(cluster.run(f"{HARSH},probe={probe} phases.py {phases} say=done"), release)


@pytest.mark.parametrize(
    ("phases", "cause"),
    [
        pytest.param("2:block init", "rank-missing", id="missing", marks=ONLY_ON_GPU),
        pytest.param("init reduce 2:signal_self=KILL reduce", "rank-died", id="dead", marks=ONLY_ON_GPU),
        pytest.param("init reduce 2:signal_self=STOP reduce", "rank-frozen", id="stopped", marks=ONLY_ON_GPU),
        pytest.param(
            f"{CONNECTED} 2:broadcast 0,1,3:reduce reduce destroy",
            "collective-mismatch",
            id="mismatched",
            marks=ONLY_ON_GPU,
        ),
        pytest.param(f"{CONNECTED} 2:block broadcast reduce", "rank-behind", id="skips-broadcast"),
    ],
)
def test_fault(cluster, release, phases, cause):
    step = cluster.start(f"{HARSH} phases.py {phases}")
    verdict = expect_verdict(cluster, step.wait(), cause)
    assert verdict["culprits"] == RANK_2
    if "block" in phases:
        assert verdict["place"].startswith("private_library.py:")
    assert f'"version":"{release}' in step.saved("evidence.json")[0].read_text()


def shown_by_nccl(step, folder):
    """The lines, without what differs from run to run."""
    texts = {"stdout": step.stdout} | {file.name[-4:]: file.read_text() for file in folder.glob("*.log")}
    for file in folder.glob("*.log"):
        file.unlink()
    return {
        name: sorted(re.sub(r"0x\w+|[\d.]+|\b[0-9a-f]{8,}", "N", line) for line in text.splitlines())
        for name, text in texts.items()
    }


@pytest.mark.parametrize(
    "settings",
    [
        "",
        "default=NCCL_DEBUG=VERSION",
        "default=NCCL_DEBUG=WARN",
        "default=NCCL_DEBUG=ATTN",
        "default=NCCL_DEBUG=INFO",
        "default=NCCL_DEBUG=WARN default=NCCL_DEBUG_FILE=own.log",
        "default=NCCL_DEBUG=INFO default=NCCL_DEBUG_FILE=own.log",
    ],
    ids=lambda settings: "-".join(re.findall(r"=([\w.]+)(?: |$)", settings)) or "unset",
)
def test_the_users_log_is_as_without_us(cluster, release, settings):
    """Each line must be there when the program exits, since the script reads it at once."""
    script = f"rm -f id; RANK=0 WORLD_SIZE=1 phases.py {settings} init warn destroy >out; cat out"
    plain, watched = (
        shown_by_nccl(cluster.run([*first, "sh", "-c", script]), cluster.folder)
        for first in ([], ["nccl-diag", "run", "--"])
    )
    assert watched == plain


LATER = pytest.mark.parametrize("release", ["2.32.7"], indirect=True)


@LATER
@pytest.mark.standin
def test_two_forms_of_a_call_are_no_mismatch(cluster, release):
    phases = "init 2:reduce_with_config 0,1,3:reduce 2:all_to_all 0,1,3:exchange reduce destroy say=done"
    expect_silence(cluster.run(f"{HARSH} phases.py {phases}"), release)


@LATER
@pytest.mark.standin
@pytest.mark.parametrize(
    ("phases", "call"),
    [
        ("2:block register_window", "ncclCommWindowRegister"),
        ("2:block destroy", "ncclCommDestroy"),
        ("2:signal_to=0 0:await_signal=2 sync 2:block 0:await_signal=2 sync block", "ncclWaitSignal"),
    ],
    ids=["window", "destroy", "signal"],
)
def test_a_newer_call_that_waits_for_a_rank(cluster, release, phases, call):
    verdict = expect_verdict(cluster, cluster.start(f"{SRUN} phases.py init reduce {phases}"), "rank-behind")
    assert verdict["culprits"] == RANK_2 and call in evidence_of(verdict)
