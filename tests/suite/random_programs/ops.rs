//! One random, well-typed use of each hot op.

use super::program::{DTYPES, Program, Value, array, list};

type Step = fn(&mut Program, &Value) -> Value;

/// Ops that only move elements.
const MOVES: &[Step] =
    &[transpose, reshape, broadcast, slice, reverse, pad, concatenate, dynamic_slice, update, gather, select];
const ARITHMETIC: &[Step] = &[
    unary,
    binary,
    binary,
    convert,
    compare,
    iota,
    reduce,
    reduce,
    window,
    dot,
    convolution,
    scatter,
    repeat,
    branch,
];

impl Program {
    pub fn step(&mut self, x: &Value) -> Value {
        let steps = if x.exact && self.below(5) < 3 { ARITHMETIC } else { MOVES };
        self.pick(steps)(self, x)
    }

    fn per_axis<T>(&mut self, x: &Value, mut choose: impl FnMut(&mut Self, usize) -> T) -> Vec<T> {
        x.shape.iter().map(|&extent| choose(self, extent)).collect()
    }

    fn indices(&mut self, shape: &[usize]) -> Value {
        let dtype = self.pick(&["i32", "i32", "i64", "ui8", "ui32", "i8", "ui64"]);
        self.input(shape, dtype)
    }

    /// Elements whose sums and products are exact in any order.
    fn summable(&mut self, x: &Value) -> Value {
        if x.is_inexact_type() && !x.is_complex() { self.like("sign", &[x], "") } else { x.clone() }
    }

    /// An operand prepared for a combiner, its initial value, and the combiner's region.
    fn combiner(&mut self, x: &Value) -> (Value, Value, String) {
        let name = match x.dtype {
            "i1" => self.pick(&["or", "xor", "add"]),
            _ if x.is_complex() => "add",
            _ => self.pick(&["add", "add", "maximum", "minimum"]),
        };
        let [a, b] = [(); 2].map(|()| self.fresh(&[], x.dtype));
        let region = format!("({})", self.region(&[&a, &b], |p| vec![p.like(name, &[&a, &b], "")]));
        // Engines may apply the initial value any number of times, which `maximum` and `minimum` do not notice.
        if name.starts_with('m') {
            return (x.clone(), self.input(&[], x.dtype), region);
        }
        (
            self.summable(x),
            self.constant(if x.is_complex() { "(0.0, 0.0)" } else { "0" }, &[], x.dtype),
            region,
        )
    }

    /// Window attributes for these extents and sizes, and the extents of the result.
    fn window(
        &mut self,
        extents: &[usize],
        sizes: &[usize],
        [base, dilation]: [&str; 2],
    ) -> (String, Vec<usize>) {
        let mut draw = |choices: &[i64]| sizes.iter().map(|_| self.pick(choices)).collect::<Vec<_>>();
        let [strides, bases, dilations] = [&[1, 1, 2, 3][..], &[1, 1, 1, 2], &[1, 1, 1, 2]].map(&mut draw);
        let (low, high) = (draw(&[0, 0, 1, 2]), draw(&[0, 0, 1, 2, -1]));
        let (mut shape, mut padding) = (Vec::new(), Vec::new());
        for i in 0..sizes.len() {
            let dilated = |size: usize, factor: i64| ((size as i64 - 1) * factor + 1).max(0);
            let high = if extents[i] == 0 { 0 } else { high[i] };
            let room = dilated(extents[i], bases[i]) + low[i] + high - dilated(sizes[i], dilations[i]);
            shape.push(if room < 0 { 0 } else { (room / strides[i] + 1) as usize });
            padding.push([low[i], high]);
        }
        let [strides, bases, dilations] = [strides, bases, dilations].map(|factors| array(&factors));
        let padding = format!("dense<{padding:?}> : tensor<{}x2xi64>", sizes.len());
        (
            format!(
                "window_strides = {strides}, {base} = {bases}, {dilation} = {dilations}, padding = {padding}"
            ),
            shape,
        )
    }
}

fn rounded(value: Value) -> Value {
    Value { exact: value.exact && !value.is_inexact_type(), ..value }
}

