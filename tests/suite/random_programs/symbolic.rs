//! Random programs whose extents vary, compiled once, against their static twins on the interpreter.
//!
//! Every extent but those of the parameter is written as unknown, and is read with `get_dimension_size` where an op needs it.
//! The elements are small whole numbers, so sums are exact in any order.

use tracelo::{Array, CompileOptions, Engine, Executable, Module};

use super::bits;
use super::program::{Program, UNKNOWN, Value, array, list};
use crate::support::{Choices, for_all};

const BOUNDS: [usize; 2] = [21, 6];
const MOST_ELEMENTS: usize = 12_000;

type Step = fn(&mut Program, &Value, usize) -> Value;

const STEPS: &[Step] = &[
    elementwise,
    transpose,
    broadcast,
    merge,
    slice,
    reverse,
    pad,
    concatenate,
    reduce,
    reduce,
    window,
    dot,
    dot,
    convolution,
    dynamic_slice,
    update,
    gather,
    scatter,
    sort,
    repeat,
    branch,
    first_elements,
];

/// An unknown extent of about this size at the bounds.
fn about(extent: usize) -> usize {
    UNKNOWN + extent % UNKNOWN
}

fn changed(x: &Value, axis: usize, change: impl Fn(usize) -> usize) -> Vec<usize> {
    let mut shape = x.shape.clone();
    shape[axis] = about(change(shape[axis] % UNKNOWN));
    shape
}

impl Program {
    fn number(&mut self, number: i64) -> Value {
        self.constant(&number.to_string(), &[], "i32")
    }

    fn extents(&mut self, x: &Value) -> Vec<Value> {
        let extent =
            |axis| self.op("get_dimension_size", &[x], &format!("{{dimension = {axis} : i64}}"), &[], "i32");
        (0..x.shape.len()).map(extent).collect()
    }

    fn vector(&mut self, scalars: &[Value]) -> Value {
        let parts: Vec<_> = scalars.iter().map(|it| self.op("reshape", &[it], "", &[1], "i32")).collect();
        self.op(
            "concatenate",
            &parts.iter().collect::<Vec<_>>(),
            "{dimension = 0 : i64}",
            &[parts.len()],
            "i32",
        )
    }

    /// A vector that has `special` at `axis`, and `usual` elsewhere.
    fn along(&mut self, rank: usize, axis: usize, special: &Value, usual: i64) -> Value {
        let all: Vec<_> =
            (0..rank).map(|it| if it == axis { special.clone() } else { self.number(usual) }).collect();
        self.vector(&all)
    }

    /// A number that depends on the data, and is now and then out of range.
    fn computed(&mut self, x: &Value) -> Value {
        let (zero, sum) = (self.constant("0.0", &[], x.dtype), self.joiner("add", x.dtype));
        let axes = array(&(0..x.shape.len()).collect::<Vec<_>>());
        let total = self.op("reduce", &[x, &zero], &format!("{sum} {{dimensions = {axes}}}"), &[], x.dtype);
        let (whole, limit) = (self.op("convert", &[&total], "", &[], "i32"), self.number(11));
        self.like("remainder", &[&whole, &limit], "")
    }

    fn joiner(&mut self, name: &str, dtype: &'static str) -> String {
        let [a, b] = [(); 2].map(|()| self.fresh(&[], dtype));
        format!("({})", self.region(&[&a, &b], |p| vec![p.like(name, &[&a, &b], "")]))
    }

    fn positions(&mut self, x: &Value, axis: usize, dtype: &'static str) -> Value {
        let extents = self.extents(x);
        let shape = self.vector(&extents);
        self.op("dynamic_iota", &[&shape], &format!("{{iota_dimension = {axis} : i64}}"), &x.shape, dtype)
    }

    /// Keeps the elements small.
    fn small(&mut self, x: &Value) -> Value {
        let [low, high] = ["-9.0", "9.0"].map(|it| self.constant(it, &[], x.dtype));
        self.op("clamp", &[&low, x, &high], "", &x.shape, x.dtype)
    }

