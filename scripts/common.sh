# shellcheck shell=bash
# What the scripts share. They run from the top of the source.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
PATH=$PATH:/usr/sbin:/sbin

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# Prints the comment at the top of the script.
usage() {
    sed -n '2,/^[^#]/s/^# \?//p' "scripts/${0##*/}" | grep -v '^shellcheck' >&2
    exit 2
}

# Without sudo the command runs as it is: the private cluster can also live in a user namespace.
as_root() {
    if ((EUID != 0)) && command -v sudo >/dev/null; then
        sudo env "PATH=$PATH" "LD_LIBRARY_PATH=${LD_LIBRARY_PATH-}" "$@"
    else
        env "$@"
    fi
}

# A compiler needs up to 2 GiB for one folder's sources.
compile_jobs() {
    awk -v cores="${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
        '/^MemAvailable/ { n = int($2 / 2^21); print (n < 1 ? 1 : n < cores ? n : cores) }' /proc/meminfo
}

minutes() { printf '%d:%02d' $(($1 / 60)) $(($1 % 60)); }

heading() { printf '\n== %s (%s)\n' "$*" "$(minutes $SECONDS)"; }

# Release 22 passes over system headers, which halves its time. Ubuntu 24.04 lacks it.
clang_tidy() { if grep -qx ID=debian /etc/os-release; then echo clang-tidy-22; else echo clang-tidy-16; fi; }
