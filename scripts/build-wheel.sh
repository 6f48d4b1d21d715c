#!/usr/bin/env bash
# Makes the wheel jax-tracelo, with every library that a system may lack.
#
#   build-wheel.sh LIBRARY FOLDER
set -euo pipefail
library=$(realpath "$1")
mkdir -p "$2"
folder=$(realpath "$2")
cd "$(dirname "$0")/.."
export PATH=$PWD/.venv/bin:$PATH

scratch=$(mktemp --directory)
trap 'rm -rf "$scratch"' EXIT
strip -o "$scratch/plugin.so" "$library"
(cd crates/plugin/python && TRACELO_PLUGIN=$scratch/plugin.so hatchling build --target wheel --directory "$scratch" > /dev/null)
rm -f "$folder"/jax_tracelo-*.whl
auditwheel repair --wheel-dir "$folder" "$scratch"/*.whl 2> "$scratch/log" || { cat "$scratch/log" >&2; exit 1; }
ls "$folder"/jax_tracelo-*.whl
