//! The layers of `docs/architecture.md`: each uses only those above it, and keeps to its own job.

use std::path::Path;

use crate::support::in_project;

const CRATES: [&str; 2] = ["crates/runtime/src", "src"];

/// The words that a layer's code never contains, which stand for the last column of the table. `tests/outside_crate` checks
/// the row of the library.
const NEVER: &[(&str, &[&str])] = &[
    ("crates/runtime/src/common", &["fn ", "struct ", "enum ", "trait "]),
    ("crates/runtime/src/system", &["Tensor"]),
    ("crates/runtime/src/reference", &["stablehlo.add", "chlo."]),
    ("crates/runtime/src/execute", &["serde", "Serialize"]),
    ("src/common", &["fn ", "struct ", "enum ", "trait "]),
    ("src/ir", &["Isa", "InstructionSet", "Winograd", "Mutex", "Cell<", "Atomic", "Lock<"]),
    // A glob of the IR must bring in nothing but the IR.
    ("src/ir/mod.rs", &["pub(crate) use crate::", "pub(crate) use tracelo_runtime"]),
    ("src/passes", &["Isa", "InstructionSet"]),
    ("src/compile", &["Executor", "Code::load"]),
    ("src/runtime", &["is_tracing"]),
    ("src/frontend", &["crate::compile"]),
];

/// The words that only some places may contain.
const BOUNDARIES: &[(&[&str], &[&str])] = &[
    (&["melior", "mlir_sys"], &["src/lower", "src/compile/codegen/llvm.rs", "src/lib.rs"]),
    (&["llvm_sys"], &["src/compile/codegen/llvm.rs"]),
    (&["PJRT_", "abi::"], &["src/runtime/pjrt"]),
    (
        &["unsafe "],
        &[
            "crates/runtime/src/execute",
            "crates/runtime/src/system",
            "crates/runtime/src/reference/scalar_function.rs",
            "crates/runtime/src/file/read.rs",
            "crates/runtime/src/program/entry.rs",
            "src/ffi",
            "src/frontend/custom_call.rs",
            "src/lower",
            "src/compile/codegen",
            "src/runtime/native.rs",
            "src/runtime/pjrt",
        ],
    ),
];

/// The folders of the table of layers, from the lowest.
fn layers() -> Vec<String> {
    let text = std::fs::read_to_string(in_project("docs/architecture.md")).unwrap();
    let table = text.split("\n## ").find(|section| section.starts_with("Layers")).unwrap();
    table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).map(Into::into).collect()
}

/// Each file under `folder`, by its path in the project, without its comments.
fn sources(folder: &str) -> Vec<(String, String)> {
    let read = |entry: std::io::Result<std::fs::DirEntry>| {
        let path = format!("{folder}/{}", entry.unwrap().file_name().to_str().unwrap());
        if in_project(&path).is_dir() {
            return sources(&path);
        }
        let text = std::fs::read_to_string(in_project(&path)).unwrap();
        let code: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        vec![(path, code.join("\n"))]
    };
    in_project(folder).read_dir().unwrap().flat_map(read).collect()
}

fn is_in(path: &str, place: &str) -> bool {
    Path::new(path).starts_with(place) || path.strip_suffix(".rs") == Some(place)
}

/// The first name of each path from the crate's root.
fn roots(code: &str) -> impl Iterator<Item = &str> {
    let paths = code.match_indices("crate::").filter(|&(at, _)| !code[..at].ends_with('$'));
    paths.flat_map(|(at, found)| {
        let rest = &code[at + found.len()..];
        let list = rest.strip_prefix('{').map(|list| list.split('}').next().unwrap().split(',').collect());
        let is_no_name = |c: char| !c.is_alphanumeric() && c != '_';
        list.unwrap_or(vec![rest]).into_iter().map(move |path| path.trim().split(is_no_name).next().unwrap())
    })
}

#[test]
fn each_layer_uses_only_those_above_it() {
    let layers = layers();
    for (root, exporter) in CRATES.into_iter().zip(["program", "frontend"]) {
        let rank = |name: &str| layers.iter().position(|layer| *layer == format!("{root}/{name}"));
        for (path, code) in sources(root) {
            let within = Path::new(&path).strip_prefix(root).unwrap();
            let folder = within.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
            // The command is a crate of its own, so Rust holds it to the public API.
            if matches!(folder, "lib" | "bin") {
                continue;
            }
            let own = rank(folder).unwrap_or_else(|| panic!("{path} is not in the table of layers"));
            // What `lib.rs` exports counts as the highest layer that it exports from.
            for name in roots(&code).filter(|name| !name.is_empty()) {
                assert!(rank(name).or(rank(exporter)) <= Some(own), "{path} uses crate::{name}");
            }
            let depth = within.iter().count() - usize::from(within.ends_with("mod.rs"));
            // In a layer's own file, `super` is the crate's root only outside the modules that the file declares.
            let escape = if depth == 1 { "\nuse super::".into() } else { "super::".repeat(depth) };
            assert!(!code.contains(&escape), "{path} leaves its layer by `super`");
        }
    }
}

#[test]
fn each_layer_exists_and_keeps_to_its_job() {
    let all = CRATES.map(sources).concat();
    let places = NEVER.iter().map(|rule| rule.0).chain(BOUNDARIES.iter().flat_map(|rule| rule.1).copied());
    for place in layers().into_iter().chain(places.map(Into::into)) {
        assert!(all.iter().any(|(path, _)| is_in(path, &place)), "there is no {place}");
    }
    for (path, code) in &all {
        let forbidden = NEVER.iter().filter(|(place, _)| is_in(path, place)).flat_map(|rule| rule.1);
        let confined = BOUNDARIES.iter().filter(|(_, places)| !places.iter().any(|place| is_in(path, place)));
        for word in forbidden.chain(confined.flat_map(|rule| rule.0)) {
            assert!(!code.contains(word), "{path} has {word:?}");
        }
    }
}

#[test]
fn the_runtime_is_named_where_it_is_meant() {
    let (_, root) = sources("src").into_iter().find(|(path, _)| path == "src/lib.rs").unwrap();
    assert!(
        !root.lines().any(|line| line.starts_with("use tracelo_runtime")),
        "lib.rs hides the runtime's modules"
    );
}
