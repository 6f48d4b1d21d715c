//! The text-to-text tests in `tests/lit`, run by LLVM's own `lit` and `FileCheck`.
//!
//! This binary links neither the library nor MLIR, so after an edit of a pass only the command is built again.

use std::path::Path;
use std::process::Command;

#[test]
fn lit_tests_pass() {
    let in_project = |path: &str| Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    let prefix =
        std::env::var_os("MLIR_SYS_220_PREFIX").map_or_else(|| in_project("scripts/mlir"), Into::into);
    let llvm = Command::new(prefix.join("bin/llvm-config")).arg("--prefix").output().unwrap().stdout;
    let llvm = std::path::PathBuf::from(String::from_utf8(llvm).unwrap().trim());
    let find = |tool: &str| {
        let found = ["bin", "libexec/llvm"]
            .map(|folder| llvm.join(folder).join(tool))
            .into_iter()
            .find(|it| it.exists());
        found.unwrap_or_else(|| {
            panic!("{tool} is not in {}; run `make setup`, or install llvm-22-tools", llvm.display())
        })
    };
    let scratch = tempfile::tempdir().unwrap();
    let mut lit = Command::new(find("lit"));
    lit.args(["--succinct", "--verbose", "--no-progress-bar"])
        .arg(concat!("--param=tracelo=", env!("CARGO_BIN_EXE_tracelo")))
        .arg(format!("--param=filecheck={}", find("FileCheck").display()))
        .arg(format!("--param=scratch={}", scratch.path().display()))
        .arg(in_project("tests/lit"));
    assert!(lit.status().unwrap().success());
}
