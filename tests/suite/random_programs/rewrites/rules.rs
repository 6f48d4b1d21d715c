//! Programs for the rules of the simplifier.

use std::fmt::Write;

use super::super::program::{Program, Value, list};
use super::spelling::{Elements, SMALL};

/// Any few ops, with each of their results then taken through `change`.
fn any_ops_then(p: &mut Program, change: fn(&mut Program, &Value, &mut Vec<Value>) -> Value) -> Vec<Value> {
    let mut results = Vec::new();
    for x in p.any_ops() {
        let x = if x.exact { p.obstructed(&x, 4, &mut results) } else { x };
        let changed = change(p, &x, &mut results);
        results.push(changed);
    }
    results
}

pub fn any_ops_and_a_sort(p: &mut Program) -> Vec<Value> {
    let (x, axis) = (p.data(&[3, 9], SMALL), p.below(2));
    [p.any_ops(), vec![p.sorted(&x, axis)]].concat()
}

/// A function with an effect, which is called twice.
pub fn calls(p: &mut Program) -> Vec<Value> {
    any_ops_then(p, |p, x, _| {
        let argument = p.fresh(&x.shape, x.dtype);
        let callee = p.private_function(std::slice::from_ref(&argument), |p| vec![p.noted(&argument)]);
        (0..2).fold(x.clone(), |x, _| {
            let (result, ty) = (p.fresh(&x.shape, x.dtype), x.ty());
            writeln!(p.body, "  {result} = func.call {callee}({x}) : ({ty}) -> {ty}").unwrap();
            result
        })
    })
}

/// A layer that is called several times, which may pass an operand through, update it, or get the same one twice.
pub fn layers(p: &mut Program) -> Vec<Value> {
    let (mut results, arguments) = (Vec::new(), [(); 3].map(|()| p.fresh(&[17, 6], "f32")));
    let callee = p.private_function(&arguments, |p| {
        let [x, y, cache] = &arguments;
        let (mixing, at) = (p.weights(&[6, 6], SMALL), p.constant("3", &[], "i32"));
        let product = p.product([x, &mixing], [1, 0], 0, "f32");
        let (sum, piece) = (p.like("add", &[&product, y], ""), p.weights(&[2, 2], SMALL));
        let updated = p.like("dynamic_update_slice", &[cache, &piece, &at, &at], "");
        let choices = [p.with_number("remainder", &sum, "5.0"), x.clone(), y.clone(), updated];
        [0, 1 + p.below(3), p.below(4)].map(|it| choices[it].clone()).into()
    });
    let mut state = [(); 3].map(|()| p.data(&[17, 6], SMALL));
    for _ in 0..2 + p.below(4) {
        let operands = [0, p.pick(&[1, 1, 0, 2]), 2].map(|it| p.obstructed(&state[it], 8, &mut results));
        state = [(); 3].map(|()| p.fresh(&[17, 6], "f32"));
        let [results, operands] = [&state, &operands].map(|all| list(all, Value::to_string));
        let types = list(&state, Value::ty);
        writeln!(p.body, "  {results} = func.call {callee}({operands}) : ({types}) -> ({types})").unwrap();
    }
    [results, state.into()].concat()
}

/// Ops that are the same, beside effects that are the same and regions that differ only in what they capture.
pub fn twins(p: &mut Program) -> Vec<Value> {
    any_ops_then(p, |p, x, results| {
        let (selector, y) = (p.input(&[], "i32"), p.input(&x.shape, x.dtype));
        for captured in [x, &y, x] {
            let region = p.region(&[], |_| vec![captured.clone()]);
            let chosen = p.op("case", &[&selector], &format!("({region})"), &x.shape, x.dtype);
            results.push(p.noted(&chosen));
        }
        x.clone()
    })
}

/// Unused ops, some of which have effects.
pub fn dead_code(p: &mut Program) -> Vec<Value> {
    any_ops_then(p, |p, x, _| {
        let unused = p.step(x);
        if unused.exact {
            p.obstructed(&unused, 1, &mut Vec::new());
        }
        x.clone()
    })
}

/// Arithmetic that changes nothing, or only seems to.
pub fn identities(p: &mut Program) -> Vec<Value> {
    any_ops_then(p, |p, x, results| {
        let y = p.input(&[7], "f32");
        let (name, number) = p.pick(&[
            ("multiply", "1.0"),
            ("add", "-0.0"),
            ("divide", "4.0"),
            ("divide", "1.0"),
            ("add", "0.0"),
            ("multiply", "0.0"),
        ]);
        let (same, one) = (p.with_number(name, &y, number), p.constant("1.0", &[7], "f32"));
        // The reciprocal shows the sign of a zero.
        results.push(p.like("divide", &[&one, &same], ""));
        let order = p.permutation(x.shape.len());
        let once = p.transposed(x, &order);
        p.transposed(&once, &order)
    })
}

