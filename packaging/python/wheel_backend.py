"""The PEP 517 backend, which packs what scripts/build-portable builds. It runs from the top of the source."""

import io
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

PORTABLE = Path("build/portable/nccl-diag")
# The wheel depends on py-spy's own wheel instead.
LEFT_OUT = shutil.ignore_patterns("py-spy", "py-spy-*")


def project_field(pattern: str) -> str:
    found = re.search(rf"^project\([^)]*\b{pattern}", Path("CMakeLists.txt").read_text("utf-8"), re.M)
    if not found:
        raise ValueError(f"project() in CMakeLists.txt has no {pattern}")
    return found[1]


def version() -> str:
    return project_field(r"VERSION (\S+)")


def metadata() -> bytes:
    fields = {
        "Metadata-Version": "2.4",
        "Name": "nccl-diag",
        "Version": version(),
        "Summary": project_field(r'DESCRIPTION "(.+)"'),
        "License-Expression": "Apache-2.0",
        "License-File": "LICENSE",
        "Requires-Dist": "py-spy>=0.4.1",
        "Description-Content-Type": "text/markdown",
    }
    header = "".join(f"{name}: {value}\n" for name, value in fields.items())
    return f"{header}\n".encode() + Path("README.md").read_bytes()


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: object = None) -> str:
    """Without this, pip would compile the whole wheel just to read its metadata."""
    info = Path(metadata_directory, f"nccl_diag-{version()}.dist-info")
    (info / "licenses").mkdir(parents=True)
    shutil.copy("LICENSE", info / "licenses")
    (info / "METADATA").write_bytes(metadata())
    return info.name


def pack_wheel(installation: Path, wheel_directory: Path) -> str:
    """Installers put `scripts` in the prefix's bin and `data` in the prefix, which restores the layout."""
    name = f"nccl_diag-{version()}"
    tag = f"py3-none-manylinux_2_28_{platform.machine()}"
    with tempfile.TemporaryDirectory() as root:
        data, info = Path(root, f"{name}.data"), Path(root, prepare_metadata_for_build_wheel(root))
        shutil.copytree(installation, data / "data", ignore=LEFT_OUT)
        (data / "data/bin").rename(data / "scripts")
        (info / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: nccl-diag\nRoot-Is-Purelib: false\nTag: {tag}\n"
        )
        # Whatever the builder's umask, every user must be able to run it.
        subprocess.run(["chmod", "-R", "go=rX", root], check=True)
        subprocess.run([sys.executable, "-m", "wheel", "pack", root, "-d", wheel_directory], check=True)
    return f"{name}-{tag}.whl"


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None
) -> str:
    built = subprocess.run(["scripts/build-portable"], env=os.environ | {"RATTLER_PYTHON": sys.executable})
    if built.returncode != 0:
        sys.exit("scripts/build-portable failed, for the reason above")
    return pack_wheel(PORTABLE, Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    """The files that git tracks."""
    name = f"nccl_diag-{version()}"
    tracked = subprocess.run(["git", "ls-files", "-z"], check=True, stdout=subprocess.PIPE, text=True).stdout
    with tarfile.open(Path(sdist_directory, f"{name}.tar.gz"), "w:gz") as archive:
        for file in filter(None, tracked.split("\0")):
            archive.add(file, f"{name}/{file}")
        content = metadata()
        entry = tarfile.TarInfo(f"{name}/PKG-INFO")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    return f"{name}.tar.gz"
