//! Programs with reductions and windows, many of which have ties, or regions that depend on the order of their calls.

use super::super::program::{Program, Value, array, nested};
use super::spelling::{Elements, FINITE, SMALL};

const FOLDS: &[&str] = &["add", "maximum", "horner", "first", "last", "subtract"];

/// Sends a value of each window to the element that a comparison chooses, as the gradient of pooling does.
fn scattered_to_maxima(p: &mut Program, x: &Value, sizes: &[usize]) -> Value {
    let shape: Vec<_> = x.shape.iter().zip(sizes).map(|(extent, size)| extent + 1 - size).collect();
    let (source, [a, b]) = (p.data(&shape, FINITE), [(); 2].map(|()| p.fresh(&[], "f32")));
    let (direction, name) = (p.pick(&["GE", "GT", "LE"]), p.pick(&["add", "horner"]));
    let (select, (init, scatter)) =
        (p.region(&[&a, &b], |p| vec![p.compare(direction, &a, &b)]), p.folding(name));
    let rest = format!("({select}, {} {{window_dimensions = {}}}", &scatter[1..], array(sizes));
    p.like("select_and_scatter", &[x, &source, &init], &rest)
}

fn window_sizes(p: &mut Program, x: &Value) -> Vec<usize> {
    x.shape.iter().map(|&extent| p.pick(&[2, 1, 3]).min(extent)).collect()
}

/// Convolutions with their features outermost, and the ops that a change of layout meets after them.
pub fn after_convolutions(p: &mut Program) -> Vec<Value> {
    let (mut results, batch) = (Vec::new(), 1 + p.below(2));
    let mut x = p.data(&[batch, 3, 5, 4], SMALL);
    for _ in 0..1 + p.below(2) {
        let shape = [p.pick(&[4, 9]), x.shape[1], p.pick(&[1, 3]), 1];
        let kernel = if p.below(2) == 0 { p.weights(&shape, FINITE) } else { p.data(&shape, FINITE) };
        x = p.convolved(&x, &kernel, 1);
        for _ in 0..1 + p.below(3) {
            // Few different values make many ties.
            x = p.with_number("remainder", &x, "3.0");
            x = p.obstructed(&x, 8, &mut results);
            let (name, sizes, axis) = (p.pick(FOLDS), window_sizes(p, &x), p.below(4));
            match p.below(6) {
                0 => x = scattered_to_maxima(p, &x, &sizes),
                1 => x = p.windowed(name, &x, &sizes, &[[0; 2]; 4]),
                2 => x = p.running(name, &x, axis),
                3 => {
                    let axes = p.subset(4);
                    results.push(p.reduced(name, &x, &axes));
                }
                4 => {
                    let order = p.permutation(4);
                    x = p.transposed(&x, &order);
                }
                _ => {
                    let merged = [x.shape[0], x.shape[1], x.shape[2] * x.shape[3]];
                    let rows = p.op("reshape", &[&x], "", &merged, "f32");
                    results.push(p.reduced(name, &rows, &[1, 2]));
                }
            }
        }
    }
    [results, vec![x]].concat()
}

/// Running totals from either end, and whole reductions of the same array. The larger shapes are run in bands.
pub fn running_total(p: &mut Program) -> Vec<Value> {
    let (shape, mut results) = (
        p.pick(&[&[50][..], &[2, 37], &[21, 9], &[13], &[5, 3, 4], &[11, 17], &[3, 20], &[18, 230]]),
        Vec::new(),
    );
    let (name, axis) =
        (p.pick(FOLDS), if shape.iter().product::<usize>() > 999 { 0 } else { p.below(shape.len()) });
    let x = p.data(shape, SMALL);
    let x = p.obstructed(&x, 5, &mut results);
    let columns = if p.below(5) == 4 { p.data(&[90, 48], SMALL) } else { x.clone() };
    results.extend([p.running(name, &x, axis), p.reduced(name, &columns, &[0])]);

    // Factors that would overflow in any other order.
    let factors = (0..48).map(|at| if at % 2 == 0 { "0x70000000" } else { "0x0F000000" }).collect::<Vec<_>>();
    let factors = p.parameter(&format!("[{}]", factors.join(",")), &[48], "f32");
    results.push(p.reduced("multiply", &factors, &[0]));
    results
}

/// Windows that choose among equal elements, and sorts.
pub fn selection(p: &mut Program) -> Vec<Value> {
    let (shape, mut results) = ([1 + p.below(3), 3 + p.below(9), 2 + p.below(17)], Vec::new());
    let x = p.data(&shape, Elements { range: (0, 2), ..SMALL });
    let (x, axis) = (p.obstructed(&x, 4, &mut results), p.below(3));
    let sizes = window_sizes(p, &x);
    results.extend([scattered_to_maxima(p, &x, &sizes), p.sorted(&x, axis)]);
    results
}

/// A triangular solve of a small order with several right-hand sides. The other triangle has values that must not be read.
pub fn small_solve(p: &mut Program) -> Vec<Value> {
    let (order, vectors, batch) = (1 + p.below(7), p.pick(&[2, 5, 19]), 1 + p.below(2));
    let [left_side, lower, unit_diagonal] = [(); 3].map(|()| p.pick(&[false, true]));
    let mut position = (0..order * order).cycle();
    let entries = nested(&[batch, order, order], &mut || {
        let (row, column) = position.next().map(|at| (at / order, at % order)).unwrap();
        let choices: &[&str] = match row == column {
            true => &["1.0", "-1.0", "2.0", "0.5"],
            false if (row > column) == lower => &["0.0", "1.0", "-1.0"],
            false => &["0x7FC00000"],
        };
        p.choices.data.pick(choices).into()
    });
    let a = p.parameter(&entries, &[batch, order, order], "f32");
    let b = p.data(&if left_side { [batch, order, vectors] } else { [batch, vectors, order] }, FINITE);
    let transpose = p.pick(&["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"]);
    let rest = format!(
        "{{left_side = {left_side}, lower = {lower}, unit_diagonal = {unit_diagonal}, \
         transpose_a = #stablehlo<transpose {transpose}>}}"
    );
    vec![p.op("triangular_solve", &[&a, &b], &rest, &b.shape, "f32")]
}

/// Many updates that are added to a few rows, some of them out of bounds.
pub fn crowded_scatter(p: &mut Program) -> Vec<Value> {
    let (count, width) = (p.pick(&[14, 23, 48, 125]), 1 + p.below(4));
    let (table, updates) = (p.data(&[5, width], SMALL), p.data(&[count, width], SMALL));
    let rows: Vec<_> = (0..count).map(|_| p.choices.data.pick(&[0, 1, 1, 2, 4, 5, -1])).collect();
    let (rows, (_, region)) = (p.parameter(&format!("{rows:?}"), &[count], "i32"), p.folding("add"));
    let numbers = "update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], \
                   index_vector_dim = 1";
    let rest = format!("{region} {{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}}");
    vec![p.like("scatter", &[&table, &rows, &updates], &rest)]
}
