//! The layers of `docs/architecture.md`: each uses only those above it, and only some use MLIR, LLVM or `unsafe`.

use std::path::{Path, PathBuf};

use crate::support::in_project;

/// The folders of the table of layers, from the lowest.
fn layers() -> Vec<String> {
    let text = std::fs::read_to_string(in_project("docs/architecture.md")).unwrap();
    let table = text.split("\n## ").find(|section| section.starts_with("Layers")).unwrap();
    let folders =
        table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()?.rsplit_once('/'));
    folders.map(|(_, name)| name.into()).collect()
}

/// Each file of both crates, by its path from their source folders, without its comments.
fn sources() -> Vec<(PathBuf, String)> {
    fn under(root: &Path, folder: &Path) -> Vec<(PathBuf, String)> {
        let read = |path: PathBuf| {
            if path.is_dir() {
                return under(root, &path);
            }
            let text = std::fs::read_to_string(&path).unwrap();
            let code = text
                .lines()
                .filter(|line| !line.trim_start().starts_with("//"))
                .collect::<Vec<_>>()
                .join("\n");
            vec![(path.strip_prefix(root).unwrap().to_owned(), code)]
        };
        folder.read_dir().unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
    }
    ["crates/runtime/src", "src"].map(in_project).iter().flat_map(|root| under(root, root)).collect()
}

/// The first name of each path from the crate's root. What `lib.rs` exports is the frontend's.
fn roots(code: &str) -> impl Iterator<Item = &str> {
    let paths = code.match_indices("crate::").filter(|&(at, _)| !code[..at].ends_with('$'));
    paths.flat_map(|(at, found)| {
        let rest = &code[at + found.len()..];
        let paths = rest
            .strip_prefix('{')
            .map_or(vec![rest], |list| list.split('}').next().unwrap().split(',').collect());
        paths
            .into_iter()
            .map(|path| path.trim().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap())
    })
}

#[test]
fn each_layer_uses_only_those_above_it() {
    let layers = layers();
    let rank = |name: &str| layers.iter().position(|layer| layer == name);
    for (path, code) in sources().into_iter().filter(|(path, _)| path != "lib.rs") {
        let folder = path.iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let own = rank(folder).unwrap_or_else(|| panic!("{folder} is not in the table of layers"));
        for root in roots(&code).filter(|_| folder != "bin") {
            assert!(rank(root).or(rank("frontend")) <= Some(own), "{path:?} uses crate::{root}");
        }
        let depth = path.iter().count() - usize::from(path.ends_with("mod.rs"));
        assert!(
            folder == "bin" || !code.contains(&"super::".repeat(depth)),
            "{path:?} leaves its layer by `super`"
        );
    }
}

#[test]
fn only_the_boundaries_meet_mlir_llvm_and_unsafe_code() {
    let boundaries: [(&[&str], &[&str]); 3] = [
        (&["melior", "mlir_sys"], &["lower", "compile/codegen/llvm.rs"]),
        (&["llvm_sys"], &["compile/codegen/llvm.rs"]),
        (
            &["unsafe "],
            &[
                "lower",
                "execute",
                "system",
                "reference/scalar_function.rs",
                "file/read.rs",
                "program/entry.rs",
                "compile",
                "runtime/pjrt",
            ],
        ),
    ];
    for (path, code) in sources() {
        for (words, places) in boundaries {
            let is_allowed = places.iter().any(|place| path.starts_with(place));
            assert!(
                is_allowed || !words.iter().any(|word| code.contains(word)),
                "{path:?} has one of {words:?}"
            );
        }
    }
}
