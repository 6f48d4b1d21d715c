//! Each optimization has a generator of programs that trigger it, among loops, branches, barriers, effects and extreme
//! values. The interpreter on the program as written says what the pass alone, and the whole compiler, must give.

mod folds;
mod loops;
mod obstacles;
mod products;
mod rules;
mod spelling;

use std::cell::Cell;

use tracelo::{Array, CompileOptions, DType, Engine, Executable, Module, Stage};

use super::program::{Program, Value};
use super::{difference, run};
use crate::support::for_all;

/// Thresholds this many times smaller make every array of these programs a large one.
const DIVISOR: usize = 1 << 16;
const CASES: u32 = 60;

/// How near a result must be to the interpreter's.
#[derive(Clone, Copy)]
enum Nearness {
    /// The programs compute with small whole numbers, times powers of two.
    Exact,
    /// The programs' sums do not cancel, so each element keeps all but its last digits, however large or small it is.
    Relative,
    /// An error is relative to the largest element. Only a pass that must be allowed by name may ask for this.
    OfTheLargest,
    /// The programs have any ops, whose engines differ in their last bits.
    Rounding,
}

impl Nearness {
    fn difference(self, got: &Array, want: &Array) -> Option<String> {
        if matches!(self, Self::Rounding) || !want.dtype().is_float() {
            return difference(got, want);
        }
        let [got, want] = [got, want].map(|array| array.astype(DType::F64).to_vec::<f64>().unwrap());
        let largest = want.iter().fold(0.0, |most: f64, it| most.max(it.abs()));
        let allowed = |want: f64| match self {
            Self::Relative if want.is_finite() => 1e-5 * want.abs(),
            Self::OfTheLargest => 1e-5 * largest,
            _ => 0.0,
        };
        let agree = |x: f64, y: f64| x == y || (x.is_nan() && y.is_nan()) || (x - y).abs() <= allowed(y);
        let at = got.iter().zip(&want).position(|(&x, &y)| !agree(x, y))?;
        Some(format!("element {at} is {}, not {}", got[at], want[at]))
    }
}

