"""A copy of the build that an ordinary user can read, wherever the source is, and that no rebuild changes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("E2E_BUILD", SOURCE / "build")).resolve()
ON_GPU = os.environ.get("E2E_GPU") == "1"

# From where to where. A folder that was not built is left out.
FOLDERS = [
    *(
        (BUILD / name, name)
        for name in ("bin", "lib", "libexec", "share", "standin", "examples", "workloads", "benchmarks")
    ),
    (SOURCE / "benchmarks", "benchmarks"),
    (SOURCE / "examples", "examples"),
    (SOURCE / "tests/workloads", "workloads"),
]


def stage_build(stage: Path) -> None:
    if not (BUILD / "lib/nccl-diag/spank_nccl_diag.so").exists():
        raise FileNotFoundError(f"{BUILD} has no plugin: build first, or set E2E_BUILD")
    unwanted = shutil.ignore_patterns("CMakeFiles", "*.cmake", "*.a", "__pycache__")
    for folder, name in FOLDERS:
        if folder.is_dir():
            shutil.copytree(folder, stage / name, symlinks=True, ignore=unwanted, dirs_exist_ok=True)
    (stage / "tools").mkdir()
    if py_spy := shutil.which("py-spy", path=f"{Path(sys.executable).parent}:{os.environ['PATH']}"):
        shutil.copy(py_spy, stage / "tools")
    subprocess.run(["chmod", "-R", "a+rX", stage], check=True)


def mpi_environment() -> dict[str, str]:
    """Open MPI over TCP. Beside an unpacked Slurm it needs the host's PMIx, not Slurm's."""
    env = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_pml": "ob1"}
    # It names its folder by host and pid, which another cluster may have too.
    env |= dict.fromkeys(["OMPI_MCA_orte_tmpdir_base", "PRTE_MCA_prte_tmpdir_base"], "/run/mpi")
    if not shutil.which("ssh"):  # It insists on finding one, even under Slurm.
        env["OMPI_MCA_plm_rsh_agent"] = "false"
    if "E2E_PACKAGES" in os.environ:
        env |= {"LD_PRELOAD": "/usr/lib/x86_64-linux-gnu/libpmix.so.2", "PMIX_MCA_gds": "hash"}
    return env


def job_environment(stage: Path) -> dict[str, str]:
    """What a user's shell holds: our programs on PATH, and the NCCL under test."""
    programs = [str(stage / name) for name in ("bin", "examples", "workloads", "tools")]
    libraries = [] if ON_GPU else [str(stage / "standin")]
    libraries += filter(None, [os.environ.get("LD_LIBRARY_PATH")])
    return {
        "PATH": ":".join([*programs, os.environ["PATH"]]),
        "LD_LIBRARY_PATH": ":".join(libraries),
        "LANG": "C.UTF-8",
        # A host's own PMIx may complain of its optional plugins, with a pid in each line.
        "PMIX_MCA_mca_base_component_show_load_errors": "0",
        # Through slurmd's port, which no test blocks. Direct connections also race with slurmstepd's seteuid.
        "SLURM_PMIX_DIRECT_CONN": "false",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
