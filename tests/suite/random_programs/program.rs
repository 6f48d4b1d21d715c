//! A program being written as text, with the inputs that it has asked for so far.

use std::fmt::{self, Display, Write};

use crate::support::Choices;

pub const DTYPES: &[&str] = &[
    "i1",
    "i8",
    "i16",
    "i32",
    "i32",
    "i64",
    "ui8",
    "ui16",
    "ui32",
    "ui64",
    "f16",
    "bf16",
    "f32",
    "f32",
    "f32",
    "f64",
    "complex<f32>",
    "complex<f64>",
];
/// Extents around the widths of vectors and tiles.
const EXTENTS: &[usize] = &[0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 5, 5, 7, 7, 8, 9, 15, 16, 17, 31, 33, 67];
const MAX_ELEMENTS: usize = 2500;
/// An extent from this on is written as unknown.
pub const UNKNOWN: usize = 1 << 40;

#[derive(Clone)]
pub struct Value {
    pub name: String,
    pub shape: Vec<usize>,
    pub dtype: &'static str,
    /// Whether every engine must give the same bits. An inexact value is only moved, so that no error grows.
    pub exact: bool,
}

impl Value {
    pub fn ty(&self) -> String {
        tensor(&self.shape, self.dtype)
    }

    pub fn is_inexact_type(&self) -> bool {
        self.dtype.contains('f')
    }

    pub fn is_complex(&self) -> bool {
        self.dtype.starts_with("complex")
    }
}

impl Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

pub fn tensor(shape: &[usize], dtype: &str) -> String {
    let extent = |&extent: &usize| if extent >= UNKNOWN { "?x".into() } else { format!("{extent}x") };
    format!("tensor<{}{dtype}>", shape.iter().map(extent).collect::<String>())
}

/// The text of an array's elements.
pub fn nested(shape: &[usize], element: &mut impl FnMut() -> String) -> String {
    let Some((&count, inner)) = shape.split_first() else { return element() };
    format!("[{}]", (0..count).map(|_| nested(inner, element)).collect::<Vec<_>>().join(","))
}

pub fn array(items: &[impl Display]) -> String {
    format!("array<i64{}{}>", if items.is_empty() { "" } else { ": " }, list(items, ToString::to_string))
}

pub fn list<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    items.iter().map(show).collect::<Vec<_>>().join(", ")
}

pub struct Program {
    pub choices: Choices,
    names: usize,
    pub body: String,
    constants: String,
    functions: String,
    params: Vec<Value>,
    values: Vec<Value>,
}

impl Program {
    /// A module that returns some inputs, and a module that takes them and returns what `write` gives.
    pub fn of(choices: &Choices, write: impl FnOnce(&mut Self) -> Vec<Value>) -> (String, String) {
        let (body, constants, functions, params, values) = Default::default();
        let mut program =
            Self { choices: choices.clone(), names: 0, body, constants, functions, params, values };
        let results: Vec<_> = write(&mut program).into_iter().flat_map(|it| program.parts(it)).collect();
        (
            function(&[], &program.constants, &program.params),
            function(&program.params, &program.body, &results) + &program.functions,
        )
    }

    /// Like [`Self::of`], for a few random ops.
    pub fn random(choices: &Choices) -> (String, String) {
        Self::of(choices, Self::any_ops)
    }

    pub fn any_ops(&mut self) -> Vec<Value> {
        let (shape, dtype) = (self.shape(), self.pick(DTYPES));
        let mut results = vec![self.input(&shape, dtype)];
        for _ in 0..2 + self.below(9) {
            // The ops mostly form a chain, so that there is something to fuse.
            let back = if self.below(4) == 0 { self.below(results.len()) } else { 0 };
            let operand = results[results.len() - 1 - back].clone();
            let result = self.step(&operand);
            self.values.push(result.clone());
            if result.shape.iter().product::<usize>() <= 2 * MAX_ELEMENTS && result.shape.len() < 6 {
                results.push(result);
            }
        }
        // The values are forgotten, because they may be inside a region where nothing later can read them.
        self.values.clear();
        let last = results.pop();
        results.retain(|result| !result.exact || self.below(4) == 0);
        results.extend(last);
        results
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.choices.below(bound)
    }

