"""The wheel, the git URL and the tarball, which all hold what scripts/build-portable builds."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import SOURCE
from harness.images import Image, libraries_of
from harness.pythons import marked, python_named

pytestmark = [pytest.mark.slow, pytest.mark.standin]

PYTHON = "/usr/bin/python3"
TOOLS = SOURCE / "build/portable/tools"
TARGET = f"{os.uname().machine}-conda-linux-gnu"
BUILD_TIMEOUT = 3600
RUN = "run --nccl-diag=watch,notice=6"


def output_of(*argv, **options):
    return subprocess.run(
        argv, check=True, stdout=subprocess.PIPE, text=True, timeout=BUILD_TIMEOUT, **options
    ).stdout.strip()


def package(script, folder):
    """Copies what the script makes into `folder`. The lock keeps other workers out of build/portable."""
    (SOURCE / "build").mkdir(exist_ok=True)
    with open(SOURCE / "build/portable.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        made = output_of(SOURCE / "scripts" / script, env=os.environ | {"PYTHON": sys.executable})
        return Path(shutil.copy(SOURCE / made.splitlines()[-1], folder))


@pytest.fixture(scope="session")
def wheels(tmp_path_factory):
    """Ours and those that it depends on, since the cluster reaches no index."""
    folder = tmp_path_factory.mktemp("wheels")
    output_of(sys.executable, "-m", "pip", "download", "-d", folder, package("package-wheel", folder))
    return folder


def install_wheel(cluster, wheels, pip_install):
    shutil.copytree(wheels, cluster.folder / "wheels")
    output_of("chmod", "-R", "a+rX", cluster.folder / "wheels")
    cluster.run(f"{pip_install} --no-index --find-links wheels nccl-diag")


def new_venv(cluster):
    cluster.run(f"{PYTHON} -m venv venv")
    return cluster.folder / "venv"


@pytest.fixture
def venv(cluster, wheels):
    """It is never activated."""
    folder = new_venv(cluster)
    install_wheel(cluster, wheels, f"{folder}/bin/pip install")
    return folder


def expect_python_frames(cluster, prefix):
    """The job's Python is not the installation's, and no py-spy is on its PATH or beside it."""
    python = python_named(cluster, "torch")
    path = ":".join(each for each in cluster.env["PATH"].split(":") if not Path(each, "py-spy").exists())
    torchrun = f"{python} -m torch.distributed.run --standalone --nproc-per-node=4"
    step = cluster.start(
        f"{prefix}/bin/nccl-diag {RUN} -- {torchrun} {cluster.stage}/workloads/torch_faults.py gloo-receive",
        env={"PATH": path, "OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"},
        node="n1",
    )
    verdict = step.verdict("rank-behind", timeout=300)
    assert [culprit["rank"] for culprit in verdict["culprits"]] == [2]
    # No call of NCCL is on this line, so only py-spy can have read it.
    assert verdict["place"] in marked("torch_faults.py", "sender")
    assert cluster.processes(f"{prefix}/libexec/nccl-diag/nccl-diag-agent")
    assert "py-spy" not in step.stderr
    demo = cluster.run(f"{prefix}/bin/nccl-diag demo", env={"TMPDIR": str(cluster.folder)})
    assert "[collective-mismatch]" in demo.stdout


def test_the_wheel_in_a_fresh_virtual_environment(cluster, wheels, venv):
    version = cluster.run(f"{venv}/bin/nccl-diag --version").stdout.split()[1]
    assert (wheels / f"nccl_diag-{version}-py3-none-manylinux_2_28_{os.uname().machine}.whl").exists()
    assert list(venv.rglob("py-spy")) == [venv / "bin/py-spy"]
    expect_python_frames(cluster, venv)

    doctor = cluster.run(f"{venv}/bin/nccl-diag doctor --local", env={"PATH": "/usr/bin:/bin"}, status=None)
    assert re.search(r"^py-spy +ok", doctor.stdout, re.M)

    cluster.run(f"{venv}/bin/pip uninstall -y nccl-diag")
    assert not [file for file in venv.rglob("*") if file.is_file() and "nccl" in str(file.relative_to(venv))]


def test_the_wheel_in_the_users_own_folder(cluster, wheels):
    cluster.run(f"{PYTHON} -m venv --system-site-packages venv")
    install_wheel(cluster, wheels, "venv/bin/pip install --user --ignore-installed")
    expect_python_frames(cluster, cluster.folder / ".local")


def test_the_wheels_probe_is_loaded_once_as_preload_and_profiler(cluster, venv):
    show_maps = f"{PYTHON} -c \"import ctypes, os; ctypes.CDLL(os.environ['NCCL_PROFILER_PLUGIN']); "
    show_maps += "print(open('/proc/self/maps').read())\""
    maps = cluster.run(f"{venv}/bin/nccl-diag {RUN},probe=gpu -- {show_maps}").stdout
    large = {file for file in re.findall(r"/\S+-probe\.so", maps) if os.path.getsize(file) > 50_000}
    assert large == {f"{venv}/lib/nccl-diag/libnccl-diag-probe.so"}

    step = cluster.start(f"srun -N4 {venv}/bin/nccl-diag {RUN},probe=gpu -- train --fault skip-op")
    assert [culprit["rank"] for culprit in step.verdict("rank-behind")["culprits"]] == [2]
    assert "wrappers" in step.report()["sources"]


def test_the_wheels_probe_follows_a_script_into_apptainer(cluster, venv):
    apptainer = Path(sys.prefix, "apptainer")
    if not apptainer.exists() or os.geteuid() != 0:
        pytest.skip("needs the Apptainer of scripts/setup, and root to show it to the cluster")
    cluster.as_root(f"mkdir /run/apptainer; mount --bind {apptainer} /run/apptainer")
    image = Image(cluster)
    # A probe built for glibc 2.28 needs libpthread, which a real image has and this minimal one lacks.
    libraries = libraries_of(venv / "lib/nccl-diag/libnccl-diag-probe.so", cluster)
    shutil.copy(libraries["libpthread.so.0"], image.root / "lib64")
    cluster.write("job", f"#!/bin/sh\napptainer -q exec -e {image} train --fault skip-op\n")
    step = cluster.start(
        f"srun -N4 --mpi=none {venv}/bin/nccl-diag {RUN} -- ./job",
        env={"PATH": cluster.env["PATH"] + ":/run/apptainer/bin"},
    )
    assert [culprit["rank"] for culprit in step.verdict("rank-behind")["culprits"]] == [2]
    assert "wrappers" in step.report()["sources"]


def build_standin_for_old_glibc(folder):
    """With the compiler of scripts/build-portable."""
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(standin CXX)\nfind_package(Threads)\n"
        f"include_directories({SOURCE}/src)\nadd_subdirectory({SOURCE}/tests/standin objects)\n"
    )
    options = [f"-DCMAKE_CXX_COMPILER={TOOLS}/bin/{TARGET}-g++", "-DCMAKE_CXX_STANDARD=20", "-GNinja"]
    options += ["-DCMAKE_POSITION_INDEPENDENT_CODE=ON", "-DCMAKE_DISABLE_FIND_PACKAGE_CUDAToolkit=ON"]
    output_of("cmake", "-S", folder, "-B", folder, *options)
    output_of("cmake", "--build", folder, "--parallel", "2", "--target", "standin_nccl", "standin_cudart")
    return folder / "standin"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can enter another root folder")
def test_the_wheel_on_the_oldest_glibc(cluster, wheels, tmp_path):
    """pip, PyTorch and nccl-diag run in a root folder with only glibc 2.28 and conda-forge's Python."""
    python_named(cluster, "torch")
    python, root = Path(sys.prefix, "python-torch").resolve(), cluster.folder / "root"
    for name in ("python", "proc", "dev", "etc", "tmp"):
        (root / name).mkdir(parents=True)
    shutil.copytree(TOOLS / TARGET / "sysroot/lib64", root / "lib64", symlinks=True)
    shutil.copytree(build_standin_for_old_glibc(tmp_path), root / "standin")
    shutil.copytree(wheels, root / "wheels")
    shutil.copytree(cluster.stage / "workloads/site-packages", root / "tmp/site-packages")
    shutil.copy(cluster.stage / "workloads/torch_faults.py", root / "tmp")
    (root / "etc/hosts").write_text("127.0.0.1 localhost gpu01\n")
    (root / "etc/passwd").write_text("nobody:x:65534:65534::/tmp:\n")
    output_of("chmod", "-R", "a+rX", root)
    (root / "tmp").chmod(0o1777)
    mounts = f"mount --bind {python} root/python; mount --rbind /proc root/proc; mount --rbind /dev root/dev"
    variables = "HOME=/tmp PATH=/tmp/venv/bin OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo STANDIN_SPIN=0"
    enter = cluster.write(
        "enter",
        f"#!/bin/sh -e\n{mounts}\nexec env -i {variables} LD_LIBRARY_PATH=/standin "
        '/usr/bin/unshare --root=root --wd=/tmp --setuid=65534 --setgid=65534 "$@"\n',
    )

    def inside(command):
        return cluster.start(f"unshare --mount {enter} {command}", user=None, node="n1")

    assert inside("/python/bin/python3 -m venv --system-site-packages venv").wait(300).status == 0
    glibc = inside("python3 -c \"import os; print(os.confstr('CS_GNU_LIBC_VERSION'))\"").wait()
    assert glibc.stdout == "glibc 2.28\n"
    assert inside("pip install --no-index --find-links /wheels nccl-diag").wait(300).status == 0
    assert "[collective-mismatch]" in inside("nccl-diag demo").wait().stdout

    torchrun = "python3 -m torch.distributed.run --standalone --nproc-per-node=4"
    step = inside(f"nccl-diag {RUN} -- {torchrun} torch_faults.py gloo-receive")
    step.wait_for(r"rank 2 .*\[rank-behind\]", timeout=300)
    step.wait_for("Sources: wrappers")
    assert marked("torch_faults.py", "sender")[0] in step.stderr


