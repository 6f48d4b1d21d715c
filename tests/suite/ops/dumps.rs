//! Writes the table for other consumers of StableHLO. Each row becomes the folder `$CASES/NAME`, and its gradient the
//! folder `$CASES/NAME-grad`. A folder holds the dumped `module.mlir`, its `inputs.npz`, and our `results.npz`.

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use tracelo::prelude::*;
use tracelo::{Engine, eval_shape};

use super::{Case, Function, Rng, gradient, is_differentiable, on};

/// Each row, named after its table too, since two tables may use one name.
pub(super) fn rows() -> Vec<(String, Case)> {
    let tables = [
        ("control", super::control::cases()),
        ("elementwise", super::elementwise::cases()),
        ("linalg", super::linalg::cases()),
        ("models", super::models::cases()),
        ("numpy", super::numpy::cases()),
        ("random", super::random::cases()),
        ("science", super::science::cases()),
        ("scipy", super::scipy::cases()),
        ("structure", super::structure::cases()),
        ("training", super::training::cases()),
    ];
    let named = |table, case: Case| (format!("{table}.{}", case.name), case);
    tables.into_iter().flat_map(|(table, cases)| cases.into_iter().map(move |it| named(table, it))).collect()
}

/// Names the arrays so that their alphabetical order is their order.
fn save(path: &Path, arrays: &[Array]) {
    let names: Vec<_> = (0..arrays.len()).map(|position| format!("{position:04}")).collect();
    tracelo::save_npz(path, names.iter().map(String::as_str).zip(arrays)).unwrap();
}

/// Writes one folder, and returns the function's results.
fn dump(folder: &Path, function: Function, inputs: &[Array]) -> Vec<Array> {
    let module = jit(|x: Vec<Array>| function(&x)).lower(&inputs.to_vec()).unwrap();
    let results = on(Engine::Interpreter, function)(inputs);
    std::fs::create_dir(folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    std::fs::write(folder.join("module.mlir"), module.to_string()).unwrap();
    save(&folder.join("inputs.npz"), &[inputs, module.captures()].concat());
    save(&folder.join("results.npz"), &results);
    results
}

fn root() -> PathBuf {
    let root = PathBuf::from(std::env::var_os("CASES").expect("CASES names the folder to write"));
    std::fs::create_dir_all(&root).unwrap();
    root
}

#[test]
#[ignore = "it only writes files, for `make portable-check` and `make test-consumers`"]
fn every_row() {
    let root = root();
    rows().par_iter().for_each(|(name, case)| {
        let (inputs, function) = (Rng::for_case(case).inputs(case), case.function);
        let results = dump(&root.join(name), &function, &inputs);
        if is_differentiable(case, &inputs, &results) {
            dump(&root.join(format!("{name}-grad")), &|x| gradient(&function, x), &inputs);
        }
    });
}

/// Traces the rows for inputs of `f32`. A row that names `f64` itself, and so refuses those or gives that, is left out.
#[test]
#[ignore = "it only writes files, for `make test-consumers`"]
fn rows_in_f32() {
    let (root, is_wide) = (root(), |x: &Array| matches!(x.dtype(), DType::F64 | DType::C128));
    let narrowed = |x: &Array| match x.dtype() {
        DType::F64 => x.astype(DType::F32),
        DType::C128 => x.astype(DType::C64),
        _ => x.clone(),
    };
    rows().par_iter().for_each(|(name, case)| {
        let (inputs, function) = (Rng::for_case(case).inputs(case).map_leaves(narrowed), case.function);
        if eval_shape(|x: &Vec<Array>| function(x), &inputs).is_ok_and(|results| !results.iter().any(is_wide))
        {
            dump(&root.join(name), &function, &inputs);
        }
    });
}
