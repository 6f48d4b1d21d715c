//! Every op on every element of the types of at most 8 bits, and the other ops that are exact. Generated code must give
//! the interpreter's bits, which `tests/oracle/narrow_types.py` holds to those of ml_dtypes and XLA.

use tracelo::prelude::*;
use tracelo::{CompileOptions, Engine, Executable, Module};

use super::Seeded;
use crate::random_programs::run;

const INTEGERS: [(&str, u32); 4] = [("i2", 2), ("ui2", 2), ("i4", 4), ("ui4", 4)];
const FLOATS: [(&str, u32); 11] = [
    ("f4E2M1FN", 4),
    ("f6E2M3FN", 6),
    ("f6E3M2FN", 6),
    ("f8E3M4", 8),
    ("f8E4M3", 8),
    ("f8E4M3FN", 8),
    ("f8E4M3FNUZ", 8),
    ("f8E4M3B11FNUZ", 8),
    ("f8E5M2", 8),
    ("f8E5M2FNUZ", 8),
    ("f8E8M0FNU", 8),
];

/// A function that returns the result of each of its ops.
#[derive(Default)]
struct Function {
    lines: Vec<String>,
    results: Vec<(String, String)>,
}

impl Function {
    /// Adds an op whose text lacks only its result type.
    fn add(&mut self, op: impl Into<String>, ty: impl Into<String>) -> String {
        let (name, ty) = (format!("%r{}", self.results.len()), ty.into());
        self.lines.push(format!("{name} = {} -> {ty}", op.into()));
        self.results.push((name.clone(), ty));
        name
    }

    /// Runs generated code for each instruction set, and emulated. Nothing in it may be interpreted.
    #[track_caller]
    fn check(&self, params: &str, inputs: &[Array]) {
        let (names, types): (Vec<_>, Vec<_>) = self.results.iter().cloned().unzip();
        let (lines, names, types) = (self.lines.join("\n"), names.join(", "), types.join(", "));
        let text = format!("func.func @main({params}) -> ({types}) {{\n{lines}\nreturn {names} : {types} }}");
        let expected = run(&text, Engine::Interpreter, inputs.to_vec()).unwrap();
        let module = Module::parse("narrow", &text).unwrap();
        let is_short = inputs.iter().all(|input| input.size() <= 4096);
        let emulated = is_short.then(|| CompileOptions::default().emulated());
        for options in ["", "avx2"].map(|isa| CompileOptions::for_tests(isa, 1)).into_iter().chain(emulated) {
            let compiled = Executable::compile(&module, &options).unwrap();
            assert_eq!(compiled.interpreted_steps(), 0, "{text}");
            for ((got, want), line) in
                compiled.call(inputs.to_vec()).unwrap().iter().zip(&expected).zip(&self.lines)
            {
                let [got, want] = [got, want].map(elements);
                let wrong = got.iter().zip(&want).position(|(got, want)| got != want);
                assert!(wrong.is_none(), "{line}: element {:x?}", wrong.map(|at| (at, got[at], want[at])));
            }
        }
    }
}

/// The elements' bits, as the interpreter reads them, with all NaNs the same.
fn elements(array: &Array) -> Vec<u64> {
    let dtype = if array.dtype().is_float() { DType::F64 } else { DType::U64 };
    let widen = jit(move |x: Array| x.astype(dtype)).with_options(super::options(Engine::Interpreter, None));
    let wide = widen.call(array.clone()).unwrap();
    let bits = |x: f64| if x.is_nan() { u64::MAX } else { x.to_bits() };
    if dtype == DType::U64 {
        wide.to_vec().unwrap()
    } else {
        wide.to_vec().unwrap().into_iter().map(bits).collect()
    }
}

/// Returns the type of an array of these bit patterns, and the array.
fn patterns(dtype: &str, codes: impl Iterator<Item = u32>) -> (String, Array) {
    let bytes: Vec<String> = codes.map(|code| format!("{code:02X}")).collect();
    let (ty, hex) = (format!("tensor<{}x{dtype}>", bytes.len()), bytes.concat());
    let text = format!(
        "func.func @main() -> {ty} {{ %x = stablehlo.constant dense<\"0x{hex}\"> : {ty} return %x : {ty} }}"
    );
    (ty, run(&text, Engine::Interpreter, Vec::new()).unwrap().remove(0))
}

