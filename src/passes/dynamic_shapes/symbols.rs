//! Reads the symbols from the shapes of a function's parameters, and computes sizes from them, as `i64` scalars.

use tracelo_runtime::tensor::Formula;

use crate::common::*;
use crate::ir::*;

#[derive(Default)]
pub(super) struct Symbols {
    /// Each symbol's number and its value.
    values: Vec<(usize, Value)>,
    /// The sizes that this body has computed already.
    computed: FxHashMap<Size, Value>,
}

/// Lists the position, the axis and the size of each symbolic extent of the parameters.
fn axes(body: &Body) -> Vec<(usize, usize, Size)> {
    let of_param = |(position, &param): (usize, &Value)| {
        let shape = body.ty(param).as_tensor().into_iter().flat_map(|ty| &ty.shape);
        shape.enumerate().map(move |(axis, &extent)| (position, axis, Extent::from(extent).size()))
    };
    body.params.iter().enumerate().flat_map(of_param).filter(|axis| axis.2.varies()).collect()
}

/// The symbols in the shapes of the parameters.
pub(super) fn named_by(body: &Body) -> Vec<Size> {
    axes(body).iter().flat_map(|axis| axis.2.symbols()).unique().collect()
}

fn number(b: &mut Builder, number: i64) -> Value {
    b.constant(Tensor::from_bits(DType::I64, u128::from(number as u64)))
}

fn extent(b: &mut Builder, x: Value, axis: usize) -> Value {
    let narrow = b.extent(x, axis);
    b.convert(narrow, DType::I64)
}

impl Symbols {
    /// Finds each symbol that is the only unknown of some extent, once those before it are known. `params` stand for those of
    /// the body.
    pub fn of_params(b: &mut Builder, body: &Body, params: &[Value]) -> Self {
        let (mut symbols, axes) = (Self::default(), axes(body));
        while let Some((position, axis, (symbol, scale, rest))) =
            axes.iter().find_map(|(position, axis, size)| {
                Some((*position, *axis, size.linear_in(&|symbol| symbols.value(symbol).is_none())?))
            })
        {
            let mut value = extent(b, params[position], axis);
            if rest != 0 || scale != 1 {
                let [rest, divisor] = [symbols.computing(b, &rest.formula()), number(b, scale.abs())];
                let [large, small] = if scale > 0 { [value, rest] } else { [rest, value] };
                let scaled = b.binary(BinaryOp::Sub, large, small);
                value = b.binary(BinaryOp::Div, scaled, divisor);
            }
            symbols.values.push((symbol, value));
        }
        symbols
    }

    /// Asserts that each symbol is in its range, and that the parameters have the extents that follow from the symbols.
    pub fn assert_shapes(&mut self, b: &mut Builder, body: &Body, params: &[Value]) -> Result<()> {
        let named = named_by(body);
        if let Some(name) = named.iter().map(ToString::to_string).duplicates().next() {
            return Err(invalid!("two symbolic extents have the name {name}, with different ranges"));
        }
        for (position, axis, size) in axes(body) {
            let (given, expected) = (extent(b, params[position], axis), self.size(b, &size)?);
            let message =
                format!("axis {axis} of input {position} must be {size}, which is {{1}}, but is {{0}}");
            assert(b, Direction::Eq, [given, expected], &[given, expected], &message);
        }
        for symbol in named {
            let least = Some(symbol.range().0);
            let most = Extent::of(symbol.clone()).bound().map(|most| most as i64);
            for (end, direction, side) in [(least, Direction::Ge, "least"), (most, Direction::Le, "most")] {
                if let Some(end) = end {
                    let values = [self.size(b, &symbol)?, number(b, end)];
                    assert(
                        b,
                        direction,
                        values,
                        &values,
                        &format!("{symbol} is {{0}}, but must be at {side} {{1}}"),
                    );
                }
            }
        }
        Ok(())
    }

