//! Programs for the passes that rearrange products.

use super::super::program::{Program, Value, nested};
use super::spelling::{Elements, FINITE, POSITIVE, SMALL};

/// A product that is much larger than its operands, some ops on it, and products that make it small again.
pub fn large_intermediate(p: &mut Program) -> Vec<Value> {
    let (mut results, batch) = (Vec::new(), vec![2; p.below(2)]);
    let (rows, last) = (p.pick(&[24, 23, 37, 97]), batch.len() + 1);
    let sides = [rows, p.pick(&[rows.min(37), 20])];
    let [q, k] = sides.map(|side| {
        let operand = p.data(&[&batch[..], &[side, 2]].concat(), SMALL);
        p.obstructed(&operand, 5, &mut results)
    });
    let mut scores = p.product([&q, &k], [last; 2], batch.len(), "f32");
    for _ in 0..p.below(4) {
        let (axis, x) = (last - p.pick(&[0, 0, 1]), p.obstructed(&scores, 8, &mut results));
        let name = p.pick(&["add", "maximum", "horner"]);
        let next = match p.below(7) {
            0 => p.like("multiply", &[&x, &scores], ""),
            1 | 2 => {
                let statistic = p.statistic(name, &x, axis);
                p.like("subtract", &[&x, &statistic], "")
            }
            3 => {
                // This statistic is taken out of the large product, changed, and broadcast back.
                let (reduced, kept) = (p.reduced(name, &x, &[axis]), (0..=last).filter(|&it| it != axis));
                let (reduced, bias) =
                    (p.obstructed(&reduced, 3, &mut results), p.data(&reduced.shape, SMALL));
                let biased = p.like("add", &[&reduced, &bias], "");
                let spread = p.spread(&biased, &x.shape, &kept.collect::<Vec<_>>());
                p.like("add", &[&x, &spread], "")
            }
            4 => {
                let ramp = p.op("iota", &[], &format!("{{iota_dimension = {axis}}}"), &x.shape, "i32");
                let ramp = p.converted(&ramp, "f32");
                p.like("add", &[&x, &ramp], "")
            }
            5 => p.running("add", &x, axis),
            _ => p.sorted(&x, axis),
        };
        scores = p.with_number("remainder", &next, "11.0");
    }
    for _ in 0..1 + p.below(3) {
        let (axis, x) = (last - p.below(2), p.obstructed(&scores, 8, &mut results));
        // A later product may have to wait for an earlier one, as a gradient does.
        let shape = [&batch[..], &[x.shape[axis], 3]].concat();
        let earlier = results.last().filter(|it| it.shape == shape).cloned();
        let values = match earlier {
            Some(earlier) => p.with_number("remainder", &earlier, "5.0"),
            None => p.data(&shape, SMALL),
        };
        let values = p.obstructed(&values, 5, &mut results);
        results.push(p.product([&x, &values], [axis, last - 1], batch.len(), "f32"));
    }
    results
}

/// A softmax, or something that looks like one, times weights that are whole numbers times one of these powers of two.
fn softmax(p: &mut Program, exponents: &[i32]) -> Vec<Value> {
    let (mut results, side, exponent) = (Vec::new(), p.pick(&[16, 40]), p.pick(exponents));
    let (x, values) = (p.data(&[side; 2], SMALL), p.weights(&[side, 8], Elements { exponent, ..POSITIVE }));
    let axes = [(); 2].map(|()| p.pick(&[1, 1, 1, 1, 1, 1, 1, 0]));
    let largest = p.statistic("maximum", &x, axes[0]);
    let shifted = p.like("subtract", &[&x, &largest], "");
    let weights = p.like("exponential", &[&shifted], "");
    let summed = p.obstructed(&weights, 8, &mut results);
    let sums = p.statistic("add", &summed, axes[1]);
    let weights = p.like("divide", &[&weights, &sums], "");
    let weights = p.obstructed(&weights, 8, &mut results);
    let (operands, axes) = p.pick(&[
        ([&weights, &values], [1, 0]),
        ([&weights, &values], [1, 0]),
        ([&values, &weights], [0, 1]),
    ]);
    results.push(p.product(operands, axes, 0, "f32"));
    results
}