fn check_pairs((dtype, bits): (&str, u32), ops: &str, orders: &[&str]) {
    let pairs = 0..1 << (2 * bits);
    let (ty, x) = patterns(dtype, pairs.clone().map(|pair| pair >> bits));
    let (y, mut function) = (patterns(dtype, pairs.map(|pair| pair % (1 << bits))).1, Function::default());
    for op in ops.split_whitespace() {
        let dialect = if op.contains('.') { "" } else { "stablehlo." };
        function.add(format!("\"{dialect}{op}\"(%x, %y) : ({ty}, {ty})"), &ty);
    }
    for (order, direction) in orders.iter().flat_map(|order| ["LT", "NE"].map(|direction| (order, direction)))
    {
        function.add(
            format!("stablehlo.compare {direction}, %x, %y, {order} : ({ty}, {ty})"),
            ty.replace(dtype, "i1"),
        );
    }
    function.check(&format!("%x: {ty}, %y: {ty}"), &[x, y]);
}

/// Checks ops of one operand, conversions to other types, and the ops that combine many elements.
fn check_each((dtype, bits): (&str, u32), ops: &str, mut more: impl FnMut(&mut Function, &str)) {
    let ((ty, x), mut function) =
        (patterns(dtype, (0..256).map(|at| at * 37 % (1 << bits))), Function::default());
    for op in ops.split_whitespace() {
        function.add(format!("\"stablehlo.{op}\"(%x) : ({ty})"), &ty);
    }
    for to in ["i1", "i4", "ui2", "i32", "f8E5M2", "bf16", "f32", "f64"] {
        function.add(format!("stablehlo.convert %x : ({ty})"), ty.replace(dtype, to));
    }
    let (matrix, scalar) = (format!("tensor<16x16x{dtype}>"), format!("tensor<{dtype}>"));
    let square = function.add(format!("stablehlo.reshape %x : ({ty})"), &matrix);
    let first = function.add(format!("stablehlo.slice %x [0:1] : ({ty})"), format!("tensor<1x{dtype}>"));
    let init = function.add(format!("stablehlo.reshape {first} : (tensor<1x{dtype}>)"), &scalar);
    let region = |op: &str, result: &str| {
        format!(
            "({{ ^bb0(%a: {scalar}, %b: {scalar}): %c = stablehlo.{op} : ({scalar}, {scalar}) -> {result} stablehlo.return %c : {result} }})"
        )
    };
    for (axis, op) in ["maximum", "minimum"].into_iter().enumerate() {
        let (operands, combiner) = (format!("({square}, {init})"), region(&format!("{op} %a, %b"), &scalar));
        let reduce = format!("\"stablehlo.reduce\"{operands} {combiner} {{dimensions = array<i64: {axis}>}}");
        function.add(format!("{reduce} : ({matrix}, {scalar})"), format!("tensor<16x{dtype}>"));
        let running =
            "window_dimensions = array<i64: 1, 16>, padding = dense<[[0, 0], [15, 0]]> : tensor<2x2xi64>";
        function.add(
            format!("\"stablehlo.reduce_window\"{operands} {combiner} {{{running}}} : ({matrix}, {scalar})"),
            &matrix,
        );
    }
    let order = if dtype.starts_with('f') { ", TOTALORDER" } else { "" };
    function.add(
        format!(
            "\"stablehlo.sort\"(%x) {} : ({ty})",
            region(&format!("compare LT, %a, %b{order}"), "tensor<i1>")
        ),
        &ty,
    );
    more(&mut function, &ty);
    function.check(&format!("%x: {ty}"), &[x]);
}