    /// Indices of `x` along `axis`, as many as another of its axes has elements. Some are out of range.
    fn places(&mut self, x: &Value) -> Value {
        let other = self.below(x.shape.len());
        let count = self.extents(x).swap_remove(other);
        let (shape, length) = (self.vector(&[count]), [x.shape[other]]);
        let positions = self.op("dynamic_iota", &[&shape], "{iota_dimension = 0 : i64}", &length, "i32");
        self.like("multiply", &[&positions, &positions], "")
    }
}

fn elementwise(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (positions, name) =
        (p.positions(x, axis, x.dtype), p.pick(&["add", "subtract", "minimum", "multiply"]));
    let result = p.like(name, &[x, &positions], "");
    p.small(&result)
}

fn transpose(p: &mut Program, x: &Value, _: usize) -> Value {
    let order = p.permutation(x.shape.len());
    let shape: Vec<_> = order.iter().map(|&axis| x.shape[axis]).collect();
    p.op("transpose", &[x], &format!("{{permutation = {}}}", array(&order)), &shape, x.dtype)
}

fn broadcast(p: &mut Program, x: &Value, like: usize) -> Value {
    let (mut extents, mut shape, place) = (p.extents(x), x.shape.clone(), p.below(x.shape.len() + 1));
    let fixed = p.pick(&[None, None, Some(2), Some(16)]);
    extents.insert(place, fixed.map_or(extents[like].clone(), |it| p.number(it as i64)));
    shape.insert(place, fixed.map_or(shape[like], about));
    let (extents, kept) =
        (p.vector(&extents), (0..shape.len()).filter(|&it| it != place).collect::<Vec<_>>());
    p.op(
        "dynamic_broadcast_in_dim",
        &[x, &extents],
        &format!("{{broadcast_dimensions = {}}}", array(&kept)),
        &shape,
        x.dtype,
    )
}

/// Merges two axes, or cuts their elements up the other way round.
fn merge(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (mut extents, mut shape) = (p.extents(x), x.shape.clone());
    if axis > 0 && p.below(2) == 0 {
        extents.swap(axis - 1, axis);
        shape.swap(axis - 1, axis);
    } else if axis > 0 {
        let inner = extents.remove(axis);
        extents[axis - 1] = p.like("multiply", &[&extents[axis - 1], &inner], "");
        shape[axis - 1] = about(shape.remove(axis) % UNKNOWN * (shape[axis - 1] % UNKNOWN));
    }
    let extents = p.vector(&extents);
    p.op("dynamic_reshape", &[x, &extents], "", &shape, x.dtype)
}

fn slice(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (extents, [start, stride]) =
        (p.extents(x), [p.below(3), 1 + p.below(3)].map(|it| p.number(it as i64)));
    let start = p.like("minimum", &[&start, &extents[axis]], "");
    let (starts, limits) = (p.along(x.shape.len(), axis, &start, 0), p.vector(&extents));
    let strides = p.along(x.shape.len(), axis, &stride, 1);
    p.op("real_dynamic_slice", &[x, &starts, &limits, &strides], "", &x.shape, x.dtype)
}

fn reverse(p: &mut Program, x: &Value, axis: usize) -> Value {
    p.like("reverse", &[x], &format!("{{dimensions = array<i64: {axis}>}}"))
}

fn pad(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (fill, extents) = (p.constant("4.0", &[], x.dtype), p.extents(x));
    let mut amounts = [p.pick(&[-1, 0, 2]), p.pick(&[0, 1, 5]), p.pick(&[0, 0, 1])].map(|it| p.number(it));
    if p.below(3) == 0 {
        amounts[p.below(2)] = extents[axis].clone();
    }
    let [low, high, holes] = amounts.map(|it| p.along(x.shape.len(), axis, &it, 0));
    p.op("dynamic_pad", &[x, &fill, &low, &high, &holes], "", &changed(x, axis, |it| 2 * it + 5), x.dtype)
}

fn concatenate(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (part, rest) = (slice(p, x, axis), format!("{{dimension = {axis} : i64}}"));
    let other = p.like("negate", &[&part], "");
    p.op("concatenate", &[x, &other], &rest, &changed(x, axis, |it| 2 * it), x.dtype)
}

