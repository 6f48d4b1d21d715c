#!/usr/bin/env bash
# Makes the wheel jax-tracelo, with every library that a system may lack.
#
#   build-wheel.sh LIBRARY FOLDER [GLIBC]
#
# With GLIBC, it fails unless auditwheel finds that the wheel runs on that version.
set -euo pipefail
library=$(realpath "$1")
mkdir -p "$2"
folder=$(realpath "$2")
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH

scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
(cd crates/plugin/python && TRACELO_PLUGIN=$library hatchling build --target wheel --directory "$scratch" > /dev/null)
rm -f "$folder"/jax_tracelo-*.whl
auditwheel repair --wheel-dir "$scratch/repaired" "$scratch"/*.whl 2> "$scratch/log" || { cat "$scratch/log" >&2; exit 1; }
if [[ -n ${3:-} ]]; then
    # The option `--plat` knows only this machine's architecture, so the tag that auditwheel has chosen is read instead.
    needed=$(basename "$scratch"/repaired/*.whl | grep -Eo 'manylinux_[0-9]+_[0-9]+' | cut -d_ -f2,3 | tr _ . | sort -V | sed -n 1p)
    if ! printf '%s\n' "$needed" "$3" | sort -V --check=quiet; then
        auditwheel show "$scratch"/*.whl >&2
        echo "error: the wheel needs a system with glibc $needed, and must run on one with $3" >&2
        exit 1
    fi
fi
mv "$scratch"/repaired/*.whl "$folder"
ls "$folder"/jax_tracelo-*.whl
