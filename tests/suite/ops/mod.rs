//! One table of ops. Each row's values are checked against NumPy, SciPy, JAX, Flax or Optax, which `oracle.py` asks anew on
//! every run; its derivatives against finite differences to second order; its `vmap` against a loop; and its results on two
//! devices against those on one. `CASE=name` runs the rows whose names contain that.

/// `name(inputs) => Rust, "Python";` An input is a function of [`Input`] with a shape, and both sides give a tree.
///
/// | Mark | The row |
/// | --- | --- |
/// | `#[no_grad]` | has no derivative to check |
/// | `#[reverse_only]` | has no forward mode |
/// | `#[single]` | has a reference that computes a part in `f32` |
/// | `#[iterative]` | stops at a tolerance of its own, so only its first derivatives are smooth enough for differences |
macro_rules! cases {
    ($($(#[$mark:ident])? $name:ident($($x:ident: $kind:ident $shape:tt),*) => $rust:expr, $python:literal;)*) => {
        pub(super) fn cases() -> Vec<super::Case> {
            vec![$(super::Case {
                name: stringify!($name),
                inputs: vec![$((stringify!($x), super::Input::$kind, &$shape)),*],
                function: |inputs| {
                    let [$($x),*] = inputs else { unreachable!() };
                    Tree::leaves(&$rust)
                },
                python: $python,
                mark: stringify!($($mark)?),
            }),*]
        }
    };
}

mod control;
mod coverage;
mod dumps;
mod elementwise;
mod linalg;
mod models;
mod numpy;
mod random;
mod science;
mod scipy;
mod structure;
mod symbolic;
mod training;

use std::panic::catch_unwind;
use std::process::Command;

use num_complex::Complex64;
use rayon::prelude::*;
use tracelo::prelude::*;
use tracelo::{CompileOptions, Engine, Module};

struct Case {
    name: &'static str,
    inputs: Vec<(&'static str, Input, &'static [usize])>,
    function: fn(&[Array]) -> Vec<Array>,
    python: &'static str,
    mark: &'static str,
}

#[derive(Clone, Copy)]
enum Input {
    /// `f64` between -2 and 2.
    Real,
    /// `f64` between 0.1 and 0.9.
    Unit,
    /// Whole `f64` from -2 to 2.
    Ties,
    /// Multiples of a half from -2 to 2, and NaNs.
    Gaps,
    /// Like `Gaps`, with both infinities and both zeros too.
    Holes,
    Complex,
    /// `i32` from -3 to 2.
    Int,
    Key,
}

type Function<'a> = &'a dyn Fn(&[Array]) -> Vec<Array>;

struct Rng(u64);

impl Rng {
    fn for_case(case: &Case) -> Self {
        Self(case.name.bytes().fold(1, |seed, byte| seed.wrapping_mul(31) ^ u64::from(byte)))
    }

    fn floats(&mut self, shape: &[usize], low: f64, high: f64) -> Array {
        let next = |_| {
            self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            low + (high - low) * (self.0 >> 11) as f64 / (1u64 << 53) as f64
        };
        Array::new(shape, (0..shape.iter().product::<usize>()).map(next).collect())
    }

    fn inputs(&mut self, case: &Case) -> Vec<Array> {
        let input = |&(_, kind, shape): &(_, Input, &[usize])| match kind {
            Input::Real => self.floats(shape, -2.0, 2.0),
            Input::Unit => self.floats(shape, 0.1, 0.9),
            Input::Ties => self.floats(shape, -2.0, 3.0).floor(),
            Input::Gaps | Input::Holes => {
                let x = (self.floats(shape, -2.0, 2.5) * 2).floor() / 2;
                let odd: &[f64] = if let Input::Gaps = kind {
                    &[f64::NAN]
                } else {
                    &[f64::NAN, f64::INFINITY, -0.0, f64::NEG_INFINITY, f64::NAN, 0.0]
                };
                let places = arange(0..x.size()).reshape(shape);
                where_(
                    (&places % 2).equal(1) & self.floats(shape, 0.0, 1.0).lt(0.2 + odd.len() as f64 / 6.0),
                    Array::from(odd).get((places >> 1) % odd.len()),
                    x,
                )
            }
            Input::Complex => self.floats(shape, -2.0, 2.0).complex(self.floats(shape, -2.0, 2.0)),
            Input::Int => self.floats(shape, -3.0, 3.0).floor().astype(DType::I32),
            Input::Key => self.floats(shape, 0.0, 4e9).astype(DType::U32),
        };
        case.inputs.iter().map(input).collect()
    }

    /// A direction for each array, which is zero for integers.
    fn directions(&mut self, arrays: &[Array]) -> Vec<Array> {
        let direction = |x: &Array| {
            let mut part = || self.floats(x.shape(), -0.99, 0.99);
            if x.dtype().is_complex() {
                part().complex(part()).astype(x.dtype())
            } else {
                part().astype(x.dtype())
            }
        };
        arrays.iter().map(direction).collect()
    }
}

fn varies(x: &Array) -> bool {
    x.dtype().is_float() || x.dtype().is_complex()
}

fn on(engine: Engine, function: Function) -> impl Fn(&[Array]) -> Vec<Array> {
    let mut options = CompileOptions::default();
    options.engine = engine;
    let jitted = jit(move |x: Vec<Array>| function(&x)).with_options(options);
    move |x| jitted.call(x.to_vec()).unwrap()
}

fn numbers(x: &Array) -> Vec<Complex64> {
    x.astype(DType::C128).to_vec().unwrap()
}

#[track_caller]
fn assert_close(what: &str, actual: &[Array], expected: &[Array], tolerance: f64) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    for (position, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let what = format!("{what}, result {position}");
        assert_eq!((actual.shape(), actual.dtype()), (expected.shape(), expected.dtype()), "{what}");
        let single = matches!(actual.dtype(), DType::F32 | DType::C64);
        let tolerance = if single { tolerance.max(1e-5) } else { tolerance };
        let close = |(x, y): (Complex64, Complex64)| {
            x == y || (x.is_nan() && y.is_nan()) || (x - y).norm() <= tolerance * (1.0 + y.norm())
        };
        assert!(
            numbers(actual).into_iter().zip(numbers(expected)).all(close),
            "{what}:\n{actual}\nis not\n{expected}"
        );
    }
}

fn pairing(xs: &[Array], ys: &[Array]) -> Array {
    let products =
        xs.iter().zip(ys).flat_map(|(x, y)| numbers(x).into_iter().zip(numbers(y)).map(|(x, y)| (x * y).re));
    Array::from(products.sum::<f64>())
}

/// Checks both modes against a central difference along a random direction, and then their own derivatives.
fn check_derivatives(what: &str, f: Function, x: &[Array], order: usize, forward_mode: bool, rng: &mut Rng) {
    const STEP: f64 = 1e-6;
    let (plain, v) = (on(Engine::Interpreter, f), rng.directions(x));
    let moved = |by: f64| {
        x.iter().zip(&v).map(|(x, v)| if varies(x) { x + by * v } else { x.clone() }).collect::<Vec<_>>()
    };
    let slope = |high: &Array, low: &Array| {
        if varies(high) { (high - low) / (2.0 * STEP) } else { high.zeros_like() }
    };
    let difference = plain(&moved(STEP)).zip_map(&plain(&moved(-STEP)), slope);
    let w = rng.directions(&difference);

    let forward = |x: &[Array]| jvp(|x: &Vec<Array>| f(x), &x.to_vec(), &v).1;
    let reverse = |x: &[Array]| vjp(|x: &Vec<Array>| f(x), &x.to_vec()).1(&w);
    if forward_mode {
        assert_close(&format!("jvp of {what}"), &on(Engine::Interpreter, &forward)(x), &difference, 2e-6);
    }
    let pulled = pairing(&on(Engine::Interpreter, &reverse)(x), &v);
    assert_close(&format!("vjp of {what}"), &[pulled], &[pairing(&w, &difference)], 2e-6);
    if order > 1 {
        let both = |x: &[Array]| [reverse(x), if forward_mode { forward(x) } else { Vec::new() }].concat();
        check_derivatives(&format!("the derivatives of {what}"), &both, x, order - 1, forward_mode, rng);
    }
}

/// Maps each input alone, then all of them.
fn check_vmap(case: &Case, f: Function, x: &[Array], rng: &mut Rng) {
    let (rows, plain) = ([(); 3].map(|()| rng.inputs(case)), on(Engine::Interpreter, f));
    for mapped in (0..x.len()).map(|only| only..only + 1).chain((x.len() > 1).then_some(0..x.len())) {
        let merged = |own: &[Array]| [&x[..mapped.start], own, &x[mapped.end..]].concat();
        let stacked = |rows: [&[Array]; 3]| {
            (0..rows[0].len()).map(|i| stack(rows.map(|row| &row[i]), 0)).collect::<Vec<_>>()
        };
        let own = rows.each_ref().map(|row| &row[mapped.clone()]);
        let expected = stacked(own.map(|own| plain(&merged(own))).each_ref().map(Vec::as_slice));
        let batched = |own: &[Array]| vmap(|own: &Vec<Array>| f(&merged(own)))(&own.to_vec());
        assert_close(
            &format!("vmap over {mapped:?}"),
            &on(Engine::Interpreter, &batched)(&stacked(own)),
            &expected,
            1e-12,
        );
    }
}

/// Splits the first axis of each input, where it is even, over two devices.
fn check_sharding(f: Function, x: &[Array], expected: &[Array]) {
    let mesh = Mesh::new(&Client::cpu(2).devices(), 2, &["rows"]).unwrap();
    let split = |x: &Array| {
        let spec = if x.shape().first().is_some_and(|rows| rows % 2 == 0) { spec!["rows"] } else { spec![] };
        device_put(x, &mesh.sharding(spec).unwrap())
    };
    assert_close(
        "on two devices",
        &on(Engine::Interpreter, f)(&x.iter().map(split).collect::<Vec<_>>()),
        expected,
        1e-9,
    );
}

fn is_differentiable(case: &Case, inputs: &[Array], results: &[Array]) -> bool {
    case.mark != "no_grad" && inputs.iter().any(varies) && results.iter().any(varies)
}

/// The gradient of a number that depends on every result of `f`.
fn gradient(f: Function, x: &[Array]) -> Vec<Array> {
    let total = |x: &Vec<Array>| {
        f(x).iter().filter(|y| varies(y)).fold(0.0.into(), |sum: Array, y| sum + y.sin().real().sum(..))
    };
    grad(total)(&x.to_vec())
}

fn check(case: &Case, expected: Vec<Array>, is_transformed: bool) {
    let mut rng = Rng::for_case(case);
    let (x, f) = (rng.inputs(case), case.function);
    assert_close(
        "the eager value",
        &f(&x),
        &expected,
        if matches!(case.mark, "single" | "iterative") { 1e-6 } else { 1e-11 },
    );

    if !is_transformed {
        return;
    }

    let differentiable = is_differentiable(case, &x, &expected);
    if differentiable {
        let order = if case.mark == "iterative" { 1 } else { 2 };
        check_derivatives("the op", &f, &x, order, case.mark != "reverse_only", &mut rng);
    }
    let with_gradient =
        |x: &[Array]| [f(x), if differentiable { gradient(&f, x) } else { Vec::new() }].concat();
    let interpreted = on(Engine::Interpreter, &with_gradient)(&x);
    assert_close("compiled code", &on(Engine::Jit, &with_gradient)(&x), &interpreted, 1e-9);
    check_sharding(&with_gradient, &x, &interpreted);
    check_vmap(case, &with_gradient, &x, &mut rng);
}

/// Runs every case's Python expression in one process.
fn oracle(cases: &[Case]) -> Vec<Vec<Array>> {
    let folder = tempfile::tempdir().unwrap();
    let file = |case: &Case, name: &str| folder.path().join(format!("{}.{name}.npy", case.name));
    for case in cases {
        for ((name, ..), input) in case.inputs.iter().zip(Rng::for_case(case).inputs(case)) {
            input.save_npy(file(case, name)).unwrap();
        }
        std::fs::write(folder.path().join(format!("{}.py", case.name)), case.python).unwrap();
    }
    let root = env!("CARGO_MANIFEST_DIR");
    let mut python = Command::new(format!("{root}/.venv/bin/python"));
    let output = python.arg(format!("{root}/tests/suite/ops/oracle.py")).arg(folder.path()).output();
    let output = output.expect("the oracle needs JAX: run `make setup`");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = |case: &Case| tracelo::load_npz(folder.path().join(format!("{}.npz", case.name))).unwrap();
    cases.iter().map(|case| expected(case).into_values().collect()).collect()
}

fn check_all(cases: Vec<Case>) {
    check_table(cases, 1);
}

/// Checks functions that are only composed of other ops. Every row's values are checked, and every fourth row's
/// transformations too. With `CASE` set, as by `make test-library`, every row's are.
fn check_composed(cases: Vec<Case>) {
    check_table(cases, if std::env::var_os("CASE").is_some() { 1 } else { 4 });
}

fn check_table(mut cases: Vec<Case>, transformed_one_in: usize) {
    cases.retain(|case| case.name.contains(&std::env::var("CASE").unwrap_or_default()));
    let checks = cases.par_iter().zip(oracle(&cases)).enumerate();
    let failed: Vec<_> = checks
        .filter_map(|(row, (case, expected))| {
            let is_transformed = row.is_multiple_of(transformed_one_in);
            let panic =
                catch_unwind(std::panic::AssertUnwindSafe(|| check(case, expected, is_transformed))).err()?;
            Some(failure(case, &*panic))
        })
        .collect();
    assert!(failed.is_empty(), "{} of {} cases failed:\n{}", failed.len(), cases.len(), failed.join("\n"));
}

fn failure(case: &Case, panic: &dyn std::any::Any) -> String {
    format!("{}: {}", case.name, panic.downcast_ref::<String>().map_or("a panic", String::as_str))
}

/// Applies an op that can only be written as text. `%0`, `%1`, ... are the inputs, and `body` defines `%r`.
fn raw(body: &str, inputs: &[&Array], result: &[usize]) -> Array {
    let ty = |shape: &[usize]| {
        format!("tensor<{}f64>", shape.iter().map(|size| format!("{size}x")).collect::<String>())
    };
    let types: Vec<String> = inputs.iter().map(|input| ty(input.shape())).collect();
    let params: Vec<String> = types.iter().enumerate().map(|(i, ty)| format!("%{i}: {ty}")).collect();
    let body = body.replace("INPUTS", &types.join(", ")).replace("RESULT", &ty(result));
    let text =
        format!("func.func @main({}) -> {1} {{\n{body}\nreturn %r : {1}\n}}", params.join(", "), ty(result));
    Module::parse("case.mlir", text)
        .unwrap()
        .call(&inputs.iter().copied().cloned().collect::<Vec<_>>())
        .remove(0)
}

#[test]
fn elementwise_ops() {
    check_all(elementwise::cases());
}

#[test]
fn shapes_indices_and_reductions() {
    check_all(structure::cases());
}

#[test]
fn products_windows_and_solves() {
    check_all(linalg::cases());
}

#[test]
fn decompositions_solvers_and_special_functions() {
    check_all(science::cases());
}

#[test]
fn control_flow_and_transformations() {
    check_all(control::cases());
}

#[test]
fn layers_and_random_numbers() {
    check_all(models::cases());
}

#[test]
fn the_rest_of_numpy() {
    check_composed(numpy::cases());
}

#[test]
fn the_rest_of_lax_and_scipy() {
    check_composed(scipy::cases());
}

#[test]
fn distributions_and_initializers() {
    check_composed(random::cases());
}

#[test]
fn layers_optimizers_and_trees() {
    check_composed(training::cases());
}