fn reduce(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (name, init) = p.pick(&[("add", "0.0"), ("add", "3.0"), ("maximum", "-5.0"), ("minimum", "9.0")]);
    let (init, region, mut shape) =
        (p.constant(init, &[], x.dtype), p.joiner(name, x.dtype), x.shape.clone());
    shape.remove(axis);
    let total = p.op(
        "reduce",
        &[x, &init],
        &format!("{region} {{dimensions = array<i64: {axis}>}}"),
        &shape,
        x.dtype,
    );
    if !shape.is_empty() && p.below(2) == 0 {
        return p.small(&total);
    }
    let (extents, kept) = (p.extents(x), (0..x.shape.len()).filter(|&it| it != axis).collect::<Vec<_>>());
    let (extents, rest) = (p.vector(&extents), format!("{{broadcast_dimensions = {}}}", array(&kept)));
    let repeated = p.op("dynamic_broadcast_in_dim", &[&total, &extents], &rest, &x.shape, x.dtype);
    let centred = p.like("subtract", &[x, &repeated], "");
    p.small(&centred)
}

fn window(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (name, init) = p.pick(&[("add", "0.0"), ("maximum", "-5.0")]);
    let (init, region, rank) = (p.constant(init, &[], x.dtype), p.joiner(name, x.dtype), x.shape.len());
    let [sizes, strides, holes] = [4, 2, 2].map(|most| {
        array(&(0..rank).map(|it| if it == axis { 1 + p.below(most) } else { 1 }).collect::<Vec<_>>())
    });
    let edges = (0..rank)
        .map(|it| if it == axis { format!("[{}, {}]", p.below(3), p.below(3)) } else { "[0, 0]".into() });
    let rest = format!(
        "{region} {{window_dimensions = {sizes}, window_strides = {strides}, base_dilations = {holes}, \
         padding = dense<[{}]> : tensor<{rank}x2xi64>}}",
        edges.collect::<Vec<_>>().join(", ")
    );
    let result = p.op("reduce_window", &[x, &init], &rest, &changed(x, axis, |it| 2 * it + 4), x.dtype);
    p.small(&result)
}

/// Multiplies the array by itself, over one axis. One of the others is free, and the rest are a batch.
fn dot(p: &mut Program, x: &Value, axis: usize) -> Value {
    let mut batch: Vec<_> = (0..x.shape.len()).filter(|&it| it != axis).collect();
    if batch.is_empty() {
        return x.clone();
    }
    let (free, other) = (batch.remove(p.below(batch.len())), elementwise(p, x, axis));
    let shape: Vec<_> = batch.iter().chain([&free; 2]).map(|&it| x.shape[it]).collect();
    let rest = format!(
        "{{dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = {batch:?}, rhs_batching_dimensions = {batch:?}, \
         lhs_contracting_dimensions = [{axis}], rhs_contracting_dimensions = [{axis}]>}}"
    );
    let product = p.op("dot_general", &[x, &other], &rest, &shape, x.dtype);
    p.small(&product)
}

/// Takes a matrix as a batch of lines, each with 16 equal features.
fn convolution(p: &mut Program, x: &Value, _: usize) -> Value {
    let &[batch, length] = &x.shape[..] else { return x.clone() };
    let (mut extents, taps) = (p.extents(x), 1 + p.below(3));
    extents.push(p.number(16));
    let (extents, rest) = (p.vector(&extents), "{broadcast_dimensions = array<i64: 0, 1>}");
    let lines = p.op("dynamic_broadcast_in_dim", &[x, &extents], rest, &[batch, length, 16], x.dtype);
    let (lines, groups) = (elementwise(p, &lines, 2), p.pick(&[1, 1, 16]));
    let elements =
        super::program::nested(&[taps, 16 / groups, 16], &mut || format!("{}.0", p.choices.data.below(3)));
    let kernel = p.constant(&elements, &[taps, 16 / groups, 16], x.dtype);
    let rest = format!(
        "{{dimension_numbers = #stablehlo.conv<[b, 0, f]x[0, i, o]->[b, 0, f]>, window_strides = array<i64: {}>, \
         padding = dense<[[{}, {}]]> : tensor<1x2xi64>, lhs_dilation = array<i64: {}>, feature_group_count = {groups} : i64, \
         batch_group_count = 1 : i64}}",
        1 + p.below(2),
        p.below(3),
        p.below(3),
        p.pick(&[1, 1, 2])
    );
    let result = p.op("convolution", &[&lines, &kernel], &rest, &[batch, length, about(16)], x.dtype);
    p.small(&result)
}

