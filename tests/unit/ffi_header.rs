use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use super::*;

/// The header of JAX 0.10.2 is version 0.3. These are the names that it has for what was renamed later.
const RENAMED: [(&str, &str); 3] = [
    ("InternalExtension", "Extension_Base"),
    ("Error_GetDetails", "Error_GetMessage"),
    ("InvokeContext_Get", "ExecutionContext_Get"),
];
/// What that header lacks, in lower case and without underscores.
const ADDED_LATER: [&str; 4] = ["findextension", "customoptions", "logicaldeviceinfo", "detailsargs::errc"];

/// Lists C expressions that are true if our declarations match the header of the newest version.
fn claims(header: &str) -> Vec<String> {
    let functions =
        header.lines().filter_map(|it| it.strip_prefix("  _XLA_FFI_API_STRUCT_FIELD(")?.strip_suffix(");"));
    let plain = |name: &str| name.trim_start_matches("XLA_FFI_").replace('_', "").to_lowercase();
    let mut claims = Vec::new();
    for (name, field, offset, size) in fields() {
        let function = functions.clone().find(|it| plain(&renamed(it, true)) == plain(field));
        let field = function.filter(|_| name == "Api").unwrap_or(field.trim_start_matches("r#"));
        claims.push(format!(
            "offsetof(XLA_FFI_{name}, {field}) == {offset} && sizeof(XLA_FFI_{name}::{field}) == {size}"
        ));
    }
    for &dtype in DType::ALL.iter().filter(|dtype| dtype.bits() != 6) {
        let name = dtype.to_string().to_uppercase().replace("BOOL", "PRED").replace('I', "S");
        claims.push(format!("XLA_FFI_DataType_{name} == {}", data_type(dtype).unwrap()));
    }
    macro_rules! constants {
        ($($prefix:literal: $($name:ident)*;)*) => {
            $($(claims.push(format!("XLA_FFI_{}_{} == {}", $prefix, stringify!($name), $name));)*)*
        };
    }
    constants! {
        "ArgType": BUFFER;
        "RetType": BUFFER;
        "DataType": TOKEN;
        "AttrType": ARRAY DICTIONARY SCALAR STRING;
        "Error_Code": UNKNOWN INVALID_ARGUMENT NOT_FOUND RESOURCE_EXHAUSTED FAILED_PRECONDITION UNIMPLEMENTED INTERNAL;
        "ExecutionStage": INSTANTIATE PREPARE INITIALIZE EXECUTE;
    }
    claims.extend([
        format!("XLA_FFI_API_MAJOR == {MAJOR_VERSION} && XLA_FFI_API_MINOR <= {MINOR_VERSION}"),
        format!("XLA_FFI_Extension_Metadata == {METADATA_EXTENSION}"),
        format!("XLA_FFI_CallFrame_STRUCT_SIZE == {CALL_FRAME_SIZE}"),
        format!("XLA_FFI_Metadata_STRUCT_SIZE == {METADATA_SIZE}"),
    ]);
    claims
}

fn renamed(text: &str, to_newest: bool) -> String {
    let rename = |text: String, &(new, old): &(&str, &str)| {
        if to_newest { text.replace(old, new) } else { text.replace(new, old) }
    };
    RENAMED.iter().fold(text.into(), rename)
}

fn check(python: &str) {
    let python = Path::new(env!("CARGO_MANIFEST_DIR")).join(python);
    let folder = Command::new(python)
        .args(["-c", "import jaxlib; print(jaxlib.__path__[0], end='')"])
        .output()
        .unwrap();
    let path = String::from_utf8(folder.stdout).unwrap() + "/include/xla/ffi/api/c_api.h";
    let header = std::fs::read_to_string(&path).unwrap();
    let mut claims = claims(&header);
    if header.contains("#define XLA_FFI_API_MINOR 3") {
        let is_later =
            |claim: &str| ADDED_LATER.iter().any(|it| claim.to_lowercase().replace('_', "").contains(it));
        claims = claims.iter().filter(|claim| !is_later(claim)).map(|claim| renamed(claim, false)).collect();
    }
    let assertions: String = claims.iter().map(|claim| format!("static_assert({claim});\n")).collect();
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-fsyntax-only", "-w", "-xc++", "-", "-include", &path]);
    let mut compiler = compiler.stdin(Stdio::piped()).spawn().unwrap();
    compiler.stdin.take().unwrap().write_all(assertions.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}

#[test]
fn the_declarations_are_those_of_jaxlibs_header() {
    let root = env!("CARGO_MANIFEST_DIR");
    assert!(Command::new("make").args(["--silent", "setup"]).current_dir(root).status().unwrap().success());
    check(".venv/bin/python");
}

#[test]
#[ignore = "`make test-plugin` installs the newest JAX, and runs this"]
fn the_declarations_are_those_of_the_newest_header() {
    check(".toolchain/newest-jax/bin/python");
}