    /// An assumption about other symbols than the function's, such as those of an `eval_shape` in it, says nothing of a call.
    pub fn assert_assumption(
        &mut self,
        b: &mut Builder,
        Assumption { margin, failure, location }: &Assumption,
    ) {
        let named = margin.size().symbols().into_iter().unique().collect_vec();
        let values: Result<Vec<_>> =
            named.iter().chain([&margin.size()]).map(|size| self.size(b, size)).collect();
        if let Ok([values @ .., margin]) = values.as_deref() {
            let given =
                named.iter().enumerate().map(|(position, symbol)| format!("{symbol} = {{{position}}}"));
            let zero = number(b, 0);
            b.location = location.clone();
            assert(
                b,
                Direction::Ge,
                [*margin, zero],
                values,
                &format!("{failure}, with {}", given.format(", ")),
            );
        }
    }

    /// Adds a parameter for each symbol to a region's body. Returns the symbols inside it, and their values outside.
    pub fn captured_by(&self, inner: &mut Builder) -> (Self, Vec<Value>) {
        let values =
            self.values.iter().map(|it| (it.0, inner.param(TensorType::scalar(DType::I64)))).collect();
        (Self { values, ..Self::default() }, self.values.iter().map(|it| it.1).collect())
    }

    pub fn size(&mut self, b: &mut Builder, size: &Size) -> Result<Value> {
        if let Some(&known) = self.computed.get(size) {
            return Ok(known);
        }
        if let Some(symbol) = size.symbols().iter().find(|it| it.mentions(&|it| self.value(it).is_none())) {
            return Err(invalid!(
                "the shapes of the function's arguments do not say what the extent {symbol} is; a symbol is its name and its range"
            ));
        }
        let value = self.computing(b, &size.formula());
        Ok(*self.computed.entry(size.clone()).or_insert(value))
    }

    fn value(&self, symbol: usize) -> Option<Value> {
        self.values.iter().find(|it| it.0 == symbol).map(|it| it.1)
    }

    fn computing(&self, b: &mut Builder, formula: &Formula) -> Value {
        let mut joined = |op: BinaryOp, parts: &[Formula]| {
            let parts = parts.iter().map(|part| self.computing(b, part)).collect_vec();
            parts.into_iter().reduce(|x, y| b.binary(op, x, y)).expect("a formula has parts")
        };
        match formula {
            Formula::Number(known) => number(b, *known),
            Formula::Symbol(symbol) => self.value(*symbol).expect("the caller has checked the symbols"),
            Formula::Sum(terms) => joined(BinaryOp::Add, terms),
            Formula::Product(factors) => joined(BinaryOp::Mul, factors),
            Formula::Max(pair) => joined(BinaryOp::Max, &pair[..]),
            Formula::Min(pair) => joined(BinaryOp::Min, &pair[..]),
            // StableHLO's division rounds towards zero, so the part below zero is divided apart.
            Formula::Quotient(dividend, divisor) => {
                let whole = self.computing(b, dividend);
                let [zero, excess, divisor] = [0, divisor - 1, *divisor].map(|it| number(b, it));
                let above = b.binary(BinaryOp::Max, whole, zero);
                let below = b.binary(BinaryOp::Sub, above, whole);
                let below = b.binary(BinaryOp::Add, below, excess);
                let [above, below] = [above, below].map(|part| b.binary(BinaryOp::Div, part, divisor));
                b.binary(BinaryOp::Sub, above, below)
            }
            Formula::IsNonNegative(_) => unreachable!("no arithmetic on extents makes a test"),
        }
    }
}

/// Emits a shape assertion that compares two values. In `message`, `{0}` stands for the first of `shown`.
fn assert(b: &mut Builder, direction: Direction, [x, y]: [Value; 2], shown: &[Value], message: &str) {
    let holds = b.compare(direction, x, y);
    let call = CustomCall { has_side_effect: true, ..CustomCall::pure("shape_assertion", Vec::new()) };
    // The call is deferred, so that `refine-shapes` evaluates it once the sizes are known.
    let deferred = Deferred { meaning: Meaning::Op(Op::CustomCall(call.into())), results: Vec::new() };
    b.emit_with(Op::Deferred(deferred.into()), &[&[holds], shown].concat(), Vec::new());
    b.annotate(vec![("error_message".into(), format!("{message:?}").into())]);
}