pub fn softmax_of_moderate_values(p: &mut Program) -> Vec<Value> {
    softmax(p, &[0, 100, -100])
}

pub fn softmax_of_any_values(p: &mut Program) -> Vec<Value> {
    softmax(p, &[124, -120, 0])
}

/// Attention under a band of keys, which may leave a row nothing to see, or only scores below the mask's own.
pub fn masked_attention(p: &mut Program) -> Vec<Value> {
    let (mut results, shape) = (Vec::new(), [p.pick(&[1, 3, 9]), p.pick(&[16, 21, 40])]);
    let [q, k] = shape.map(|side| p.data(&[side, 2], SMALL));
    let (scores, offset) =
        (p.product([&q, &k], [1, 1], 0, "f32"), p.pick(&["0.0", "0.0", "-6000.0", "-2.0e9"]));
    let scores = p.with_number("add", &scores, offset);

    let (first, width, step) = (p.below(shape[1]), p.pick(&[1, 5, 12, 99]), p.below(2));
    let mut places = (0..shape[0]).flat_map(|row| (0..shape[1]).map(move |key| (row * step + first, key)));
    let mut shown =
        || places.next().is_some_and(|(start, key)| (start..start + width).contains(&key)).to_string();
    let mask = p.parameter(&nested(&shape, &mut shown), &shape, "i1");
    let hidden = p.pick(&["-5000.0", "-1.0e9", "-3.0e38", "0xFF800000"]);
    let hidden = p.constant(hidden, &shape, "f32");
    let scores = p.op("select", &[&mask, &scores, &hidden], "", &shape, "f32");

    let scores = p.obstructed(&scores, 12, &mut results);
    let largest = p.statistic("maximum", &scores, 1);
    let shifted = p.like("subtract", &[&scores, &largest], "");
    let weights = p.like("exponential", &[&shifted], "");
    let sums = p.statistic("add", &weights, 1);
    let weights = p.like("divide", &[&weights, &sums], "");
    let (weights, width) = (p.obstructed(&weights, 12, &mut results), p.pick(&[3, 24]));
    let values = p.data(&[shape[1], width], POSITIVE);
    let (operands, axes) = p.pick(&[([&weights, &values], [1, 0]), ([&values, &weights], [0, 1])]);
    results.push(p.product(operands, axes, 0, "f32"));
    results
}

/// A matrix product or a convolution with constant weights, and the axis of its features.
fn layer(p: &mut Program, [data, weights]: [Elements; 2]) -> (Value, usize) {
    let (inputs, outputs) = (p.pick(&[9, 4, 33]), p.pick(&[16, 9, 45]));
    if p.below(3) < 2 {
        let (rows, axis) = (p.pick(&[7, 1, 20]), p.below(2));
        let shape = if axis == 0 { [inputs, outputs] } else { [outputs, inputs] };
        let (x, weights) = (p.data(&[rows, inputs], data), p.weights(&shape, weights));
        return (p.product([&x, &weights], [1, axis], 0, "f32"), 1);
    }
    let (axis, size, mut shape) = (p.pick(&[3, 1]), p.pick(&[1, 3]), [1, 3, 3, 3]);
    shape[axis] = inputs.min(9);
    let (x, kernel) = (p.data(&shape, data), p.weights(&[outputs, shape[axis], size, size], weights));
    (p.convolved(&x, &kernel, axis), axis)
}

fn for_each_feature(p: &mut Program, name: &str, (x, axis): (&Value, usize), elements: Elements) -> Value {
    let vector = p.weights(&x.shape[axis..=axis], elements);
    let spread = p.spread(&vector, &x.shape, &[axis]);
    p.like(name, &[x, &spread], "")
}