    pub fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    pub fn permutation(&mut self, count: usize) -> Vec<usize> {
        self.choices.permutation(count)
    }

    /// Picks each of `0..count` with even odds.
    pub fn subset(&mut self, count: usize) -> Vec<usize> {
        (0..count).filter(|_| self.below(2) == 0).collect()
    }

    pub fn extent(&mut self) -> usize {
        self.pick(EXTENTS)
    }

    fn shape(&mut self) -> Vec<usize> {
        let shape: Vec<_> = (0..self.pick(&[0, 1, 1, 2, 2, 2, 3, 3, 4])).map(|_| self.extent()).collect();
        if shape.iter().product::<usize>() <= MAX_ELEMENTS { shape } else { self.shape() }
    }

    pub fn fresh(&mut self, shape: &[usize], dtype: &'static str) -> Value {
        self.names += 1;
        Value { name: format!("%{}", self.names), shape: shape.into(), dtype, exact: true }
    }

    /// An earlier value of this type, a constant, or a new parameter.
    pub fn input(&mut self, shape: &[usize], dtype: &'static str) -> Value {
        let earlier =
            self.values.iter().find(|it| it.exact && it.shape == shape && it.dtype == dtype).cloned();
        match (self.below(8), earlier) {
            (0..3, Some(earlier)) => return earlier,
            (3, _) => {
                let element = self.element(dtype);
                return self.constant(&element, shape, dtype);
            }
            _ => {}
        }
        let elements = nested(shape, &mut || self.element(dtype));
        self.parameter(&elements, shape, dtype)
    }

    /// A new parameter, which is given these elements.
    pub fn parameter(&mut self, elements: &str, shape: &[usize], dtype: &'static str) -> Value {
        let value = self.fresh(shape, dtype);
        writeln!(self.constants, "  {value} = stablehlo.constant dense<{elements}> : {}", value.ty())
            .unwrap();
        self.params.push(value.clone());
        value
    }

    pub fn constant(&mut self, elements: &str, shape: &[usize], dtype: &'static str) -> Value {
        let value = self.fresh(shape, dtype);
        writeln!(self.body, "  {value} = stablehlo.constant dense<{elements}> : {}", value.ty()).unwrap();
        value
    }

    /// Mostly a small number, and now and then an extreme one.
    fn element(&mut self, dtype: &str) -> String {
        let data = &mut self.choices.data;
        let (small, extreme) = (data.below(41) as i128 - 20, data.below(12) == 0);
        let [infinity, negative_infinity, nan] = match dtype {
            "i1" => return (small > 0).to_string(),
            "complex<f32>" | "complex<f64>" => return format!("({small}.0, {}.5)", data.below(5)),
            "f16" => ["0x7C00", "0xFC00", "0x7E00"],
            "bf16" => ["0x7F80", "0xFF80", "0x7FC0"],
            "f32" => ["0x7F800000", "0xFF800000", "0x7FC00000"],
            "f64" => ["0x7FF0000000000000", "0xFFF0000000000000", "0x7FF8000000000000"],
            _ => {
                let count = 1i128 << dtype.trim_start_matches(['u', 'i']).parse::<u32>().unwrap();
                let lowest = if dtype.starts_with('u') { 0 } else { -count / 2 };
                let value =
                    if extreme { [lowest, lowest + count - 1, -1, 0, 64][data.below(5)] } else { small };
                return if lowest == 0 { value.abs() } else { value }.to_string();
            }
        };
        match extreme {
            true => [infinity, negative_infinity, nan, "-0.0", "0.0", "3.0e19", "-5.0e9", "300.5"]
                [data.below(8)]
            .into(),
            false => format!("{:?}", small as f64 / 4.0),
        }
    }

    /// Emits `stablehlo.<name>`; `rest` is its regions and attributes in the generic form.
    pub fn op(
        &mut self,
        name: &str,
        operands: &[&Value],
        rest: &str,
        shape: &[usize],
        dtype: &'static str,
    ) -> Value {
        self.ops(name, operands, rest, &[(shape, dtype)]).remove(0)
    }

