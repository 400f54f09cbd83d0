"""An installation works by itself, wherever it is put, on a machine with no GPU."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from harness import BUILD, SOURCE

PARTS = [
    "bin/nccl-diag",
    "lib/nccl-diag/libnccl-diag-probe.so",
    "lib/nccl-diag/spank_nccl_diag.so",
    "libexec/nccl-diag/nccl-diag-agent",
    "libexec/nccl-diag/nccl-diag-collector",
]
RANK_2 = [{"rank": 2, "host": "n3"}]

needs_build_tree = pytest.mark.skipif(
    not (BUILD / "cmake_install.cmake").exists(), reason="a bundle cannot be installed"
)


def output_of(*argv, **options):
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, timeout=300, **options).stdout


def hide_the_build(cluster):
    """In the cluster's own mount namespace, which leaves only the workloads."""
    folders = [BUILD, SOURCE, *(cluster.stage / name for name in ("bin", "lib", "libexec", "share"))]
    cluster.as_root("\n".join(f"mount -nt tmpfs none '{folder}'" for folder in folders), node="n1")


def expect_a_hang_to_be_caught(cluster, prefix, launch):
    step = cluster.start(f"srun -N4 {launch} train --fault skip-init")
    assert step.verdict("rank-missing")["culprits"] == RANK_2
    assert len(cluster.processes(f"{prefix}/libexec/nccl-diag/nccl-diag-agent")) >= 4
    replay = cluster.run(f"{prefix}/bin/nccl-diag report {step.saved('report.json')[0].parent}", status=1)
    assert "[rank-missing]" in replay.stdout
    demo = cluster.run(f"{prefix}/bin/nccl-diag demo --recorded", env={"TMPDIR": str(cluster.folder)})
    assert "[collective-mismatch]" in demo.stdout


def expect_python_frames(cluster, prefix):
    path = ":".join(each for each in cluster.env["PATH"].split(":") if not Path(each, "py-spy").exists())
    job = f"/usr/bin/python3 {cluster.stage}/workloads/phases.py init reduce 2:sleep=600 reduce"
    run = f"{prefix}/bin/nccl-diag run --nccl-diag=watch,notice=2,dir=python --nproc-per-node 4"
    step = cluster.start(f"{run} -- as_own_host {job}", env={"PATH": path}, node="n1")
    step.wait_for(r"phases\.py:\d+ sleep")


@needs_build_tree
def test_an_installation_catches_a_hang(cluster):
    prefix = cluster.folder / "prefix"
    said = output_of("cmake", "--install", BUILD, "--prefix", prefix, umask=0o022)
    assert "pip install py-spy" in said
    assert not [
        file for file in prefix.rglob("*") if "standin" in file.name or file.name.startswith("libnccl.")
    ]
    assert str(BUILD) not in output_of("readelf", "--dynamic", *(prefix / part for part in PARTS))

    cluster.restart(plugstack=f"include {prefix}/share/nccl-diag/plugstack.conf\n")
    hide_the_build(cluster)
    expect_a_hang_to_be_caught(cluster, prefix, "--nccl-diag=watch,notice=1")


@pytest.mark.slow
@needs_build_tree
def test_the_debs_keep_the_plugin_apart_and_work_when_moved(cluster):
    debs, root = cluster.folder / "debs", cluster.folder / "root"
    options = ["-B", debs, "-DCPACK_COMPONENTS_ALL=main;slurm"]
    output_of("cpack", "--config", BUILD / "CPackConfig.cmake", *options, umask=0o077)
    release = re.search(r"\d+\.\d+", cluster.run("srun --version").stdout)[0]
    (main,) = debs.glob("nccl-diag_*.deb")
    (plugin,) = debs.glob(f"nccl-diag-slurm{release}_*.deb")
    assert not re.search("slurm|cuda|nccl", output_of("dpkg-deb", "--field", main, "Depends"))
    assert f"slurm-smd (<< {release})" in output_of("dpkg-deb", "--field", plugin, "Breaks")

    output_of("dpkg-deb", "--extract", plugin, root)
    files = {str(file.relative_to(root)): file for file in root.rglob("*") if file.is_file()}
    assert sorted(files) == ["usr/lib/nccl-diag/spank_nccl_diag.so", "usr/share/nccl-diag/plugstack.conf"]
    snippet = files["usr/share/nccl-diag/plugstack.conf"].read_text()
    assert snippet.endswith("\noptional /usr/lib/nccl-diag/spank_nccl_diag.so\n")
    output_of("dpkg-deb", "--extract", main, root)
    assert os.listdir(root) == ["usr"]
    assert "MIT" in (root / "usr/share/doc/nccl-diag/licences/py-spy/LICENSE").read_text()
    assert not [file for file in root.rglob("*") if file.stat().st_mode & 0o066 != 0o044]

    # Slurm reads an include that finds nothing as empty, so the plugin's package can be removed at any time.
    cluster.restart(plugstack=f"include {root}/removed/plugstack.conf\n")
    hide_the_build(cluster)
    expect_a_hang_to_be_caught(
        cluster, root / "usr", f"{root}/usr/bin/nccl-diag run --nccl-diag=watch,notice=1 --"
    )
    expect_python_frames(cluster, root / "usr")


@needs_build_tree
def test_the_rpm_spec_has_this_version_and_lists_every_file(tmp_path):
    spec = (SOURCE / "packaging/nccl-diag.spec").read_text()
    version = re.search(r"^Version: +(.+)", spec, re.M)[1]
    assert output_of(BUILD / "bin/nccl-diag", "--version") == f"nccl-diag {version}\n"
    for component in ("main", "slurm"):
        output_of("cmake", "--install", BUILD, "--prefix", tmp_path, "--component", component)
    macros = {"_prefix": ".", "_bindir": "bin", "_datadir": "share", "_mandir": "share/man"}
    macros["private_lib"] = "lib/nccl-diag"
    listed = set()
    for macro, rest in re.findall(r"^(?:%doc )?%\{(\w+)\}/(.+)", spec[spec.index("%files") :], re.M):
        found = list(tmp_path.glob(f"{macros[macro]}/{rest}"))
        assert found, rest
        listed.update(found, *(folder.rglob("*") for folder in found))
    assert {file for file in tmp_path.rglob("*") if file.is_file()} - listed == set()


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
