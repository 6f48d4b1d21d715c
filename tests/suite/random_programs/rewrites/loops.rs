//! Programs for what loops do with their memory: stacks, carries that move on, branches that pass them through, and layouts.

use super::super::program::{Program, Value, array};
use super::spelling::{FINITE, SMALL};

impl Program {
    fn index(&mut self, value: usize) -> Value {
        self.constant(&value.to_string(), &[], "i32")
    }

    fn reshaped(&mut self, x: &Value, shape: &[usize]) -> Value {
        self.op("reshape", &[x], "", shape, x.dtype)
    }

    fn row(&mut self, stack: &Value, at: &Value) -> Value {
        let (zero, sizes) = (self.index(0), [&[1], &stack.shape[1..]].concat());
        let operands = [vec![stack, at], vec![&zero; sizes.len() - 1]].concat();
        let row = self.op(
            "dynamic_slice",
            &operands,
            &format!("{{slice_sizes = {}}}", array(&sizes)),
            &sizes,
            "f32",
        );
        self.reshaped(&row, &sizes[1..])
    }

    fn with_row(&mut self, stack: &Value, at: &Value, row: &Value) -> Value {
        let (zero, row) = (self.index(0), self.reshaped(row, &[&[1], &row.shape[..]].concat()));
        self.like(
            "dynamic_update_slice",
            &[vec![stack, &row, at], vec![&zero; row.shape.len() - 1]].concat(),
            "",
        )
    }

    /// Writes some lines of a matrix, at places that may be out of bounds.
    fn with_some_lines(&mut self, x: &Value) -> Value {
        let lines = self.data(&[2, x.shape[1]], SMALL);
        if self.below(2) == 0 {
            let (at, zero) = (self.count(x.shape[0] + 1), self.index(0));
            return self.like("dynamic_update_slice", &[x, &lines, &at, &zero], "");
        }
        let places = [(); 2].map(|()| self.choices.data.pick(&[0, 1, 1, 3, 9, -1]));
        let (places, (_, region)) =
            (self.parameter(&format!("{places:?}"), &[2], "i32"), self.folding("add"));
        let numbers = "update_window_dims = [1], inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1";
        let rest = format!("{region} {{scatter_dimension_numbers = #stablehlo.scatter<{numbers}>}}");
        self.like("scatter", &[x, &places, &lines], &rest)
    }

    /// Moves the elements along an axis, and fills the gap with zeros or with those that fell off.
    fn shifted(&mut self, x: &Value, axis: usize) -> Value {
        let (extent, rank) = (x.shape[axis], x.shape.len());
        let (cut, along) = (self.pick(&[1, extent - 1]), |own: usize, others: &[usize]| {
            let mut all = others.to_vec();
            all[axis] = own;
            all
        });
        let [front, back] = [(0, cut), (cut, extent)].map(|(start, limit)| {
            let [starts, limits] =
                [along(start, &vec![0; rank]), along(limit, &x.shape)].map(|it| array(&it));
            let rest = format!(
                "{{start_indices = {starts}, limit_indices = {limits}, strides = {}}}",
                array(&vec![1; rank])
            );
            self.op("slice", &[x], &rest, &along(limit - start, &x.shape), x.dtype)
        });
        if self.below(2) == 0 {
            return self.op(
                "concatenate",
                &[&back, &front],
                &format!("{{dimension = {axis}}}"),
                &x.shape,
                x.dtype,
            );
        }
        let (zero, none) = (self.constant("0.0", &[], x.dtype), array(&vec![0; rank]));
        let low = array(&along(extent - cut, &vec![0; rank]));
        let rest =
            format!("{{edge_padding_low = {low}, edge_padding_high = {none}, interior_padding = {none}}}");
        self.op("pad", &[&front, &zero], &rest, &x.shape, x.dtype)
    }

    /// Keeps whole numbers small, so that their sums stay exact.
    fn wrapped(&mut self, x: &Value) -> Value {
        self.with_number("remainder", x, "7.0")
    }
}