#[test]
fn narrow_integers_have_every_op() {
    let ops = "add subtract multiply divide remainder power maximum minimum and or xor shift_left shift_right_logical \
        shift_right_arithmetic";
    for integer @ (dtype, bits) in INTEGERS {
        let is_signed = dtype.starts_with('i');
        check_pairs(integer, ops, &[if is_signed { "SIGNED" } else { "UNSIGNED" }]);
        let ops =
            format!("negate not popcnt count_leading_zeros {}", if is_signed { "abs sign" } else { "" });
        check_each(integer, &ops, |function, ty| {
            let product =
                format!("stablehlo.dot_general %x, %x, contracting_dims = [0] x [0] : ({ty}, {ty})");
            function.add(product, format!("tensor<{dtype}>"));
            let (parts, words) =
                (format!("tensor<{}x{}x{dtype}>", 8 * bits, 32 / bits), format!("tensor<{}xf32>", 8 * bits));
            let grouped = function.add(format!("stablehlo.reshape %x : ({ty})"), &parts);
            let joined = function.add(format!("stablehlo.bitcast_convert {grouped} : ({parts})"), &words);
            function.add(
                format!("stablehlo.bitcast_convert {joined} : ({words})"),
                format!("tensor<{}x8xi4>", 8 * bits),
            );
            function.add(format!("stablehlo.bitcast_convert %x : ({ty})"), format!("tensor<256x{bits}xi1>"));
        });
    }
}

#[test]
fn narrow_floats_have_every_op() {
    for float @ (dtype, bits) in FLOATS {
        // Without a NaN, the sign of the zero that stands in for it is arbitrary.
        let undefined = if bits == 8 { ["divide remainder", "sqrt"] } else { ["", ""] };
        let ops = format!("add subtract multiply maximum minimum chlo.next_after {}", undefined[0]);
        check_pairs(float, &ops, &["FLOAT", "TOTALORDER"]);
        let ops = format!("abs negate sign floor round_nearest_even exponential {}", undefined[1]);
        check_each(float, &ops, |function, ty| {
            function.add(format!("stablehlo.is_finite %x : ({ty})"), ty.replace(dtype, "i1"));
            for (exponent, mantissa) in [(2, 1), (3, 0), (8, 2)] {
                let format =
                    format!("{{exponent_bits = {exponent} : i32, mantissa_bits = {mantissa} : i32}}");
                function.add(format!("\"stablehlo.reduce_precision\"(%x) {format} : ({ty})"), ty);
            }
        });
    }
}

/// Every tie between two narrow floats is a `bf16`, so these are all the ties and their neighbours on both sides.
#[test]
fn wide_numbers_round_to_narrow_ones_once() {
    let ties = || (0..1 << 14).map(|high| f32::from_bits(high << 18));
    let singles: Vec<f32> = ties().flat_map(|x| [x.next_down(), x, x.next_up()]).collect();
    let near = ties().map(f64::from).flat_map(|x| [x.next_down(), x, x.next_up()]);
    let doubles: Vec<f64> = near.chain([1e300, -1e300, 1e-300]).collect();
    let integers: Vec<i32> =
        (-600..600).chain((9..31).flat_map(|shift| [(3 << shift) / 2 - 1, (3 << shift) / 2])).collect();
    for x in [Array::from(singles), Array::from(doubles), Array::from(integers)] {
        let (ty, mut function) = (format!("tensor<{}x{}>", x.size(), x.dtype()), Function::default());
        for (to, _) in FLOATS.into_iter().chain(INTEGERS) {
            function.add(format!("stablehlo.convert %x : ({ty})"), format!("tensor<{}x{to}>", x.size()));
        }
        function.check(&format!("%x: {ty}"), &[x]);
    }
}

/// Returns words of every length, so that as floats they have every magnitude. The first ones are special in some type.
fn words(seeded: &mut Seeded, is_second: bool, bits: u32) -> Vec<u64> {
    let (top, infinity) =
        (1u64 << (bits - 1), [0x7C, 0x7C00, 0x7F80_0000, 0x7FF << 52][bits.ilog2() as usize - 3]);
    let special =
        [0, 1, 2, 3, top, top + 1, top - 1, top | (top - 1), infinity, infinity - 1, infinity | top];
    let pair = |at: usize| special[if is_second { at / special.len() } else { at % special.len() }];
    let random =
        |at| seeded.bits() >> (64 - bits + if at % 2 == 0 { 0 } else { seeded.bits() as u32 % bits });
    (0..special.len().pow(2)).map(pair).chain((0..3000).map(random)).collect()
}

