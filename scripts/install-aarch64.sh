#!/usr/bin/env bash
# Makes .toolchain/aarch64, whose `cargo` builds for AArch64 and whose `run` runs such a program under qemu.
# Rust's library for it comes from rustup, else from conda-forge; the linker and qemu come from apt.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/packages.sh

TARGET=aarch64-unknown-linux-gnu
CONDA_RUST=1.94.0
folder=$PWD/.toolchain/aarch64

if ! command -v aarch64-linux-gnu-gcc >/dev/null || ! command -v qemu-aarch64 >/dev/null; then
    apt_install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross ||
        { echo "error: install qemu-user, gcc-aarch64-linux-gnu and libc6-dev-arm64-cross" >&2; exit 1; }
fi

compiler=rustc
if [[ ! -d $(rustc --print target-libdir --target $TARGET) ]] && ! timeout 60 rustup target add $TARGET 2>/dev/null; then
    compiler=$folder/rust/bin/rustc
    [[ -x $compiler ]] || conda_install "$folder/rust" "rust=$CONDA_RUST" "rust-std-$TARGET=$CONDA_RUST" ||
        { echo "error: run \`rustup target add $TARGET\`, or put micromamba on your PATH" >&2; exit 1; }
fi

mkdir -p "$folder"
cat >"$folder/run" <<SCRIPT
#!/bin/sh
exec qemu-aarch64 -L /usr/aarch64-linux-gnu "\$@"
SCRIPT
cat >"$folder/cargo" <<SCRIPT
#!/bin/sh
export RUSTC='$compiler' CARGO_BUILD_TARGET=$TARGET CARGO_TARGET_DIR='$PWD/target/aarch64'
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='$folder/run'
exec cargo "\$@"
SCRIPT
chmod +x "$folder/run" "$folder/cargo"