/// A loop that updates the rows of a stack and writes them to the same stack or to another, not always all of them.
pub fn stack_of_caches(p: &mut Program) -> Vec<Value> {
    let (mut results, is_scan) = (Vec::new(), p.below(3) > 0);
    let (count, [caches, other]) = (p.pick(&[3, 3, 3, 2, 4]), [(); 2].map(|()| p.data(&[3, 4, 5], SMALL)));
    let (iterations, total) = (p.index(count), p.data(&[4, 5], SMALL));
    let caches = p.obstructed(&caches, 4, &mut results);
    results.extend(p.repeat(&iterations, &[other, total], |p, count, carries| {
        let last = p.index(2);
        let at = if p.below(3) == 0 { p.like("subtract", &[&last, count], "") } else { count.clone() };
        let old = p.row(if is_scan { &caches } else { &carries[0] }, &at);
        let new = (0..1 + p.below(2)).fold(old.clone(), |row, _| p.with_some_lines(&row));
        let (read, place) = (p.pick(&[&new, &new, &old]).clone(), p.pick(&[&at, &at, &at, count]).clone());
        let read = p.obstructed(&read, 5, &mut Vec::new());
        vec![p.with_row(&carries[0], &place, &new), p.like("add", &[&carries[1], &read], "")]
    }));
    results
}

/// Rows of an array that are written from other rows of the array as it was at first.
pub fn boundary_conditions(p: &mut Program) -> Vec<Value> {
    let (mut results, first) = (Vec::new(), p.data(&[6, 3], SMALL));
    let places = [(); 6].map(|()| p.count(7));
    let last = places.chunks(2).fold(first.clone(), |x, places| {
        let source = if p.below(4) == 0 { &x } else { &first };
        let from = if p.below(3) == 0 { p.count(7) } else { places[0].clone() };
        let row = p.row(source, &from);
        let row = p.obstructed(&row, 6, &mut results);
        p.with_row(&x, &places[1], &row)
    });
    [results, vec![last]].concat()
}

/// A stencil whose carries take one another's values, or pass through a branch, beside a stack of its steps.
pub fn moving_carries(p: &mut Program) -> Vec<Value> {
    let (shape, count) = ([p.pick(&[3, 8]), p.pick(&[5, 36, 67])], 2 + p.below(3));
    let mut inits: Vec<_> = (0..count).map(|_| p.data(&shape, FINITE)).collect();
    inits.push(p.data(&[5, shape[0], shape[1]], FINITE));
    let iterations = if p.below(2) == 0 { p.index(5) } else { p.count(7) };
    p.repeat(&iterations, &inits, |p, step, carries| {
        let [axis, first, second] = [2, count, count].map(|bound| p.below(bound));
        let shifted = p.shifted(&carries[first], axis);
        let sum = p.like("subtract", &[&shifted, &carries[second]], "");
        let mut choices = [&carries[..count], &[p.wrapped(&sum)]].concat();
        if p.below(2) == 0 {
            let (limit, kept) = (p.index(2), p.below(count));
            let is_early = p.compare("LT", step, &limit);
            let changed = p.region(&[], |p| vec![p.shifted(&carries[kept], axis)]);
            let same = p.region(&[], |_| vec![carries[kept].clone()]);
            choices[kept] = p.op("if", &[&is_early], &format!("({changed}, {same})"), &shape, "f32");
        }
        let mut next: Vec<_> = match p.below(3) {
            0 => (0..count).map(|_| choices[p.below(count + 1)].clone()).collect(),
            1 => p.permutation(count + 1)[..count].iter().map(|&it| choices[it].clone()).collect(),
            _ => choices[1..].to_vec(),
        };
        next.push(p.with_row(&carries[count], step, &choices[count]));
        next
    })
}

