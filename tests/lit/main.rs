//! The text-to-text tests in `tests/lit`, run by LLVM's own `lit` and `FileCheck`.

use std::process::Command;

use crate::support::{TRACELO, in_project, succeed};

#[test]
fn lit_tests_pass() {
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
    succeed(
        Command::new(find("lit"))
            .args(["--succinct", "--verbose", "--no-progress-bar"])
            .arg(format!("--param=tracelo={TRACELO}"))
            .arg(format!("--param=filecheck={}", find("FileCheck").display()))
            .arg(format!("--param=scratch={}", scratch.path().display()))
            .arg(in_project("tests/lit")),
    );
}
