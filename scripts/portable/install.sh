#!/usr/bin/env bash
# Makes .toolchain/portable/ARCH, with which build.sh makes programs that need only that version of glibc, and libgcc.
#
#   install.sh x86_64|aarch64 GLIBC
set -euo pipefail
cd "$(dirname "$0")/../.."
source scripts/packages.sh

arch=$1
glibc=$2
mkdir -p .toolchain
folder=$(realpath .toolchain)/portable/$arch
tools=$folder/gcc/bin/$arch-conda-linux-gnu
rm -rf "$folder"/{gcc,mlir,lib}

fail() {
    echo "error: $1" >&2
    exit 1
}

install_gcc() {
    conda_install "$folder/gcc" "gxx_impl_$1=14" "sysroot_$1=$glibc" ||
        fail "could not install GCC from conda-forge. Put micromamba, mamba or conda on your PATH"
}

case $arch in
x86_64)
    install_gcc linux-64
    conda_install "$folder/mlir" "llvmdev=$CONDA_MLIR" zlib zstd-static
    conda_add_alone "$folder/mlir" mlir "$CONDA_MLIR"
    archives=("$folder"/mlir/lib/lib{MLIR*,LLVM*,z,zstd}.a)
    ;;
aarch64)
    install_gcc linux-aarch64
    apt_unpack "$folder/mlir" arm64 libmlir-22-dev llvm-22-dev libpolly-22-dev zlib1g-dev libzstd-dev ||
        fail "could not get MLIR 22 for arm64. It comes from apt, on Debian 12"
    "$tools-gcc" -O2 -fPIC -c scripts/portable/newer_glibc.c -o "$folder/mlir/newer_glibc.o"
    "$tools-ar" rcs "$folder/mlir/libnewer_glibc.a" "$folder/mlir/newer_glibc.o"
    archives=("$folder"/mlir/usr/lib/{llvm-22/lib/lib{MLIR,LLVM,Polly}*,aarch64-linux-gnu/lib{z,zstd}}.a)
    archives+=("$folder/mlir/libnewer_glibc.a")
    ;;
*) fail "there is no portable build for $arch, only for x86_64 and aarch64" ;;
esac

# The linker looks here first and finds only archives, so even the C++ library, which old systems have too old, is
# linked in. `mlir-sys` names MLIR's archives itself; the linker script names the others, in any order.
mkdir "$folder/lib"
ln -s "${archives[@]}" "$("$tools-gcc" -print-file-name=libstdc++.a)" "$folder/lib"
(cd "$folder/lib" && echo "GROUP($(ls --ignore='libMLIR*'))") >"$folder/everything"
mv "$folder/everything" "$folder/lib/libeverything.a"