#[test]
fn quotients_remainders_and_next_numbers_are_exact() {
    let mut seeded = Seeded(3);
    for (bits, floats) in [(8, ""), (16, "f16 bf16"), (32, "f32"), (64, "f64")] {
        let inputs = [false, true].map(|is_second| Array::from(words(&mut seeded, is_second, bits)));
        let (of, mut function) =
            (|dtype: &str| format!("tensor<{}x{dtype}>", inputs[0].size()), Function::default());
        let (long, word) = (of("ui64"), of(&format!("ui{bits}")));
        let words = ["%x", "%y"].map(|x| function.add(format!("stablehlo.convert {x} : ({long})"), &word));
        for dtype in [&*format!("i{bits}"), &format!("ui{bits}")].into_iter().chain(floats.split_whitespace())
        {
            let ty = of(dtype);
            let [x, y] =
                words.clone().map(|x| function.add(format!("stablehlo.bitcast_convert {x} : ({word})"), &ty));
            for op in [
                "stablehlo.remainder",
                if dtype.contains('f') { "chlo.next_after" } else { "stablehlo.divide" },
            ] {
                function.add(format!("\"{op}\"({x}, {y}) : ({ty}, {ty})"), &ty);
            }
            // Scalar code and a divisor that all lanes share take other paths.
            for at in [7, 200, 201] {
                let one = format!("tensor<1x{dtype}>");
                let [p, q] = [&x, &y]
                    .map(|x| function.add(format!("stablehlo.slice {x} [{at}:{}] : ({ty})", at + 1), &one));
                function.add(format!("stablehlo.remainder {p}, {q} : ({one}, {one})"), &one);
                let shared =
                    function.add(format!("stablehlo.broadcast_in_dim {p}, dims = [0] : ({one})"), &ty);
                function.add(format!("stablehlo.remainder {y}, {shared} : ({ty}, {ty})"), &ty);
            }
        }
        function.check(&format!("%x: {long}, %y: {long}"), &inputs);
    }
}

#[test]
fn random_bits_are_the_interpreters() {
    let outputs = ["ui32", "0xui32", "7xui8", "3x5xui16", "3x4x5xf32", "5x3xui64", "9xi4", "5001xui32"];
    for (algorithm, words) in [("THREE_FRY", 2), ("PHILOX", 2), ("DEFAULT", 3)] {
        // The counter carries into its high half.
        let state = Array::from([0x1234_5678_9ABC_DEF0, u64::MAX - 20, u64::MAX >> 32][..words].to_vec());
        let (ty, mut function) = (format!("tensor<{words}xui64>"), Function::default());
        let mut next = "%state".to_string();
        for (number, output) in outputs.iter().enumerate() {
            let (bits, state) =
                (format!("%bits{number}"), std::mem::replace(&mut next, format!("%next{number}")));
            let op = format!("stablehlo.rng_bit_generator {state}, algorithm = {algorithm} : ({ty})");
            function
                .lines
                .extend([format!("{next}, {bits} = {op} -> ({ty}, tensor<{output}>)"), format!("// {next}")]);
            function.results.extend([(bits, format!("tensor<{output}>")), (next.clone(), ty.clone())]);
        }
        function.check(&format!("%state: {ty}"), &[state]);
    }
}

#[test]
fn unseeded_draws_have_their_distribution() {
    let draws = |dtype: &str, distribution: &str, [a, b]: [&str; 2]| {
        let (one, all) = (format!("tensor<{dtype}>"), format!("tensor<200x200x{dtype}>"));
        let text = format!(
            "func.func @main() -> {all} {{
               %a = stablehlo.constant dense<{a}> : {one}
               %b = stablehlo.constant dense<{b}> : {one}
               %shape = stablehlo.constant dense<200> : tensor<2xi64>
               %x = stablehlo.rng %a, %b, %shape, distribution = {distribution} : ({one}, {one}, tensor<2xi64>) -> {all}
               return %x : {all}
             }}"
        );
        let x = run(&text, Engine::Jit, Vec::new())?[0].astype(DType::F64).to_vec::<f64>()?;
        let mean = |of: &dyn Fn(f64) -> f64| x.iter().map(|&x| of(x)).sum::<f64>() / x.len() as f64;
        let moments = [mean(&|x| x), mean(&|x| x * x)];
        Ok::<_, tracelo::Error>((x, moments))
    };
    // The bounds are over ten standard errors wide.
    let is_near =
        |found: [f64; 2], exact: [f64; 2]| found.iter().zip(exact).all(|(x, y)| (x - y).abs() < 0.2);
    let (x, moments) = draws("i8", "UNIFORM", ["-2", "3"]).unwrap();
    assert!(x.iter().all(|x| (-2.0..3.0).contains(x)) && is_near(moments, [0.0, 2.0]), "{moments:?}");
    let (x, moments) = draws("bf16", "UNIFORM", ["-1.0", "2.0"]).unwrap();
    assert!(x.iter().all(|x| (-1.0..2.0).contains(x)) && is_near(moments, [0.5, 1.0]), "{moments:?}");
    let (x, moments) = draws("f32", "NORMAL", ["1.0", "0.5"]).unwrap();
    assert!(is_near(moments, [1.0, 1.25]), "{moments:?}");
    assert_ne!(x, draws("f32", "NORMAL", ["1.0", "0.5"]).unwrap().0);
    assert!(draws("i32", "UNIFORM", ["3", "3"]).is_err());
}

