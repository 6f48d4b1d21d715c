#!/usr/bin/env bash
# Follows the README's two ways of installing, outside the checkout, and runs a module with each.
# It installs the last commit, as a debug build.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
export CARGO_TARGET_DIR=$outside/target

"$checkout/scripts/install-mlir.sh"
PATH=$(realpath "$checkout/.toolchain/mlir")/bin:$PATH
cd "$outside"

cat >squares.mlir <<'EOF'
func.func @main() -> tensor<4xi32> {
  %0 = stablehlo.iota dim = 0 : tensor<4xi32>
  %1 = stablehlo.multiply %0, %0 : tensor<4xi32>
  return %1 : tensor<4xi32>
}
EOF
expected='Array([0, 1, 4, 9], dtype=int32)'

cargo install --quiet --debug --locked --root installed --git "file://$checkout" tracelo
[[ $(installed/bin/tracelo run squares.mlir) == "$expected" ]]
echo "cargo install: ok"

git clone --quiet "$checkout" clone
(cd clone && cargo package --quiet --no-verify)
for crate in target/package/*.crate; do tar -xzf "$crate"; done
cargo new --quiet --vcs none user
cp clone/Cargo.lock user/
cat >>user/Cargo.toml <<EOF
tracelo = { path = "$(echo "$outside"/tracelo-[0-9]*)" }

[patch.crates-io]
tracelo-derive = { path = "$(echo "$outside"/tracelo-derive-[0-9]*)" }
tracelo-runtime = { path = "$(echo "$outside"/tracelo-runtime-[0-9]*)" }
EOF
cat >user/src/main.rs <<'EOF'
fn main() -> tracelo::Result<()> {
    let executable = tracelo::Executable::compile(&tracelo::Module::load("squares.mlir")?, &Default::default())?;
    println!("{}", executable.call(Vec::new())?[0]);
    Ok(())
}
EOF
[[ $(cargo run --quiet --manifest-path user/Cargo.toml --config profile.dev.debug=false) == "$expected" ]]
echo "cargo package: ok"
