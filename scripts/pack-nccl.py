#!/usr/bin/env python3
"""Packs NVIDIA's own builds of NCCL into build-gpu/, where scripts/gpu-test finds them.

    pack-nccl.py ARCH VERSION...    such as: pack-nccl.py 90 2.18.3 2.21.5 2.26.2 2.28.9 2.30.7 2.32.7

Most of libnccl.so.2 is GPU code for other architectures. That is overwritten with zeros, so no offset moves
and the host code is untouched. It needs pip, binutils and xz.
"""

import struct
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)
MACHINE_CODE = 2


def keep_only(library: bytearray, arch: int) -> None:
    start = library.find(FATBIN)
    while start >= 0:
        entry = start + 16
        end = entry + struct.unpack_from("<Q", library, start + 8)[0]
        while entry < end:
            kind, _, header, size = struct.unpack_from("<HHIQ", library, entry)
            if (kind, struct.unpack_from("<I", library, entry + 28)[0]) != (MACHINE_CODE, arch):
                library[entry + header : entry + header + size] = bytes(size)
            entry += header + size
        start = library.find(FATBIN, end)


def pack(version: str, arch: int, work: Path) -> Path:
    cuda = 13 if [int(part) for part in version.split(".")[:2]] >= [2, 28] else 12
    download = ["download", "-q", "--disable-pip-version-check", "--no-deps", "-d", str(work)]
    subprocess.run([sys.executable, "-m", "pip", *download, f"nvidia-nccl-cu{cuda}=={version}"], check=True)
    with zipfile.ZipFile(next(work.glob("*.whl"))) as wheel:
        library = bytearray(wheel.read("nvidia/nccl/lib/libnccl.so.2"))
    keep_only(library, arch)
    file = work / version / "libnccl.so.2"
    file.parent.mkdir()
    file.write_bytes(library)
    subprocess.run(["strip", "--strip-debug", file], check=True)
    archive = Path(__file__).resolve().parents[1] / f"build-gpu/nccl-{version}.tar.xz"
    archive.parent.mkdir(exist_ok=True)
    subprocess.run(["tar", "-C", work, "-I", "xz -1", "-cf", archive, version], check=True)
    return archive


if __name__ == "__main__":
    if len(sys.argv) < 3 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    for release in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as folder:
            print(pack(release, int(sys.argv[1]), Path(folder)))
