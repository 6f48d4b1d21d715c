//! What the reader makes of awkward and hostile files.

use std::process::{Command, Stdio};

use tracelo::{CompileOptions, Engine, Executable, Module, TextOptions};

use crate::support::TRACELO;

const LIMIT: usize = 64;
const SAMPLE: &str = include_str!("../lit/passes/canonicalize.mlir");

fn printed(text: impl AsRef<[u8]>) -> String {
    Module::parse("test", text).unwrap().to_string()
}

fn refusal(text: impl AsRef<[u8]>) -> String {
    Module::parse("test", text).unwrap_err().to_string()
}

#[test]
fn encodings_and_line_endings_read_alike() {
    let windows = format!("\u{feff}// café\r\n{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 =
        |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
    let latin1 = [b"// caf\xe9\n", SAMPLE.as_bytes()].concat();
    let little = |text| utf16(text, u16::to_le_bytes);
    for variant in [little(&windows), utf16(&windows, u16::to_be_bytes), windows.clone().into(), latin1] {
        assert_eq!(printed(variant), printed(SAMPLE));
    }
    crate::support::says(Module::parse("test", little(SAMPLE)), &["UTF-16 needs a byte order mark"]);
}

#[test]
fn a_module_cut_anywhere_is_an_error_with_a_place() {
    for generic in [false, true] {
        let mut options = TextOptions::default();
        (options.generic, options.locations) = (generic, true);
        let text = Module::parse("test", SAMPLE).unwrap().to_text(options).unwrap();
        for length in 1..text.rfind('}').unwrap() {
            let error = Module::parse("cut", &text[..length]).unwrap_err();
            assert_eq!(error.location().unwrap().0, "cut", "{error}");
        }
    }
}

/// `@main` with bodies `depth` deep, in which every `period`th level is a call and the others are regions.
fn nested(depth: usize, period: usize) -> String {
    let mut functions = String::new();
    let mut body = "%r = stablehlo.negate %x : tensor<i32>".to_string();
    for level in 1..depth {
        body = if level % period == 0 {
            functions += &format!(
                "func.func private @f{level}(%x: tensor<i32>) -> tensor<i32> {{ {body} return %r : tensor<i32> }}\n"
            );
            format!("%r = func.call @f{level}(%x) : (tensor<i32>) -> tensor<i32>")
        } else {
            format!(
                "%r = \"stablehlo.case\"(%x) ({{ {body} stablehlo.return %r : tensor<i32> }}) : (tensor<i32>) -> tensor<i32>"
            )
        };
    }
    format!(
        "func.func @main(%x: tensor<i32>) -> tensor<i32> {{ {body} return %r : tensor<i32> }}\n{functions}"
    )
}

#[test]
fn nesting_works_up_to_the_limit_on_a_small_stack_and_is_refused_beyond() {
    let check = || {
        for period in [1, 3, usize::MAX] {
            let module = Module::parse("test", nested(LIMIT, period)).unwrap();
            printed(module.run_passes(&["cse", "dce", "inline"], &Default::default()).unwrap().to_string());
            for engine in [Engine::Jit, Engine::Interpreter] {
                let mut options = CompileOptions::default();
                options.engine = engine;
                let results = Executable::compile(&module, &options).unwrap().call(vec![3.into()]).unwrap();
                assert_eq!(results[0].item::<i32>().unwrap(), -3);
            }
            for depth in [LIMIT + 1, 2000] {
                assert!(refusal(nested(depth, period)).contains("limit of 64"));
            }
        }
        let deep = |open: &str| format!("module attributes {{a.b = {}", open.repeat(100_000));
        for open in ["[", "{a = ", "#a.b<"] {
            assert!(refusal(deep(open)).contains("limit of 64"), "{open}");
        }
        assert!(refusal(format!("func.func @f(%x: {}", "tuple<".repeat(100_000))).contains("limit of 64"));
        assert!(refusal(format!("func.func @f(%x: tensor<{}f32>)", "1x".repeat(65))).contains("limit of 64"));
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_short_file_cannot_stand_for_a_huge_one() {
    let aliases: String = (1..60).map(|n| format!("#a{n} = [#a{0}, #a{0}]\n", n - 1)).collect();
    assert!(refusal(format!("#a0 = 1\n{aliases}")).contains("aliases expand"));
}

#[test]
fn the_exit_status_tells_bad_input_from_bad_usage_and_ignores_a_closed_pipe() {
    let status = |arguments: &[&str]| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        Command::new(TRACELO).args(arguments).stdout(writer).stderr(Stdio::null()).status().unwrap().code()
    };
    assert_eq!(status(&["opt", "--list-passes"]), Some(0));
    assert_eq!(status(&["opt", "missing.mlir"]), Some(1));
    assert_eq!(status(&["opt", "missing.mlir", "--pass", "unheard-of"]), Some(2));
    assert_eq!(status(&["bench", "mlp", "--seconds", "nan"]), Some(2));
}

#[test]
fn parts_are_split_whatever_ends_the_lines() {
    for end in ["\n", "\r\n", "\r"] {
        let text = ["func.func @a() { return }", "// -----", "func.func @a() { return }"].join(end);
        let parts = Module::parse_split("parts", text);
        assert_eq!(
            parts.iter().map(|(line, part)| (*line, part.is_ok())).collect::<Vec<_>>(),
            [(1, true), (2, true)]
        );
    }
}