/// Scales that keep every value of the program normal, though their product, or theirs with a weight, need not be.
pub fn scaled(p: &mut Program) -> Vec<Value> {
    let (exponents, scales): ([i32; 2], &[i32]) = p.pick(&[
        ([0, 0], &[-3, -5, -4][..]),
        ([3, -3], &[4, 3]),
        ([-110, 110], &[30, 20]),
        ([110, -110], &[-30, -20]),
        ([-50, -50], &[80, 80]),
        ([50, 50], &[-80, -80]),
        ([0, 0], &[-90, 90, -9]),
    ]);
    let (mut x, axis) = layer(p, exponents.map(|exponent| Elements { exponent, ..POSITIVE }));
    let mut results = Vec::new();
    for &exponent in scales {
        let (name, exponent) = if p.below(4) < 3 { ("multiply", exponent) } else { ("divide", -exponent) };
        x = p.obstructed(&x, 10, &mut results);
        x = for_each_feature(p, name, (&x, axis), Elements { exponent, ..POSITIVE });
    }
    [results, vec![x]].concat()
}

/// Shifts that cancel, scales that may be zero or infinite, and divisions that come out even.
pub fn scaled_and_shifted(p: &mut Program) -> Vec<Value> {
    let ((mut x, axis), mut results) = (layer(p, [SMALL; 2]), Vec::new());
    for _ in 0..1 + p.below(3) {
        x = p.obstructed(&x, 8, &mut results);
        x = match p.below(4) {
            0 | 1 => {
                let scaled = for_each_feature(p, "multiply", (&x, axis), SMALL);
                for_each_feature(p, "multiply", (&scaled, axis), FINITE)
            }
            2 => {
                let (multiple, shift) =
                    (p.with_number("multiply", &x, "41.0"), p.with_number("multiply", &x, "0.0"));
                let multiple =
                    if p.below(2) == 0 { multiple } else { p.like("add", &[&multiple, &shift], "") };
                let quotient = p.with_number("divide", &multiple, "41.0");
                for_each_feature(p, "multiply", (&quotient, axis), FINITE)
            }
            _ => {
                // This rounds to a whole number, as programs do on purpose.
                let quarters = p.with_number("multiply", &x, "0.25");
                let raised = p.with_number("add", &quarters, "12582912.0");
                p.with_number("subtract", &raised, "12582912.0")
            }
        };
    }
    [results, vec![x]].concat()
}

/// Products with weights that are constant, or the same in each iteration of a loop.
pub fn weighted(p: &mut Program) -> Vec<Value> {
    let (mut results, exponent) = (Vec::new(), p.pick(&[0, 100, -100]));
    if p.below(3) < 2 {
        let (y, _) = layer(p, [SMALL, Elements { exponent, ..SMALL }]);
        let y = p.obstructed(&y, 3, &mut results);
        return [results, vec![y]].concat();
    }
    let (side, iterations) = (p.pick(&[16, 9, 33]), p.count(8));
    let (x, weights) = (p.data(&[5, side], SMALL), p.data(&[side; 2], SMALL));
    let weights = p.obstructed(&weights, 3, &mut results);
    results.extend(p.repeat(&iterations, &[x], |p, _, carries| {
        let axis = p.below(2);
        let y = p.product([&carries[0], &weights], [1, axis], 0, "f32");
        vec![p.with_number("remainder", &y, "7.0")]
    }));
    results
}

/// A product whose weights are computed from constants.
pub fn derived_weights(p: &mut Program) -> Vec<Value> {
    let (mut results, side) = (Vec::new(), p.pick(&[16, 9, 70]));
    let (x, weights) = (p.data(&[5, side], SMALL), p.weights(&[side; 2], SMALL));
    let weights = p.with_number("multiply", &weights, "3.0");
    let weights = p.obstructed(&weights, 3, &mut results);
    let axis = p.below(2);
    results.push(p.product([&x, &weights], [1, axis], 0, "f32"));
    results
}