/// Time steps on a grid of many rows, with a source and a probe at some point, and a term that depends on the time.
pub fn time_steps(p: &mut Program) -> Vec<Value> {
    let shape = [p.pick(&[150, 193, 256]), p.pick(&[5, 16, 36])];
    let inits = [&shape[..], &shape, &[6, shape[0], shape[1]], &[6, 2]].map(|shape| p.data(shape, FINITE));
    let iterations = p.count(7);
    let mut finals = p.repeat(&iterations, &inits, |p, step, carries| {
        let mut new = carries[p.below(2)].clone();
        for _ in 0..1 + p.below(3) {
            let other = match p.below(6) {
                0 => {
                    let time = p.converted(step, "f32");
                    p.spread(&time, &shape, &[])
                }
                1 => p.statistic("maximum", &new, 1),
                2 => p.shifted(&new, 1),
                _ => p.shifted(&new, 0),
            };
            let sum = p.like("subtract", &[&other, &carries[1]], "");
            new = p.wrapped(&sum);
        }
        let [row, column] = [p.pick(&[0, 17, shape[0] - 1]), 1].map(|it| p.index(it));
        if p.below(2) == 0 {
            let source = p.data(&[1, 2], FINITE);
            new = p.like("dynamic_update_slice", &[&new, &source, &row, &column], "");
        }
        let reading =
            p.op("dynamic_slice", &[&new, &row, &column], "{slice_sizes = array<i64: 1, 2>}", &[1, 2], "f32");
        let reading = p.reshaped(&reading, &[2]);
        vec![
            carries[1].clone(),
            new.clone(),
            p.with_row(&carries[2], step, &new),
            p.with_row(&carries[3], step, &reading),
        ]
    });
    let last = finals.remove(1);
    finals.retain(|_| p.below(2) == 0);
    [vec![last], finals].concat()
}

/// A loop over a batch of short vectors, whose batch is best put innermost.
pub fn batch_of_short_vectors(p: &mut Program) -> Vec<Value> {
    let (outer, long, short) = (p.pick(&[1, 2, 3]), p.pick(&[16, 23, 40]), p.pick(&[3, 5]));
    let shape = [outer, long, short];
    let (x, matrices) = (p.data(&shape, FINITE), p.weights(&[outer, long, short, short], FINITE));
    let iterations = p.count(4);
    p.repeat(&iterations, &[x], |p, _, carries| {
        let mut x = carries[0].clone();
        for _ in 0..3 + p.below(3) {
            let other = match p.below(8) {
                0 => p.statistic("add", &x, 2),
                1 => p.product([&matrices, &x], [3, 2], 2, "f32"),
                2 => p.shifted(&x, 2),
                3 => p.shifted(&x, 1),
                4 => {
                    let lines = p.reshaped(&x, &[outer * long, short]);
                    let lines = p.with_some_lines(&lines);
                    p.reshaped(&lines, &shape)
                }
                5 => p.running("maximum", &x, 2),
                6 => p.obstructed(&x, 1, &mut Vec::new()),
                _ => p.statistic("maximum", &x, 2),
            };
            let sum = p.like("add", &[&x, &other], "");
            x = p.wrapped(&sum);
        }
        vec![x]
    })
}

/// The sum of an array and of a few padded rows.
pub fn padded_sum(p: &mut Program) -> Vec<Value> {
    let (mut results, total, holes) = (Vec::new(), p.data(&[30, 9], SMALL), p.below(3));
    let (part, fill) = (p.data(&[2, 3], SMALL), p.pick(&["0.0", "0.0", "1.0"]));
    let (fill, low) = (p.constant(fill, &[], "f32"), [p.pick(&[0, 1, 4, -1]), p.pick(&[0, 2])]);
    let [low, high, holes] =
        [low, [28 - low[0], 6 - 2 * holes as i64 - low[1]], [0, holes as i64]].map(|it| array(&it));
    let rest =
        format!("{{edge_padding_low = {low}, edge_padding_high = {high}, interior_padding = {holes}}}");
    let padded = p.op("pad", &[&part, &fill], &rest, &[30, 9], "f32");
    let padded = p.obstructed(&padded, 8, &mut results);
    results.push(p.like("add", &[&total, &padded], ""));
    results
}