/// Returns the starts of a block at a place that depends on data, and its extents.
fn block(p: &mut Program, x: &Value, axis: usize) -> [Value; 2] {
    let (start, mut extents, divisor) = (p.computed(x), p.extents(x), p.number(2));
    extents[axis] =
        if p.below(2) == 0 { p.number(1) } else { p.like("divide", &[&extents[axis], &divisor], "") };
    [p.along(x.shape.len(), axis, &start, 0), p.vector(&extents)]
}

fn dynamic_slice(p: &mut Program, x: &Value, axis: usize) -> Value {
    let ([starts, extents], strides) = (block(p, x, axis), p.constant("1", &[x.shape.len()], "i32"));
    let limits = p.like("add", &[&starts, &extents], "");
    p.op("real_dynamic_slice", &[x, &starts, &limits, &strides], "", &x.shape, x.dtype)
}

fn update(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (part, start, zero) = (dynamic_slice(p, x, axis), p.computed(x), p.number(0));
    let part = p.like("negate", &[&part], "");
    let starts = (0..x.shape.len()).map(|it| if it == axis { &start } else { &zero });
    p.like("dynamic_update_slice", &[x, &part].into_iter().chain(starts).collect::<Vec<_>>(), "")
}

fn others(x: &Value, axis: usize) -> String {
    list(&(0..x.shape.len()).filter(|&it| it != axis).collect::<Vec<_>>(), ToString::to_string)
}

fn gathered(p: &mut Program, x: &Value, axis: usize, places: &Value) -> Value {
    let mut extents = p.extents(x);
    extents[axis] = p.number(1);
    let rest = format!(
        "{{dimension_numbers = #stablehlo.gather<offset_dims = [{}], collapsed_slice_dims = [{axis}], start_index_map = [{axis}], \
         index_vector_dim = 1>}}",
        others(x, axis)
    );
    let extents = p.vector(&extents);
    p.op("dynamic_gather", &[x, places, &extents], &rest, &changed(x, axis, |_| places.shape[0]), x.dtype)
}

fn gather(p: &mut Program, x: &Value, axis: usize) -> Value {
    let places = p.places(x);
    gathered(p, x, axis, &places)
}

fn scatter(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (places, sum, other) = (p.places(x), p.joiner("add", x.dtype), p.below(x.shape.len()));
    let source = if other != axis && p.below(2) == 0 { slice(p, x, other) } else { x.clone() };
    let updates = gathered(p, &source, axis, &places);
    let rest = format!(
        "{sum} {{scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [{}], inserted_window_dims = [{axis}], \
         scatter_dims_to_operand_dims = [{axis}], index_vector_dim = 1>}}",
        others(x, axis)
    );
    let result = p.like("scatter", &[x, &places, &updates], &rest);
    p.small(&result)
}

fn sort(p: &mut Program, x: &Value, axis: usize) -> Value {
    let [a, b] = [(); 2].map(|()| p.fresh(&[], x.dtype));
    let order = p.region(&[&a, &b], |p| vec![p.compare("GT", &a, &b)]);
    p.like("sort", &[x], &format!("({order}) {{dimension = {axis} : i64, is_stable = true}}"))
}

/// An op that keeps the shape.
fn alike(p: &mut Program, x: &Value, axis: usize) -> Value {
    p.pick(&[elementwise as Step, reverse, update, scatter])(p, x, axis)
}

fn repeat(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (extent, most) = (p.extents(x).swap_remove(axis), p.number(3));
    let count = p.like("minimum", &[&extent, &most], "");
    p.repeat(&count, std::slice::from_ref(x), |p, _, carry| {
        let next = alike(p, &carry[0], axis);
        vec![p.like("subtract", &[x, &next], "")]
    })
    .remove(0)
}

fn branch(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (choice, first) = (p.computed(x), p.region(&[], |_| vec![x.clone()]));
    let second = p.region(&[], |p| vec![alike(p, x, axis)]);
    p.op("case", &[&choice], &format!("({first}, {second})"), &x.shape, x.dtype)
}

