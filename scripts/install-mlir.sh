#!/usr/bin/env bash
# Points .toolchain/mlir at MLIR 22: one that is installed, else apt's, else conda-forge's.
#
#   MLIR_PREFIX=DIR     use the installation in DIR
#   MLIR_SOURCE=conda   go straight to conda-forge
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh

APT_PREFIX=/usr/lib/llvm-22
APT_PACKAGES=(libmlir-22-dev llvm-22-dev llvm-22-tools mlir-22-tools libpolly-22-dev libclang-22-dev
    clang-22 libzstd-dev zlib1g-dev libxml2-dev g++)
CONDA_PREFIX_DIR=$PWD/.toolchain/conda
CONDA_PACKAGES=("llvmdev=$CONDA_MLIR" "llvm-tools=$CONDA_MLIR" 'libclang=22.1' 'clang=22.1' 'lit=22.1'
    zlib zstd libxml2-devel libstdcxx-devel_linux-64)

is_complete() {
    [[ $("$1/bin/llvm-config" --version 2>/dev/null) == 22.* && -f $1/include/mlir-c/IR.h ]] &&
        [[ -f $1/lib/libMLIRCAPIIR.a && -x $1/bin/clang ]] &&
        [[ -x $1/bin/FileCheck || -x $1/libexec/llvm/FileCheck ]]
}

use() {
    is_complete "$1" || return 1
    mkdir -p .toolchain
    ln -sfn "$1" .toolchain/mlir
    echo "Using MLIR in $1"
}

from_apt() {
    apt_install "${APT_PACKAGES[@]}" && use "$APT_PREFIX"
}

from_conda() {
    conda_install "$CONDA_PREFIX_DIR" "${CONDA_PACKAGES[@]}" || return 1
    # These libraries need a newer C++ library than the system may have, so programs get that linked in.
    rm "$CONDA_PREFIX_DIR/lib/libstdc++.so"
    cp "$CONDA_PREFIX_DIR"/lib/gcc/*/*/libstdc++.a "$CONDA_PREFIX_DIR/lib" || return 1
    # The package `mlir` is added alone: its only other dependency is MLIR's shared library, which Tracelo does not
    # link.
    conda_add_alone "$CONDA_PREFIX_DIR" mlir "$CONDA_MLIR" && use "$CONDA_PREFIX_DIR"
}

if [[ -n ${MLIR_PREFIX:-} ]]; then
    use "$(cd "$MLIR_PREFIX" && pwd)" && exit
    echo "error: $MLIR_PREFIX lacks part of MLIR 22: llvm-config, the C API, clang or FileCheck" >&2
    exit 1
fi
if [[ ${MLIR_SOURCE:-} != conda ]]; then
    use "$APT_PREFIX" || use "$(llvm-config --prefix 2>/dev/null)" || from_apt && exit
fi
use "$CONDA_PREFIX_DIR" || from_conda && exit

cat >&2 <<EOF
error: could not find or install MLIR 22. Do one of these, and try again:
  - as root: apt-get install ${APT_PACKAGES[*]}
  - without root: put micromamba, mamba or conda on your PATH
  - with an installation of your own: set MLIR_PREFIX to its folder
EOF
exit 1