def test_an_install_from_a_git_url(cluster):
    """It builds the last commit from scratch, as the cluster's user, with no conda program on PATH."""
    if not (SOURCE / ".git").exists():
        pytest.skip("the source is no git checkout")
    venv, clone, owner = new_venv(cluster), cluster.folder / "clone", cluster.folder.stat()
    # Not a shallow clone: pip asks for a partial one, for which git 2.39 would start fetches without end.
    output_of("git", "clone", "--quiet", f"file://{SOURCE}", clone)
    output_of("chown", "-R", f"{owner.st_uid}:{owner.st_gid}", clone)
    env = os.environ | {"HOME": str(cluster.folder), "PATH": "/usr/bin:/bin"}
    user = {"user": owner.st_uid, "group": owner.st_gid, "extra_groups": []} if os.geteuid() == 0 else {}
    output_of(venv / "bin/pip", "install", f"git+file://{clone}", cwd=cluster.folder, env=env, **user)
    # The programs must need nothing of the source or of conda-forge's packages.
    shutil.rmtree(clone)
    shutil.rmtree(cluster.folder / ".cache")
    expect_python_frames(cluster, venv)


def test_the_tarball(cluster):
    if not shutil.which("micromamba"):
        pytest.skip("needs micromamba")
    output_of("tar", "-xf", package("package-tarball", cluster.folder), "-C", cluster.folder)
    (command,) = cluster.folder.glob("nccl-diag-*/bin/nccl-diag")
    expect_python_frames(cluster, command.parents[1])
