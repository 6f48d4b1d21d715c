//! Builds `caller.c` against the header and the library, and runs it on the runtime's fixture.

use std::path::Path;
use std::process::Command;

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_c_program_loads_inspects_runs_and_frees() {
    let (root, scratch) = (Path::new(env!("CARGO_MANIFEST_DIR")), tempfile::tempdir().unwrap());
    let (library, caller) =
        (std::env::current_exe().unwrap().with_file_name("libtracelo_c.so"), scratch.path().join("caller"));
    let compiler = || {
        let mut compiler = Command::new("cc");
        compiler
            .args(["-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-I"])
            .arg(root.join("include"));
        compiler
    };
    succeed(compiler().arg(root.join("tests/caller.c")).arg(library).arg("-o").arg(&caller));
    let fixtures = ["compiled-v1", "varying-v3"]
        .map(|name| root.join(format!("../runtime/tests/fixtures/{name}.tracelo")));
    succeed(Command::new(&caller).args(fixtures));
    succeed(compiler().arg("-fsyntax-only").arg(root.join("../../examples/classify/classify.c")));
}