/// A convolution that Winograd's algorithm applies to.
fn wide_convolution(p: &mut Program, elements: Elements) -> Vec<Value> {
    let (mut results, features) = (Vec::new(), p.pick(&[16, 17]));
    let shape = [1, 4 + p.below(5), 4 + p.below(5), features];
    let (x, kernel) = (p.data(&shape, elements), p.weights(&[16, features, 3, 3], FINITE));
    let x = p.obstructed(&x, 3, &mut results);
    results.push(p.convolved(&x, &kernel, 3));
    results
}

pub fn moderate_convolution(p: &mut Program) -> Vec<Value> {
    let exponent = p.pick(&[0, 90, -90]);
    wide_convolution(p, Elements { exponent, ..FINITE })
}

pub fn any_convolution(p: &mut Program) -> Vec<Value> {
    let exponent = p.pick(&[0, 118, -140]);
    wide_convolution(p, Elements { exponent, ..SMALL })
}

/// A product that is deep enough to be split, or whose result has another type than its operands.
pub fn deep_or_mixed(p: &mut Program) -> Vec<Value> {
    let (operand, result, elements) = p.pick(&[
        ("f32", "f32", SMALL),
        ("bf16", "f32", SMALL),
        ("f64", "f16", SMALL),
        ("f32", "i32", Elements { exponent: -1, ..FINITE }),
        ("i32", "i1", FINITE),
        ("i8", "i64", Elements { range: (-1, 0), exponent: 7, ..FINITE }),
        ("i16", "i64", Elements { range: (-1, -1), exponent: 15, ..FINITE }),
        ("i16", "i32", Elements { exponent: 13, ..FINITE }),
    ]);
    let (depth, mut results) = (p.pick(&[2, 33, 1, 257, 601]), Vec::new());
    let [x, y] = [(); 2].map(|()| {
        let shape = [p.pick(&[2, 1, 9]), depth];
        let data = p.data(&shape, elements);
        let data = p.obstructed(&data, 6, &mut results);
        p.converted(&data, operand)
    });
    results.push(p.product([&x, &y], [1, 1], 0, result));
    results
}

/// Products with weights that are decoded from integers, in groups of any size, and with inputs that may be decoded too.
pub fn dequantized(p: &mut Program) -> Vec<Value> {
    let (mut results, [groups, group]) = (Vec::new(), p.pick(&[[1, 11], [1, 32], [2, 16], [3, 32], [4, 8]]));
    let mut decoded = |p: &mut Program, rows: usize, make: fn(&mut Program, &[usize], Elements) -> Value| {
        let (whole, narrow) = (make(p, &[rows, groups, group], SMALL), p.pick(&["i8", "i8", "i4"]));
        let whole = p.converted(&whole, narrow);
        let mut x = p.converted(&whole, "f32");
        for name in ["subtract", "multiply", "add"] {
            let axes = &[0, 1][..p.below(3)];
            // A scale that is applied after a sum cannot tell whether infinite terms would have given an infinity or NaN.
            let mut part = make(p, &x.shape[..axes.len()], if name == "multiply" { FINITE } else { SMALL });
            if name == "subtract" {
                part = p.converted(&part, "i4");
                part = p.converted(&part, "f32");
            }
            let part = p.spread(&part, &x.shape, axes);
            x = if p.below(2) == 0 { p.like(name, &[&x, &part], "") } else { x };
            x = p.obstructed(&x, 30, &mut results);
        }
        p.op("reshape", &[&x], "", &[rows, groups * group], "f32")
    };
    let (rows, columns) = (p.pick(&[1, 2, 7]), p.pick(&[8, 17, 40]));
    let (x, weights) = (decoded(p, rows, Program::data), decoded(p, columns, Program::weights));
    let turned = p.transposed(&weights, &[1, 0]);
    let (operands, axes) =
        p.pick(&[([&x, &weights], [1, 1]), ([&x, &turned], [1, 0]), ([&weights, &x], [1, 1])]);
    results.push(p.product(operands, axes, 0, "f32"));
    results
}