fn first_elements(p: &mut Program, x: &Value, axis: usize) -> Value {
    let (extent, limit) = (p.extents(x).swap_remove(axis), p.number(4));
    let count = p.like("minimum", &[&extent, &limit], "");
    p.like("set_dimension_size", &[x, &count], &format!("{{dimension = {axis} : i64}}"))
}

/// Returns a program, and for each axis of its parameter an extent or else the position of a bound.
fn program(choices: &Choices) -> (String, Vec<Result<usize, usize>>) {
    let mut axes = Vec::new();
    let (_, text) = Program::of(choices, |p| {
        axes = (0..1 + p.below(3)).map(|_| p.pick(&[Err(0), Err(0), Err(1), Ok(3), Ok(16)])).collect();
        let shape: Vec<_> =
            axes.iter().map(|axis| axis.unwrap_or_else(|bound| about(BOUNDS[bound]))).collect();
        let dtype = p.pick(&["f32", "f32", "f64"]);
        let mut all = vec![p.parameter("0.0", &shape, dtype)];
        for _ in 0..1 + p.below(6) {
            let mut x = all[all.len() - 1].clone();
            let axis = p.below(x.shape.len());
            x = p.op("convert", &[&x], "", &x.shape.iter().map(|&it| about(it)).collect::<Vec<_>>(), dtype);
            let result = p.pick(STEPS)(p, &x, axis);
            if result.shape.iter().map(|it| it % UNKNOWN).product::<usize>() <= MOST_ELEMENTS
                && result.shape.len() < 5
            {
                all.push(result);
            }
        }
        let last = all.pop();
        all.retain(|_| p.below(4) == 0);
        all.into_iter().chain(last).collect()
    });
    (text, axes)
}

#[test]
fn one_plan_agrees_with_the_static_twin_of_each_shape() {
    for_all(120, |choices| {
        let (isa, divisor) = (choices.pick(&["", "", "avx2", "baseline"]), choices.pick(&[1, 64, 512, 4096]));
        let (text, axes) = program(choices);
        let module = Module::parse("random", &text).unwrap_or_else(|error| panic!("{error}\n{text}"));
        let (mut options, mut oracle) = (CompileOptions::for_tests(isa, divisor), CompileOptions::default());
        let bounds = axes
            .iter()
            .enumerate()
            .filter_map(|(axis, it)| Some((format!("arg0_dim{axis}"), BOUNDS[it.err()?])));
        (options.bounds, oracle.engine) = (bounds.collect(), Engine::Interpreter);
        options.donated = choices.pick(&[vec![], vec![0]]);
        let compiled = Executable::compile(&module, &options);
        for _ in 0..5 {
            let mut size = |most: usize| choices.pick(&[0, 1, 2, 3, 5, (most - 2) | 1, most, most]);
            let shape: Vec<usize> =
                axes.iter().map(|axis| axis.unwrap_or_else(|bound| size(BOUNDS[bound]))).collect();
            let elements: Vec<f32> =
                (0..shape.iter().product()).map(|_| choices.data.below(9) as f32 - 4.0).collect();
            let input = || {
                vec![
                    Array::new(&shape[..], elements.clone()).astype(module.input_types("main").unwrap()[0].1),
                ]
            };
            let describe = |results: Vec<Array>| {
                results.iter().map(|it| (it.shape().to_vec(), bits(&(it + 0.0)))).collect::<Vec<_>>()
            };
            let twin = module
                .with_shapes("main", &[&shape])
                .and_then(|twin| Executable::compile(&twin, &oracle)?.call(input()));
            let ours = compiled.as_ref().map_err(Clone::clone).and_then(|it| it.call(input()));
            let case = format!("{isa:?} / {divisor} at {shape:?}\n{text}");
            match (ours, twin) {
                (Ok(ours), Ok(twin)) => assert!(describe(ours) == describe(twin), "they differ under {case}"),
                (Err(error), Ok(_)) => panic!("{error}\n{case}"),
                (Ok(_), Err(error)) => panic!("only the twin fails: {error}\n{case}"),
                (Err(error), Err(_)) => {
                    assert_ne!(error.kind(), tracelo::ErrorKind::Internal, "{error}\n{case}")
                }
            }
        }
    });
}
