//! `TRACELO_CACHE`, through the command.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

fn start(folder: &Path, cache: &str, factor: u32) -> Child {
    let module = folder.join(format!("times{factor}.mlir"));
    let text = format!(
        "func.func @main() -> tensor<3xi32> {{
           %0 = stablehlo.iota dim = 0 : tensor<3xi32>
           %1 = stablehlo.constant dense<{factor}> : tensor<3xi32>
           %2 = stablehlo.multiply %0, %1 : tensor<3xi32>
           return %2 : tensor<3xi32>
         }}"
    );
    if !module.exists() {
        fs::write(&module, text).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_tracelo"));
    command
        .arg("run")
        .arg(module)
        .current_dir(folder)
        .env("TRACELO_CACHE", cache)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap()
}

#[track_caller]
fn gives_multiples(child: Child, factor: u32) {
    let printed = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(printed.contains(&format!("[0, {factor}, {}]", 2 * factor)), "{printed}");
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder.join("cache")).unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn processes_share_one_entry_and_do_not_write_it_again() {
    let folder = tempfile::tempdir().unwrap();
    let children: Vec<Child> = (0..4).map(|_| start(folder.path(), "cache", 3)).collect();
    children.into_iter().for_each(|child| gives_multiples(child, 3));
    let [entry] = &entries(folder.path())[..] else { panic!("{:?}", entries(folder.path())) };
    fs::File::options().write(true).open(entry).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    gives_multiples(start(folder.path(), "cache", 3), 3);
    assert_eq!(fs::metadata(entry).unwrap().modified().unwrap(), std::time::UNIX_EPOCH);
}

#[test]
fn a_changed_program_adds_only_its_new_kernels() {
    let folder = tempfile::tempdir().unwrap();
    for (factor, count) in [(3, 2), (4, 3)] {
        let text = format!(
            "func.func @main() -> (tensor<3xi32>, tensor<9xf32>) {{
               %0 = stablehlo.iota dim = 0 : tensor<3xi32>
               %1 = stablehlo.constant dense<{factor}> : tensor<3xi32>
               %2 = stablehlo.multiply %0, %1 : tensor<3xi32>
               %3 = stablehlo.iota dim = 0 : tensor<9xf32>
               return %2, %3 : tensor<3xi32>, tensor<9xf32>
             }}"
        );
        fs::write(folder.path().join(format!("times{factor}.mlir")), text).unwrap();
        gives_multiples(start(folder.path(), "cache", factor), factor);
        assert_eq!(entries(folder.path()).len(), count);
    }
}

#[test]
fn a_damaged_entry_is_compiled_again() {
    let folder = tempfile::tempdir().unwrap();
    gives_multiples(start(folder.path(), "cache", 4), 4);
    let another_programs = fs::read(&entries(folder.path())[0]).unwrap();
    fs::remove_dir_all(folder.path().join("cache")).unwrap();
    gives_multiples(start(folder.path(), "cache", 3), 3);
    let entry = entries(folder.path()).remove(0);
    let whole = fs::read(&entry).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [flipped, whole[..whole.len() - 9].to_vec(), Vec::new(), another_programs] {
        fs::write(&entry, damaged).unwrap();
        gives_multiples(start(folder.path(), "cache", 3), 3);
        assert_eq!(fs::read(&entry).unwrap(), whole);
    }
}

#[test]
fn a_cache_that_is_off_or_cannot_be_written_keeps_nothing() {
    let folder = tempfile::tempdir().unwrap();
    for word in ["off", "OFF", "0", "false", "no"] {
        gives_multiples(start(folder.path(), word, 3), 3);
        let mut dumping = Command::new(env!("CARGO_BIN_EXE_tracelo"));
        dumping.args(["run", "times3.mlir"]).current_dir(folder.path()).env("TRACELO_DUMP", word);
        gives_multiples(dumping.stdout(Stdio::piped()).spawn().unwrap(), 3);
    }
    gives_multiples(start(folder.path(), "times3.mlir/cache", 3), 3);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