pub fn tuples(p: &mut Program) -> Vec<Value> {
    any_ops_then(p, |p, x, _| {
        let (y, index) = (p.input(&x.shape, x.dtype), p.below(2));
        let ([tuple, part], ty) = ([(); 2].map(|()| p.fresh(&x.shape, x.dtype)), x.ty());
        let both = format!("tuple<{ty}, {ty}>");
        writeln!(p.body, "  {tuple} = stablehlo.tuple {x}, {y} : {both}").unwrap();
        writeln!(p.body, "  {part} = stablehlo.get_tuple_element {tuple}[{index}] : ({both}) -> {ty}")
            .unwrap();
        part
    })
}

/// A loop with carries that stay the same or go unused, and with costly ops on values from outside. One of those ops
/// fails if it is run, and is in a loop of no iterations.
pub fn loop_with_invariants(p: &mut Program) -> Vec<Value> {
    let (mut results, is_guard) = (Vec::new(), p.below(4) == 3);
    let iterations = if is_guard { p.parameter("0", &[], "i32") } else { p.count(3) };
    let [outer, changed, same, unused] = [(); 4].map(|()| p.data(&[4, 4], SMALL));
    let (outer, seven) = (p.obstructed(&outer, 3, &mut results), p.constant("7.0", &[4, 4], "f32"));
    let finals = p.repeat(&iterations, &[changed, same, unused], |p, _, carries| {
        let invariant = match is_guard {
            true => p.like("custom_call", &[&outer], "{call_target_name = \"fail\"}"),
            false => p.obstructed(&outer, 3, &mut Vec::new()),
        };
        let product = p.product([&invariant, &outer], [1, 0], 0, "f32");
        let sum = p.like("add", &[&carries[0], &product], "");
        let mixed = p.like("multiply", &[&sum, &carries[1]], "");
        let other = p.obstructed(&carries[2], 3, &mut Vec::new());
        vec![
            p.like("remainder", &[&mixed, &seven], ""),
            carries[1].clone(),
            p.like("add", &[&other, &sum], ""),
        ]
    });
    [&results[..], &finals[..1 + p.below(3)]].concat()
}

/// A loop of elementwise ops, whose carries trade places.
pub fn short_loop(p: &mut Program) -> Vec<Value> {
    let (iterations, inits) = (p.count(9), [(); 2].map(|()| p.data(&[5], SMALL)));
    p.repeat(&iterations, &inits, |p, count, carries| {
        let count = p.converted(count, "f32");
        let (count, x) = (p.spread(&count, &[5], &[]), p.obstructed(&carries[0], 5, &mut Vec::new()));
        let sum = p.like("add", &[&x, &count], "");
        vec![carries[1].clone(), p.like("subtract", &[&sum, &carries[1]], "")]
    })
}

/// The sum of an array and of one that is zero but for some windows, which may overlap or be moved into bounds.
pub fn sparse_sum(p: &mut Program) -> Vec<Value> {
    let (mut results, total) = (Vec::new(), p.data(&[9], SMALL));
    let mut sparse = p.constant("0.0", &[9], "f32");
    for window in 0..1 + p.below(3) {
        let (start, size) = (p.count(10), 1 + p.below(4));
        let mut update = p.data(&[size], SMALL);
        if window > 0 && p.below(4) < 3 {
            let place = if p.below(4) < 3 { start.clone() } else { p.count(10) };
            let rest = format!("{{slice_sizes = array<i64: {size}>}}");
            let before = p.op("dynamic_slice", &[&sparse, &place], &rest, &[size], "f32");
            update = p.like("add", &[&before, &update], "");
        }
        sparse = p.like("dynamic_update_slice", &[&sparse, &update, &start], "");
        sparse = p.obstructed(&sparse, 8, &mut results);
    }
    let operands = p.pick(&[[&total, &sparse], [&sparse, &total]]);
    results.push(p.like("add", &operands, ""));
    results
}

/// The sum of an array and of a scatter into zeros, whose updates would each be lost if they were added to it in turn.
pub fn scattered_sum(p: &mut Program) -> Vec<Value> {
    let (mut results, windows, size) = (Vec::new(), p.pick(&[9, 20, 70]), 1 + p.below(3));
    let total = p.data(&[500], Elements { exponent: 25, ..SMALL });
    let starts: Vec<_> =
        (0..windows).map(|_| [p.choices.data.pick(&[0, 1, 7, 7, 7, 498, 600, -1])]).collect();
    let (indices, updates) =
        (p.parameter(&format!("{starts:?}"), &[windows, 1], "i32"), p.data(&[windows, size], SMALL));
    let (zeros, (_, region)) = (p.constant("0.0", &[500], "f32"), p.folding("add"));
    let numbers = "update_window_dims = [1], scatter_dims_to_operand_dims = [0], index_vector_dim = 1";
    let rest = format!("{region} {{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}}");
    let sparse = p.like("scatter", &[&zeros, &indices, &updates], &rest);
    let sparse = p.obstructed(&sparse, 8, &mut results);
    results.push(p.like("add", &[&total, &sparse], ""));
    results
}
