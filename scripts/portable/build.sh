#!/usr/bin/env bash
# Builds the command and the plugin with the toolchain that install.sh has made, and leaves them stripped in FOLDER.
#
#   build.sh x86_64|aarch64 FOLDER
set -euo pipefail
cd "$(dirname "$0")/../.."

arch=$1
target=$arch-unknown-linux-gnu
toolchain=$(realpath ".toolchain/portable/$arch")
gcc=$toolchain/gcc/bin/$arch-conda-linux-gnu-gcc
cargo=cargo
[[ $arch == "$(uname -m)" ]] || cargo=.toolchain/$arch/cargo

export MLIR_SYS_220_PREFIX=$PWD/scripts/portable PORTABLE_LIBRARIES=$toolchain/lib "CC_${target//-/_}=$gcc"
export "CXX_${target//-/_}=${gcc%gcc}g++"
# These replace the user's flags, which may ask for this machine's CPU. Without `-z defs`, a function that the old glibc
# lacks would be left for the loader to miss, and auditwheel would not see it, since it has no version.
export RUSTFLAGS="-C linker=$gcc -C link-arg=-Wl,-z,defs -C strip=symbols"
$cargo build --release --package tracelo --package tracelo-plugin --target "$target" --target-dir "$2/cargo"
for file in tracelo libtracelo_plugin.so; do
    # Conda's GCC has every program look for libraries in its own folder.
    .venv/bin/patchelf --remove-rpath --output "$2/$file" "$2/cargo/$target/release/$file"
done