/// Checks `pass` on programs from `generate`, and that it changes a third of them at least.
fn check(pass: &str, nearness: Nearness, generate: fn(&mut Program) -> Vec<Value>) {
    let (cases, changed) = (Cell::new(0), Cell::new(0));
    for_all(CASES, |choices| {
        let mut options = CompileOptions::for_tests(choices.pick(&["", "avx2", "baseline"]), DIVISOR);
        options.allow =
            ["winograd", "divide-last"].into_iter().filter(|&it| it == pass).map(Into::into).collect();
        let (inputs, text) = Program::of(choices, |p| p.enclosed(generate));
        let inputs = run(&inputs, Engine::Interpreter, Vec::new()).unwrap();
        let module = Module::parse("random", &text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let preparation: &[&str] = match pass {
            "dce" => &[],
            // A loop is counted only once its bounds are inside it.
            "unroll-loops" | "update-in-place" => &["sink-constants"],
            "precompute-panels" => &["simplify", "quantize-products"],
            "quantize-products" => &["sink-constants"],
            // Most passes also drop dead code, which must not count as triggering them.
            _ => &["dce"],
        };
        let before = module
            .run_passes(
                preparation,
                &if pass == "precompute-panels" { options.clone() } else { Default::default() },
            )
            .unwrap();
        let after = before
            .run_passes(&[pass], &CompileOptions::for_tests("", DIVISOR))
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
        cases.set(cases.get() + 1);
        changed.set(changed.get() + usize::from(after.to_string() != before.to_string()));

        let results = [(pass, &after, &interpreted()), ("compiling", &module, &options)];
        assert_all_agree(&module, &inputs, nearness, &results);
    });
    println!("{pass} changed {} of {} programs", changed.get(), cases.get());
    assert!(3 * changed.get() >= cases.get(), "{pass} changed only {} of {}", changed.get(), cases.get());
}

/// Checks the planner on programs from `generate`, and that it writes `sign` in the plans of a third of them at least.
fn check_plans(sign: &str, nearness: Nearness, generate: fn(&mut Program) -> Vec<Value>) {
    let (cases, signed) = (Cell::new(0), Cell::new(0));
    for_all(CASES, |choices| {
        let options =
            CompileOptions::for_tests(choices.pick(&["", "avx2", "baseline"]), choices.pick(&[512, DIVISOR]));
        let (inputs, text) = Program::of(choices, |p| p.enclosed(generate));
        let (inputs, module) =
            (run(&inputs, Engine::Interpreter, Vec::new()).unwrap(), Module::parse("random", &text).unwrap());
        assert_all_agree(&module, &inputs, nearness, &[("compiling", &module, &options)]);
        let plan = Executable::compile(&module, &options).unwrap().dump(Stage::Plan).unwrap();
        cases.set(cases.get() + 1);
        signed.set(signed.get() + usize::from(plan.contains(sign)));
    });
    assert!(3 * signed.get() >= cases.get(), "only {} of {} plans have {sign:?}", signed.get(), cases.get());
}

fn interpreted() -> CompileOptions {
    let mut options = CompileOptions::default();
    options.engine = Engine::Interpreter;
    options
}

/// Checks that each of the `others` gives the results and the effects that the interpreter gives for `module`.
fn assert_all_agree(
    module: &Module,
    inputs: &[Array],
    nearness: Nearness,
    others: &[(&str, &Module, &CompileOptions)],
) {
    let outcome = |other: &Module, options: &CompileOptions| {
        let (results, effects) =
            obstacles::with_effects(|| Executable::compile(other, options)?.call(inputs.to_vec()));
        [results.unwrap_or_else(|error| panic!("{error}\n{module}")), effects].concat()
    };
    let expected = outcome(module, &interpreted());
    for &(what, other, options) in others {
        let got = outcome(other, options);
        assert_eq!(got.len(), expected.len(), "{what} changed the number of effects\n{module}");
        for (number, (got, want)) in got.iter().zip(&expected).enumerate() {
            assert_eq!(got.shape(), want.shape(), "{what} changed the order of effects\n{module}");
            assert_eq!(nearness.difference(got, want), None, "{what}, in result {number} of\n{module}");
        }
    }
}

#[test]
fn carries_trade_places() {
    check_plans("swap", Nearness::Exact, loops::moving_carries)
}

#[test]
fn time_steps_run_in_a_wavefront() {
    check_plans("wavefront", Nearness::Exact, loops::time_steps)
}

#[test]
fn long_axes_go_innermost() {
    check_plans("rearrange", Nearness::Exact, loops::batch_of_short_vectors)
}

#[test]
fn repeated_layers_are_planned_once() {
    check_plans("case const", Nearness::Exact, rules::layers)
}

/// The interpreter cannot run what this pass makes, so it is checked as a part of compiling.
#[test]
fn skip_masked() {
    check_plans("with first", Nearness::Relative, products::masked_attention)
}

macro_rules! generators {
    ($($test:ident: $pass:literal, $nearness:ident, $generate:path;)*) => {
        const PASSES: &[&str] = &["skip-masked", $($pass),*];
        $(#[test] fn $test() { check($pass, Nearness::$nearness, $generate) })*
    };
}

generators! {
    block_rows: "block-rows", Exact, products::large_intermediate;
    divide_last: "divide-last", Relative, products::softmax_of_moderate_values;
    softmax_of_any_values: "pack-weights", Relative, products::softmax_of_any_values;
    fold_scales: "fold-scales", Relative, products::scaled;
    fold_whole_scales: "fold-scales", Exact, products::scaled_and_shifted;
    pack_weights: "pack-weights", Exact, products::weighted;
    quantize_products: "quantize-products", Exact, products::dequantized;
    precompute_panels: "precompute-panels", Exact, products::dequantized;
    precompute: "precompute", Exact, products::derived_weights;
    winograd: "winograd", OfTheLargest, products::moderate_convolution;
    convolution_of_any_values: "pack-weights", Exact, products::any_convolution;
    assign_layouts: "assign-layouts", Exact, folds::after_convolutions;
    expand_products: "expand-ops", Exact, products::deep_or_mixed;
    expand_running_totals: "expand-ops", Exact, folds::running_total;
    expand_selections: "expand-ops", Exact, folds::selection;
    expand_small_solves: "expand-ops", Exact, folds::small_solve;
    expand_crowded_scatters: "expand-ops", Exact, folds::crowded_scatter;
    expand_any_ops: "expand-ops", Rounding, rules::any_ops_and_a_sort;
    inline: "inline", Rounding, rules::calls;
    cse: "cse", Rounding, rules::twins;
    dce: "dce", Rounding, rules::dead_code;
    fold: "fold", Rounding, rules::identities;
    forward_tuples: "forward-tuples", Rounding, rules::tuples;
    sink_constants: "sink-constants", Exact, rules::loop_with_invariants;
    sparse_sums: "sparse-sums", Exact, rules::sparse_sum;
    scattered_sums: "sparse-sums", Exact, rules::scattered_sum;
    padded_sums: "sparse-sums", Exact, loops::padded_sum;
    update_in_place: "update-in-place", Exact, loops::stack_of_caches;
    reads_before_updates: "update-in-place", Exact, loops::boundary_conditions;
    trim_loops: "trim-loops", Exact, rules::loop_with_invariants;
    unroll_loops: "unroll-loops", Exact, rules::short_loop;
    hoist_invariants: "hoist-invariants", Exact, rules::loop_with_invariants;
    flatten: "flatten", Rounding, rules::calls;
    simplify: "simplify", Rounding, Program::any_ops;
}

#[test]
fn every_optimization_has_a_generator() {
    let names = || Module::passes().into_iter().map(|(name, _)| name);
    let rules = names().skip_while(|&name| name != "simplify").take_while(|&name| name != "canonicalize");
    let others = Module::pipeline().into_iter().skip_while(|&name| name != "simplify");
    rules.chain(others).for_each(|name| assert!(PASSES.contains(&name), "{name}"));
}
