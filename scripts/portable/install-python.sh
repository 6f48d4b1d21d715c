#!/usr/bin/env bash
# Adds to .toolchain/portable/ARCH a `run`, which starts a program on that toolchain's old glibc, under qemu if it is for
# another architecture, and a Python with JAX, which `python/bin/old-python` starts in that way.
#
#   install-python.sh x86_64|aarch64 GLIBC
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/packages.sh

PYTHON_VERSION=3.11
arch=$1
glibc=$2
folder=$(realpath ".toolchain/portable/$arch")
libraries=$folder/gcc/$arch-conda-linux-gnu/sysroot/lib64

rm -rf "$folder/python"
# Jaxlib takes the C++ library from the system.
CONDA_OVERRIDE_GLIBC=$glibc CONDA_SUBDIR=linux-${arch/x86_/} \
    conda_install "$folder/python" "python=$PYTHON_VERSION" pip libstdcxx
platforms=()
for minor in $(seq 17 "${glibc#2.}"); do platforms+=(--platform "manylinux_2_${minor}_$arch"); done
.venv/bin/python -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --only-binary :all: \
    "${platforms[@]}" --python-version $PYTHON_VERSION --constraint requirements.txt \
    --target "$folder/python/lib/python$PYTHON_VERSION/site-packages" jax flatbuffers

emulator=
if [[ $arch != "$(uname -m)" ]]; then
    # LLVM learns of an Arm CPU from /proc/cpuinfo, where qemu would show it this machine's. So it gets a Neoverse V2's,
    # which has the most features to use. Signing return addresses is slow to emulate, and no kernel does it.
    mkdir -p "$folder/emulated/proc"
    cp scripts/portable/neoverse-v2.cpuinfo "$folder/emulated/proc/cpuinfo"
    emulator="qemu-aarch64 -cpu max,sve128=on,pauth=off -L '$folder/emulated'"
fi
cat >"$folder/run" <<SCRIPT
#!/bin/sh
exec $emulator '$libraries/ld-$glibc.so' --inhibit-cache --library-path '$libraries:$folder/python/lib' "\$@"
SCRIPT
# Python gives this variable as `sys.executable`, so the processes that it starts run in the same way.
cat >"$folder/python/bin/old-python" <<SCRIPT
#!/bin/sh
PYTHONEXECUTABLE='$folder/python/bin/old-python' exec '$folder/run' '$folder/python/bin/python' "\$@"
SCRIPT
chmod +x "$folder/run" "$folder/python/bin/old-python"
