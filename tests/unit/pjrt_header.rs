use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;

#[test]
fn the_declarations_are_those_of_xlas_header() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    assert!(Command::new("make").args(["--silent", "setup"]).current_dir(root).status().unwrap().success());
    let mut claims = functions::claims();
    // The header is older than the last four buffer types.
    for (number, name) in BUFFER_TYPES[..BUFFER_TYPES.len() - 4].iter().enumerate().skip(1) {
        let name = name.to_uppercase().replace("BOOL", "PRED").replace('I', "S");
        claims.push(format!("PJRT_Buffer_Type_{name} == {number}"));
    }
    let constants = [
        ("API_MAJOR", MAJOR_VERSION),
        ("NamedValue_kString", STRING),
        ("NamedValue_kInt64", INT64),
        ("NamedValue_kInt64List", INT64_LIST),
        ("NamedValue_kFloat", FLOAT),
        ("NamedValue_kBool", BOOL),
        ("Error_Code_INVALID_ARGUMENT", INVALID_ARGUMENT),
        ("Error_Code_NOT_FOUND", NOT_FOUND),
        ("Error_Code_RESOURCE_EXHAUSTED", RESOURCE_EXHAUSTED),
        ("Error_Code_UNIMPLEMENTED", UNIMPLEMENTED),
        ("Error_Code_INTERNAL", INTERNAL),
        ("HostBufferSemantics_kImmutableZeroCopy", IMMUTABLE_ZERO_COPY),
        ("Extension_Type_FFI", extensions::FFI),
        ("Extension_Type_Layouts", extensions::LAYOUTS),
    ];
    claims.extend(constants.map(|(name, value)| format!("PJRT_{name} == {value}")));
    let assertions: String = claims.iter().map(|claim| format!("static_assert({claim});\n")).collect();

    let mut compiler = Command::new("c++");
    compiler
        .args(["-std=c++17", "-fsyntax-only", "-w", "-xc++", "-", "-include"])
        .arg(root.join(".venv/pjrt/include/pjrt_c_api.h"));
    let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(assertions.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
