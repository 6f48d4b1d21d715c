//! What saving does to the file that is already there, and what later writes do to a file that has been opened.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use tracelo::prelude::*;
use tracelo::{AheadOfTime, Executable, Result, Safetensors};

use crate::support::{TRACELO, says, succeed};

const NEGATE: &str = "func.func @main(%x: tensor<i32>) -> tensor<i32> {
    %y = stablehlo.negate %x : tensor<i32>
    return %y : tensor<i32>
}";

fn scaling(weight: f32) -> Result<AheadOfTime> {
    let weights = Array::from((0..4096).map(|it| it as f32 * weight).collect::<Vec<_>>());
    let mut program = AheadOfTime::for_targets(&["native"])?;
    program.add_traced("main", &jit(|x: Array| x * &weights).trace(&placeholder(4096, DType::F32))?)?;
    Ok(program)
}

#[test]
fn every_format_keeps_the_permissions_and_the_link_of_the_old_file() -> Result<()> {
    let (folder, x, program) = (tempfile::tempdir().unwrap(), Array::from(1), scaling(1.0)?);
    let module = tracelo::Module::parse("negate.mlir", NEGATE)?;
    type Saver<'a> = &'a dyn Fn(&Path) -> Result<()>;
    let savers: [Saver; 5] = [
        &|path| x.save_npy(path),
        &|path| tracelo::save_npz(path, [("x", &x)]),
        &|path| tracelo::save_safetensors(path, [("x", &x)]),
        &|path| program.save(path),
        &|path| module.save_portable_artifact(path, &Default::default()),
    ];
    let [file, link] = ["file", "link"].map(|name| folder.path().join(name));
    symlink("file", &link).unwrap();
    x.save_npy(&link)?;
    for (save, mode) in savers.iter().zip([0o600, 0o640, 0o666, 0o700, 0o604]) {
        File::create(&file).unwrap().set_permissions(Permissions::from_mode(mode)).unwrap();
        save(&link)?;
        let saved = file.metadata().unwrap();
        assert!(saved.len() > 0 && link.is_symlink());
        assert_eq!(saved.mode() & 0o777, mode);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
    fs::remove_file(&file).unwrap();
    symlink("link", &file).unwrap();
    says(x.save_npy(&link), &["symbolic links"]);
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_keeps_its_access_control_list_and_inherits_none() -> Result<()> {
    use rustix::fs::{XattrFlags, getxattr, setxattr};
    // This is version 2 of Linux's form. The owner may write, the user 77 may read, and the group and others may do nothing.
    let entries =
        [(0x6_0001, u32::MAX), (0x4_0002, 77), (0x4, u32::MAX), (0x4_0010, u32::MAX), (0x20, u32::MAX)];
    let words = std::iter::once(2).chain(entries.into_iter().flat_map(<[u32; 2]>::from));
    let (list, folder): (Vec<u8>, _) =
        (words.flat_map(u32::to_le_bytes).collect(), tempfile::tempdir().unwrap());
    let files = ["listed", "plain"].map(|name| folder.path().join(name));
    files.iter().for_each(|file| fs::write(file, "").unwrap());
    setxattr(&files[0], "system.posix_acl_access", &list, XattrFlags::empty()).unwrap();
    setxattr(folder.path(), "system.posix_acl_default", &list, XattrFlags::empty()).unwrap();
    for (file, expected) in files.iter().zip([Some(&list[..]), None]) {
        Array::from(1).save_npy(file)?;
        let mut found = [0; 256];
        let length = getxattr(file, "system.posix_acl_access", &mut found[..]).ok();
        assert_eq!(length.map(|length| &found[..length]), expected);
    }
    Ok(())
}

#[test]
fn standard_output_is_written_to_even_if_it_is_a_file() {
    let folder = tempfile::tempdir().unwrap();
    let [module, log] = ["negate.mlir", "log"].map(|name| folder.path().join(name));
    fs::write(&module, NEGATE).and_then(|()| fs::write(&log, "before")).unwrap();
    let appended = File::options().append(true).open(&log).unwrap();
    succeed(
        Command::new(TRACELO).arg("export").arg(module).args(["--output", "/dev/stdout"]).stdout(appended),
    );
    assert!(fs::read(log).unwrap().starts_with(b"beforeML\xefR"));
}

#[test]
fn no_command_overwrites_its_input() {
    let folder = tempfile::tempdir().unwrap();
    let [module, soft, hard, input] =
        ["negate.mlir", "soft", "hard", "0.npy"].map(|name| folder.path().join(name));
    fs::write(&module, NEGATE).unwrap();
    symlink(&module, soft).and_then(|()| fs::hard_link(&module, hard)).unwrap();
    Array::from(5).save_npy(&input).unwrap();
    let refused = |arguments: &[&str]| {
        let mut command = Command::new(TRACELO);
        let output = command
            .args(arguments)
            .current_dir(&folder)
            .stdin(File::open(&module).unwrap())
            .output()
            .unwrap();
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(1) && message.contains("would overwrite"),
            "{arguments:?}: {message}"
        );
    };
    for command in ["compile", "export"] {
        for [from, to] in
            [["negate.mlir", "./negate.mlir"], ["negate.mlir", "soft"], ["soft", "hard"], ["-", "soft"]]
        {
            refused(&[command, from, "--output", to]);
        }
    }
    refused(&["run", "negate.mlir", "--input", "0.npy", "--output-dir", "."]);
    assert_eq!(fs::read_to_string(&module).unwrap(), NEGATE);
    assert_eq!(Array::load_npy(input).unwrap().item::<i32>().unwrap(), 5);
}

#[test]
fn a_loaded_program_outlasts_writes_to_its_file() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    scaling(1.0)?.save(&file)?;
    let (loaded, plain) =
        (Executable::load(&file, &Default::default())?, tracelo_runtime::Program::load(&file)?);
    for bytes in [scaling(7.0)?.to_bytes()?, Vec::new()] {
        fs::write(&file, bytes).unwrap();
        assert_eq!(loaded.call(vec![ones(4096, DType::F32)])?[0].to_vec::<f32>()?[4095], 4095.0);
        let results = plain.call("main", vec![tracelo_runtime::Array::new(&[4096], vec![1f32; 4096])?])?;
        assert_eq!(results[0].as_slice::<f32>()?[4095], 4095.0);
    }
    Ok(())
}

#[test]
#[cfg(target_os = "linux")]
fn shared_weights_are_mapped_and_outlast_a_save() -> Result<()> {
    let (file, mut options) = (tempfile::NamedTempFile::new().unwrap(), tracelo::CompileOptions::default());
    options.share_weights = true;
    scaling(1.0)?.save(&file)?;
    let loaded = Executable::load(&file, &options)?;
    assert!(fs::read_to_string("/proc/self/maps").unwrap().contains(file.path().to_str().unwrap()));
    scaling(7.0)?.save(&file)?;
    assert_eq!(loaded.call(vec![ones(4096, DType::F32)])?[0].to_vec::<f32>()?[4095], 4095.0);
    Ok(())
}

#[test]
fn open_safetensors_outlast_a_save_and_notice_a_write() -> Result<()> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let save = |value: i32| tracelo::save_safetensors(&file, [("x", &Array::from(value))]);
    let first = save(1).and_then(|()| Safetensors::open(&file))?;
    let second = save(2).and_then(|()| Safetensors::open(&file))?;
    fs::write(&file, [0; 4096]).unwrap();
    assert_eq!(first.get("x")?.item::<i32>()?, 1);
    says(second.get("x"), &["has been written to"]);
    Ok(())
}