fn without(shape: &[usize], axes: &[usize]) -> Vec<usize> {
    (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect()
}

fn unary(p: &mut Program, x: &Value) -> Value {
    let smooth = [
        "exponential",
        "log",
        "tanh",
        "sqrt",
        "rsqrt",
        "sine",
        "cosine",
        "logistic",
        "log_plus_one",
        "exponential_minus_one",
    ];
    let name = match x.dtype {
        "i1" => "not",
        _ if x.is_complex() => "negate",
        _ if !x.is_inexact_type() && x.dtype.starts_with('i') && p.below(2) == 0 => p.pick(&["abs", "sign"]),
        _ if !x.is_inexact_type() => p.pick(&["not", "negate", "popcnt", "count_leading_zeros"]),
        _ if p.below(2) == 0 => p.pick(&smooth),
        _ => p.pick(&["abs", "negate", "sign", "floor", "ceil", "round_nearest_even", "round_nearest_afz"]),
    };
    Value { exact: !smooth.contains(&name), ..p.like(name, &[x], "") }
}

fn binary(p: &mut Program, x: &Value) -> Value {
    let bitwise =
        ["and", "or", "xor", "shift_left", "shift_right_logical", "shift_right_arithmetic", "power"];
    let numeric = ["add", "subtract", "multiply", "divide", "remainder", "maximum", "minimum"];
    let names: &[&str] = match x.dtype {
        "i1" => &["and", "or", "xor", "add", "multiply", "maximum"],
        _ if x.is_complex() => &numeric[..3],
        _ if !x.is_inexact_type() && p.below(2) == 0 => &bitwise,
        _ => &numeric,
    };
    let name = p.pick(names);
    let y = p.input(&x.shape, x.dtype);
    let result = p.like(name, &[x, &y], "");
    if name.ends_with("imum") { result } else { rounded(result) }
}

fn convert(p: &mut Program, x: &Value) -> Value {
    let dtype = p.pick(DTYPES);
    // Sums of complex numbers stay exact only while their parts stay small.
    let result = p.op("convert", &[x], "", &x.shape, dtype);
    if result.is_complex() { rounded(result) } else { result }
}

fn compare(p: &mut Program, x: &Value) -> Value {
    let direction = p.pick(&["EQ", "NE", "LT", "LE", "GT", "GE"][..if x.is_complex() { 2 } else { 6 }]);
    let y = p.input(&x.shape, x.dtype);
    let mask = p.compare(direction, x, &y);
    p.op("select", &[&mask, x, &y], "", &x.shape, x.dtype)
}

fn select(p: &mut Program, x: &Value) -> Value {
    let shape = if p.below(4) == 0 { &[] } else { &x.shape[..] };
    let (mask, y) = (p.input(shape, "i1"), p.input(&x.shape, x.dtype));
    p.op("select", &[&mask, x, &y], "", &x.shape, x.dtype)
}

fn iota(p: &mut Program, x: &Value) -> Value {
    if x.shape.is_empty() || x.dtype == "i1" || x.is_complex() {
        return unary(p, x);
    }
    let rest = format!("{{iota_dimension = {}}}", p.below(x.shape.len()));
    let (ramp, top) = (p.op("iota", &[], &rest, &x.shape, x.dtype), p.input(&[], x.dtype));
    p.like("clamp", &[&ramp, x, &top], "")
}

fn transpose(p: &mut Program, x: &Value) -> Value {
    let order = p.permutation(x.shape.len());
    let shape: Vec<_> = order.iter().map(|&axis| x.shape[axis]).collect();
    p.op("transpose", &[x], &format!("{{permutation = {}}}", array(&order)), &shape, x.dtype)
}

fn reshape(p: &mut Program, x: &Value) -> Value {
    let (mut rest, mut shape) = (x.shape.iter().product::<usize>(), Vec::new());
    for _ in 0..p.below(4) {
        let extent = p.pick(&(1..40).filter(|&extent| rest.is_multiple_of(extent)).collect::<Vec<_>>());
        rest /= extent;
        shape.push(extent);
    }
    shape.insert(p.below(shape.len() + 1), rest);
    p.op("reshape", &[x], "", &shape, x.dtype)
}

fn broadcast(p: &mut Program, x: &Value) -> Value {
    let axes = &p.permutation(x.shape.len() + 1)[1..];
    let mut shape = vec![p.extent().min(17); x.shape.len() + 1];
    axes.iter()
        .zip(&x.shape)
        .for_each(|(&axis, &extent)| shape[axis] = if extent == 1 { 1 + p.below(3) } else { extent });
    p.op("broadcast_in_dim", &[x], &format!("{{broadcast_dimensions = {}}}", array(axes)), &shape, x.dtype)
}

fn slice(p: &mut Program, x: &Value) -> Value {
    let starts = p.per_axis(x, |p, extent| p.below(extent / 2 + 1));
    let limits = p.per_axis(x, |p, extent| extent - p.below(extent / 3 + 1));
    let strides = p.per_axis(x, |p, _| p.pick(&[1, 1, 2, 3]));
    let shape: Vec<_> = (0..starts.len()).map(|i| (limits[i] - starts[i]).div_ceil(strides[i])).collect();
    let [starts, limits, strides] = [starts, limits, strides].map(|items| array(&items));
    p.op(
        "slice",
        &[x],
        &format!("{{start_indices = {starts}, limit_indices = {limits}, strides = {strides}}}"),
        &shape,
        x.dtype,
    )
}

fn reverse(p: &mut Program, x: &Value) -> Value {
    let axes = p.subset(x.shape.len());
    p.like("reverse", &[x], &format!("{{dimensions = {}}}", array(&axes)))
}

fn pad(p: &mut Program, x: &Value) -> Value {
    let [low, high] = [(); 2].map(|()| p.per_axis(x, |p, extent| p.pick(&[0, 1, 3, -i64::from(extent > 1)])));
    let interior = p.per_axis(x, |p, _| p.pick(&[0, 0, 0, 1, 2]));
    let padded =
        |i: usize| x.shape[i] as i64 + x.shape[i].saturating_sub(1) as i64 * interior[i] + low[i] + high[i];
    let shape: Vec<_> = (0..low.len()).map(|i| padded(i) as usize).collect();
    let ([low, high, interior], fill) =
        ([low, high, interior].map(|items| array(&items)), p.input(&[], x.dtype));
    let rest =
        format!("{{edge_padding_low = {low}, edge_padding_high = {high}, interior_padding = {interior}}}");
    p.op("pad", &[x, &fill], &rest, &shape, x.dtype)
}

fn concatenate(p: &mut Program, x: &Value) -> Value {
    let Some(&axis) = p.permutation(x.shape.len()).first() else { return broadcast(p, x) };
    let mut shape = x.shape.clone();
    shape[axis] = p.below(10);
    let y = p.input(&shape, x.dtype);
    shape[axis] += 2 * x.shape[axis];
    p.op("concatenate", &[x, &y, x], &format!("{{dimension = {axis}}}"), &shape, x.dtype)
}

/// The sizes of a part of `x`, and a start for each axis.
fn part(p: &mut Program, x: &Value) -> (Vec<usize>, Vec<Value>) {
    let dtype = p.indices(&[]).dtype;
    (p.per_axis(x, |p, extent| extent - p.below(extent.max(1))), p.per_axis(x, |p, _| p.input(&[], dtype)))
}

fn dynamic_slice(p: &mut Program, x: &Value) -> Value {
    let (sizes, starts) = part(p, x);
    let operands: Vec<_> = [x].into_iter().chain(&starts).collect();
    p.op("dynamic_slice", &operands, &format!("{{slice_sizes = {}}}", array(&sizes)), &sizes, x.dtype)
}

fn update(p: &mut Program, x: &Value) -> Value {
    let (sizes, starts) = part(p, x);
    let patch = p.input(&sizes, x.dtype);
    p.like("dynamic_update_slice", &[x, &patch].into_iter().chain(&starts).collect::<Vec<_>>(), "")
}

/// Indices into `x`, the five lists of dimension numbers, the slice's sizes and the shape of all slices.
fn indexing(p: &mut Program, x: &Value, names: [&str; 5]) -> (Value, String, Vec<usize>, Vec<usize>) {
    let mut axes = p.permutation(x.shape.len());
    let batching: Vec<_> =
        axes.pop().filter(|&axis| x.shape[axis] > 0 && p.below(3) == 0).into_iter().collect();
    let mut mapped = p.permutation(x.shape.len());
    mapped.retain(|axis| !batching.contains(axis));
    mapped.truncate(1 + p.below(2));
    let collapsed: Vec<_> = (0..x.shape.len())
        .filter(|axis| mapped.contains(axis) && x.shape[*axis] > 0 && p.below(3) > 0)
        .collect();
    let dropped = [&batching[..], &collapsed].concat();
    let mut sizes = p.per_axis(x, |p, extent| extent - p.below(extent.max(1)) / 2);
    dropped.iter().for_each(|&axis| sizes[axis] = 1);
    let batch: Vec<_> = batching.iter().map(|&axis| x.shape[axis]).chain([p.extent().min(9)]).collect();
    let indices = p.indices(&[&batch[..], &[mapped.len()]].concat());
    let window = without(&sizes, &dropped);
    let at = p.below(window.len() + 1);
    let shape = [&window[..at], &batch, &window[at..]].concat();
    let lists = [
        (0..at).chain(at + batch.len()..shape.len()).collect(),
        collapsed,
        batching.clone(),
        vec![0; batching.len()],
        mapped,
    ];
    let numbers: Vec<_> = names.iter().zip(lists).map(|(name, axes)| format!("{name} = {axes:?}")).collect();
    (indices, format!("<{}, index_vector_dim = {}>", numbers.join(", "), batch.len()), sizes, shape)
}

fn gather(p: &mut Program, x: &Value) -> Value {
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    let (indices, numbers, sizes, shape) = indexing(p, x, names);
    let rest = format!("{{dimension_numbers = #stablehlo.gather{numbers}, slice_sizes = {}}}", array(&sizes));
    p.op("gather", &[x, &indices], &rest, &shape, x.dtype)
}

fn scatter(p: &mut Program, x: &Value) -> Value {
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
    let (indices, numbers, _, shape) = indexing(p, x, names);
    let (updates, x) = (p.input(&shape, x.dtype), p.summable(x));
    let (updates, _, region) = p.combiner(&updates);
    rounded(p.like(
        "scatter",
        &[&x, &indices, &updates],
        &format!("{region} {{scatter_dimension_numbers = #stablehlo.scatter{numbers}}}"),
    ))
}

fn reduce(p: &mut Program, x: &Value) -> Value {
    let (axes, (x, init, region)) = (p.subset(x.shape.len()), p.combiner(x));
    let rest = format!("{region} {{dimensions = {}}}", array(&axes));
    let result = p.op("reduce", &[&x, &init], &rest, &without(&x.shape, &axes), x.dtype);
    if region.contains("imum") { result } else { rounded(result) }
}

fn window(p: &mut Program, x: &Value) -> Value {
    let (sizes, (x, init, region)) = (p.per_axis(x, |p, _| p.pick(&[1, 1, 2, 3])), p.combiner(x));
    let (window, shape) = p.window(&x.shape, &sizes, ["base_dilations", "window_dilations"]);
    let rest = format!("{region} {{window_dimensions = {}, {window}}}", array(&sizes));
    rounded(p.op("reduce_window", &[&x, &init], &rest, &shape, x.dtype))
}

fn dot(p: &mut Program, x: &Value) -> Value {
    let axes = p.permutation(x.shape.len());
    let (batching, rest) = axes.split_at(p.below(axes.len() / 2 + 1));
    let contracting = &rest[..p.pick(&[0, 1, 1, 1, 2]).min(rest.len())];
    let (shared, free) = ([batching, contracting].concat(), vec![p.extent(); p.below(4).min(1)]);
    let extents: Vec<_> = shared.iter().map(|&axis| x.shape[axis]).chain(free.clone()).collect();
    let (places, mut other) = (p.permutation(extents.len()), extents.clone());
    places.iter().zip(&extents).for_each(|(&place, &extent)| other[place] = extent);
    let y = p.input(&other, x.dtype);
    let rest = format!(
        "{{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {batching:?}, rhs_batching_dimensions = {:?}, \
         lhs_contracting_dimensions = {contracting:?}, rhs_contracting_dimensions = {:?}>}}",
        &places[..batching.len()],
        &places[batching.len()..shared.len()],
    );
    let shape = [&extents[..batching.len()], &without(&x.shape, &shared), &free].concat();
    let [x, y] = [x, &y].map(|operand| p.summable(operand));
    rounded(p.op("dot_general", &[&x, &y], &rest, &shape, x.dtype))
}

fn convolution(p: &mut Program, x: &Value) -> Value {
    if x.shape.len() < 2 {
        return broadcast(p, x);
    }
    // A layout lists the axes of the two letters, then the spatial ones.
    let layouts = [(); 3].map(|()| p.permutation(x.shape.len()));
    let input: Vec<_> = layouts[0].iter().map(|&axis| x.shape[axis]).collect();
    let grouped = p.pick(&[0, 1, 1]);
    let mut groups = [1, 1];
    groups[grouped] =
        p.pick(&(1..9).filter(|&count| input[grouped].is_multiple_of(count)).collect::<Vec<_>>());
    let (features, sizes) =
        (groups[grouped] * p.pick(&[1, 2, 5]), input[2..].iter().map(|_| 1 + p.below(3)).collect::<Vec<_>>());
    let (window, spatial) = p.window(&input[2..], &sizes, ["lhs_dilation", "rhs_dilation"]);
    let by_axis = |layout: &[usize]| {
        (0..layout.len()).map(|axis| layout.iter().position(|&it| it == axis).unwrap()).collect::<Vec<_>>()
    };
    let arrange = |layout: &[usize], extents: Vec<usize>| {
        by_axis(layout).iter().map(|&role| extents[role]).collect::<Vec<_>>()
    };
    let spell = |layout: &[usize], letters: [&str; 2]| {
        list(&by_axis(layout), |&role| {
            letters.get(role).map_or_else(|| (role - 2).to_string(), ToString::to_string)
        })
    };
    let kernel =
        p.input(&arrange(&layouts[1], [&[features, input[1] / groups[1]], &sizes[..]].concat()), x.dtype);
    let rest = format!(
        "{{dimension_numbers = #stablehlo.conv<[{}]x[{}]->[{}]>, batch_group_count = {}, feature_group_count = {}, {window}}}",
        spell(&layouts[0], ["b", "f"]),
        spell(&layouts[1], ["o", "i"]),
        spell(&layouts[2], ["b", "f"]),
        groups[0],
        groups[1],
    );
    let shape = arrange(&layouts[2], [&[input[0] / groups[0], features], &spatial[..]].concat());
    let [x, kernel] = [x, &kernel].map(|operand| p.summable(operand));
    rounded(p.op("convolution", &[&x, &kernel], &rest, &shape, x.dtype))
}

/// Exact ops that keep the type.
fn shuffle(p: &mut Program, mut x: Value) -> Value {
    let steps: &[Step] = &[reverse, update, select, compare, iota, binary, scatter, repeat];
    for _ in 0..p.below(3) {
        x = p.pick(&steps[..if x.is_inexact_type() { 4 } else { steps.len() }])(p, &x);
    }
    x
}

/// A loop whose two carried arrays swap places.
fn repeat(p: &mut Program, x: &Value) -> Value {
    let iterations = p.below(4).to_string();
    let (iterations, inits) = (p.constant(&iterations, &[], "i32"), [x.clone(), p.input(&x.shape, x.dtype)]);
    p.repeat(&iterations, &inits, |p, _, carries| {
        vec![shuffle(p, carries[1].clone()), shuffle(p, carries[0].clone())]
    })
    .remove(0)
}

fn branch(p: &mut Program, x: &Value) -> Value {
    let (name, dtype, count) = p.pick(&[("if", "i1", 2), ("case", "i32", 3)]);
    let regions: Vec<_> = (0..count).map(|_| p.region(&[], |p| vec![shuffle(p, x.clone())])).collect();
    let selector = p.input(&[], dtype);
    p.op(name, &[&selector], &format!("({})", regions.join(", ")), &x.shape, x.dtype)
}
