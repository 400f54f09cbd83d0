"""`cmake --install` gives a tree that works by itself, on a machine with no GPU."""

import subprocess

import pytest

from harness import BUILD

PARTS = [
    "bin/nccl-diag",
    "lib/nccl-diag/libnccl-diag-probe.so",
    "lib/nccl-diag/spank_nccl_diag.so",
    "libexec/nccl-diag/nccl-diag-agent",
    "libexec/nccl-diag/nccl-diag-collector",
]


def output_of(*argv):
    return subprocess.run(argv, check=True, capture_output=True, text=True, timeout=60).stdout


@pytest.mark.skipif(not (BUILD / "cmake_install.cmake").exists(), reason="a bundle cannot be installed")
def test_an_installation_catches_a_hang(cluster):
    prefix = cluster.folder / "prefix"
    output_of("cmake", f"-DCMAKE_INSTALL_PREFIX={prefix}", "-P", BUILD / "cmake_install.cmake")
    output_of("chmod", "-R", "a+rX", prefix)
    assert not [
        file for file in prefix.rglob("*") if "standin" in file.name or file.name.startswith("libnccl.")
    ]
    assert str(BUILD) not in output_of("readelf", "--dynamic", *(prefix / part for part in PARTS))

    cluster.restart(plugstack=f"include {prefix}/share/nccl-diag/plugstack.conf\n")
    step = cluster.start("srun -N4 --nccl-diag=watch,notice=1 train --fault skip-init")
    assert step.verdict("rank-missing")["culprits"] == [{"rank": 2, "host": "n3"}]
    assert len(cluster.processes(f"{prefix}/libexec/nccl-diag/nccl-diag-agent")) >= 4
    replay = cluster.run(f"{prefix}/bin/nccl-diag report {step.saved('report.json')[0].parent}", status=1)
    assert "[rank-missing]" in replay.stdout


@pytest.mark.parametrize("part", PARTS)
def test_no_part_needs_a_gpus_libraries(cluster, part):
    needed = [line.split()[0] for line in output_of("ldd", cluster.stage / part).splitlines()]
    assert "libc.so.6" in needed
    assert not [name for name in needed if name.startswith(("libcuda", "libnvidia", "libnccl", "libibverbs"))]


def test_the_plugin_exports_only_what_slurm_looks_for(cluster):
    symbols = output_of(
        "nm", "-D", "--defined-only", "-j", cluster.stage / "lib/nccl-diag/spank_nccl_diag.so"
    ).split()
    assert "slurm_spank_task_init" in symbols
    assert all(symbol.startswith(("slurm_spank_", "plugin_", "spank_plugin_")) for symbol in symbols)
