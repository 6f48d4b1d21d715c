#!/usr/bin/env bash
# Points .toolchain/mpi at a folder with mpicc and mpirun: one that is installed, else apt's MPICH, else conda-forge's.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh

CONDA_PREFIX_DIR=$PWD/.toolchain/conda-mpi

use() {
    [[ -x $1/mpicc && -x $1/mpirun ]] || return 1
    mkdir -p .toolchain
    ln -sfn "$1" .toolchain/mpi
    echo "Using MPI in $1"
}

use "$(dirname "$(command -v mpicc)")" && exit
apt_install mpich libmpich-dev && use /usr/bin && exit
conda_install "$CONDA_PREFIX_DIR" mpich && use "$CONDA_PREFIX_DIR/bin" && exit
echo "error: could not find or install MPI. Put mpicc and mpirun, or micromamba, on your PATH" >&2
exit 1