#[test]
fn the_start_of_a_sort_has_the_ties_of_the_whole() {
    let x = (Seeded(2).array(&[90, 70]) * 6).floor();
    super::agrees("the start of a sort", vec![x], |x| {
        vec![x[0].argsort(0).get(2..5), x[0].sort(1).get((.., ..4)), (-&x[0]).argsort(1).get((.., 60))]
    });
}

/// The region has a loop, and its result depends on the order of its calls.
#[test]
fn regions_with_loops_are_compiled() {
    let region = "({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
        %0:2 = stablehlo.while(%total = %a, %rest = %b) : tensor<i32>, tensor<i32> cond {
          %more = stablehlo.compare GT, %rest, %step : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %more : tensor<i1>
        } do {
          %scaled = stablehlo.multiply %total, %step : tensor<i32>
          %next = stablehlo.add %scaled, %rest : tensor<i32>
          %less = stablehlo.divide %rest, %step : tensor<i32>
          stablehlo.return %next, %less : tensor<i32>, tensor<i32>
        }
        stablehlo.return %0#0 : tensor<i32>
    })";
    let (ty, mut function) = ("tensor<4x5x6xi32>", Function::default());
    let operands = "(%x, %start)";
    let reduce = format!("\"stablehlo.reduce\"{operands} {region} {{dimensions = array<i64: 0, 2>}}");
    function.add(format!("{reduce} : ({ty}, tensor<i32>)"), "tensor<5xi32>");
    let window = "window_dimensions = array<i64: 1, 2, 3>, window_strides = array<i64: 2, 1, 2>,
        base_dilations = array<i64: 1, 2, 1>, window_dilations = array<i64: 1, 1, 2>,
        padding = dense<[[0, 0], [1, -1], [2, 1]]> : tensor<3x2xi64>";
    let windows =
        format!("\"stablehlo.reduce_window\"{operands} {region} {{{window}}} : ({ty}, tensor<i32>)");
    function.add(windows, "tensor<2x8x3xi32>");
    let dims = "scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [0, 2], inserted_window_dims = [1],
        scatter_dims_to_operand_dims = [1], index_vector_dim = 1>";
    function.add(
        format!("\"stablehlo.scatter\"(%x, %at, %x) {region} {{{dims}}} : ({ty}, tensor<5xi32>, {ty})"),
        ty,
    );
    let x = (Seeded(4).array(&[4, 5, 6]).abs() * 200).astype(DType::I32);
    let params = format!("%x: {ty}, %at: tensor<5xi32>, %start: tensor<i32>, %step: tensor<i32>");
    function.check(&params, &[x, Array::from([3, 0, 3, 7, -1]), Array::from(11), Array::from(3)]);
}

/// Each sum has one term, so the product is the weights themselves, as the matrix routine has read them.
#[test]
fn the_matrix_routine_reads_every_8_bit_float() {
    for dtype in ["f8E4M3FN", "f8E5M2"] {
        let ((ty, codes), mut function) =
            (patterns(dtype, (0..40 * 256).map(|at| at % 256)), Function::default());
        let (weights, picks) = (format!("tensor<40x256x{dtype}>"), "tensor<40x40xf32>");
        let matrix = function.add(format!("stablehlo.reshape %codes : ({ty})"), &weights);
        function.add(
            format!(
                "stablehlo.dot_general %picks, {matrix}, contracting_dims = [1] x [0] : ({picks}, {weights})"
            ),
            "tensor<40x256xf32>",
        );
        function.check(&format!("%codes: {ty}, %picks: {picks}"), &[codes, eye(40, DType::F32)]);
    }
}
