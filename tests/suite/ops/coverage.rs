//! Each public function of the library is named in some row, so that a new one cannot go unchecked on any consumer.

use std::collections::BTreeSet;
use std::path::Path;

use crate::support::in_project;

/// The folders whose public functions compute with arrays. A function that a macro defines is not seen.
const LIBRARY: [&str; 3] = ["src/library", "src/frontend/ops", "src/frontend/lax"];

/// These are `pub` but emit no op, or are not exported.
const WITHOUT_A_ROW: [&str; 2] = ["feature_axis", "permuted"];

/// The Rust files below a folder, without their comments.
fn code(folder: &Path) -> String {
    let text = |path: &Path| match path.extension() {
        None => code(path),
        Some(kind) if kind == "rs" && !path.ends_with("library/common.rs") && !path.ends_with(file!()) => {
            let text = std::fs::read_to_string(path).unwrap();
            text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
        }
        Some(_) => String::new(),
    };
    folder.read_dir().unwrap().map(|entry| text(&entry.unwrap().path())).collect()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_')
}

#[test]
fn every_public_function_has_a_row() {
    let table = code(&in_project("tests/suite/ops"));
    // Every second piece is a string, which holds the Python side.
    let named: BTreeSet<&str> = table.split('"').step_by(2).flat_map(words).collect();
    let library = LIBRARY.map(|folder| code(&in_project(folder))).concat();
    let public = library.split("pub fn ").skip(1).filter_map(|rest| words(rest).next());
    let missing: BTreeSet<&str> = public.filter(|name| !name.is_empty() && !named.contains(name)).collect();
    assert_eq!(missing, BTreeSet::from(WITHOUT_A_ROW));
}