    /// [`Self::op`] with a result of each of the `types`.
    pub fn ops(
        &mut self,
        name: &str,
        operands: &[&Value],
        rest: &str,
        types: &[(&[usize], &'static str)],
    ) -> Vec<Value> {
        let exact = operands.iter().all(|operand| operand.exact);
        let results: Vec<_> =
            types.iter().map(|&(shape, dtype)| Value { exact, ..self.fresh(shape, dtype) }).collect();
        let (names, given) = (list(operands, ToString::to_string), list(operands, |operand| operand.ty()));
        let (defined, made) = (list(&results, ToString::to_string), list(&results, Value::ty));
        writeln!(self.body, "  {defined} = \"stablehlo.{name}\"({names}) {rest} : ({given}) -> ({made})")
            .unwrap();
        results
    }

    /// [`Self::ops`] whose results have the types of its operands.
    pub fn alike(&mut self, name: &str, operands: &[&Value], rest: &str) -> Vec<Value> {
        let types: Vec<_> = operands.iter().map(|it| (&it.shape[..], it.dtype)).collect();
        self.ops(name, operands, rest, &types)
    }

    /// Emits a loop with this number of `iterations`. `step` takes the counter and the carries.
    pub fn repeat(
        &mut self,
        iterations: &Value,
        inits: &[Value],
        step: impl FnOnce(&mut Self, &Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let [zero, one] = ["0", "1"].map(|number| self.constant(number, &[], "i32"));
        let inits: Vec<_> = [&zero].into_iter().chain(inits).collect();
        let carries: Vec<_> = inits.iter().map(|init| self.fresh(&init.shape, init.dtype)).collect();
        let (arguments, count) = (carries.iter().collect::<Vec<_>>(), &carries[0]);
        let condition = self.region(&arguments, |p| vec![p.compare("LT", count, iterations)]);
        let body = self.region(&arguments, |p| {
            [vec![p.like("add", &[count, &one], "")], step(p, count, &carries[1..])].concat()
        });
        self.alike("while", &inits, &format!("({condition}, {body})")).split_off(1)
    }

    pub fn compare(&mut self, direction: &str, x: &Value, y: &Value) -> Value {
        let rest = format!("{{comparison_direction = #stablehlo<comparison_direction {direction}>}}");
        self.op("compare", &[x, y], &rest, &x.shape, "i1")
    }

    /// An op whose result has the type of its first operand.
    pub fn like(&mut self, name: &str, operands: &[&Value], rest: &str) -> Value {
        self.op(name, operands, rest, &operands[0].shape, operands[0].dtype)
    }

    pub fn region(&mut self, arguments: &[&Value], write: impl FnOnce(&mut Self) -> Vec<Value>) -> String {
        let outer = std::mem::take(&mut self.body);
        let results = write(self);
        let (body, arguments) =
            (std::mem::replace(&mut self.body, outer), list(arguments, |it| parameter(it)));
        format!("{{ ^bb0({arguments}):\n{body}  stablehlo.return {} }}", returned(&results))
    }

    /// The name of a new function that has these `arguments`, and sees nothing else.
    pub fn private_function(
        &mut self,
        arguments: &[Value],
        write: impl FnOnce(&mut Self) -> Vec<Value>,
    ) -> String {
        let outer = std::mem::take(&mut self.body);
        let (results, name) = (write(self), format!("@f{}", self.names));
        let body = std::mem::replace(&mut self.body, outer);
        self.functions +=
            &function(arguments, &body, &results).replacen("@main", &format!("private {name}"), 1);
        name
    }

    fn parts(&mut self, value: Value) -> Vec<Value> {
        let Some(part) = value.dtype.strip_prefix("complex<") else { return vec![value] };
        ["real", "imag"].map(|name| self.op(name, &[&value], "", &value.shape, &part[..3])).into()
    }
}

fn parameter(value: &Value) -> String {
    format!("{value}: {}", value.ty())
}

fn returned(values: &[Value]) -> String {
    let types = if values.is_empty() { String::new() } else { format!(" : {}", list(values, Value::ty)) };
    list(values, ToString::to_string) + &types
}

fn function(params: &[Value], body: &str, results: &[Value]) -> String {
    let (params, types) = (list(params, parameter), list(results, Value::ty));
    format!("func.func @main({params}) -> ({types}) {{\n{body}  return {}\n}}\n", returned(results))
}
