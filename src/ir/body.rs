//! Straight-line code: the body of a function or of a region.

use super::*;

/// A parameter of a [`Body`], or a result of one of its instructions. Analyses index side tables by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Value(pub(super) u32);

pub(crate) type Values = SmallVec<[Value; 4]>;

/// Attributes that we carry but do not interpret: each is a name and its value as MLIR text, which is
/// empty for a unit attribute.
pub(crate) type Attributes = Vec<(Arc<str>, Arc<str>)>;

/// Instructions in an order that defines each value before its uses. A [`Builder`](super::Builder) makes one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Body {
    pub params: Vec<Value>,
    pub insts: Vec<Inst>,
    pub results: Vec<Value>,
    pub(super) values: Vec<ValueData>,
    /// Whether it has effects. The builder keeps this up to date, since walking shared bodies could take exponential time.
    pub(super) effects: bool,
    /// Whether any of its types is open. The builder keeps this too.
    pub(super) open: bool,
    /// Whether it has a symbolic [`Extent`], at any depth. The builder keeps this too.
    pub(super) symbolic: bool,
    /// How many levels of regions and callees lie under the body. The builder keeps this too.
    pub(super) nesting: usize,
}

#[derive(Clone, Debug)]
pub(super) struct ValueData {
    pub ty: Type,
    /// The position of the defining instruction; a parameter has none.
    pub inst: Option<u32>,
}

/// One use of an op.
#[derive(Clone, Debug)]
pub(crate) struct Inst {
    pub op: Op,
    pub operands: Values,
    /// The regions, in the specification's order. An op that has [callees](Op::callees) has those as its regions.
    pub regions: Vec<Region>,
    pub results: Values,
    pub location: Location,
    pub attributes: Attributes,
    /// How the results are split over devices, if that has been said.
    pub shardings: Option<Arc<[TensorSharding]>>,
}

/// A closure. The body's parameters are the region's own arguments, then one for each capture.
#[derive(Clone, Debug)]
pub(crate) struct Region {
    pub body: Arc<Body>,
    pub captures: Vec<Value>,
}

impl Value {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl From<Value> for Values {
    fn from(value: Value) -> Self {
        [value][..].into()
    }
}

impl Body {
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    pub fn values(&self) -> impl Iterator<Item = Value> {
        (0..self.values.len() as u32).map(Value)
    }

    /// The most elements that any one value of the body has.
    pub fn largest_array(&self) -> usize {
        self.values.iter().filter_map(|value| value.ty.as_tensor()).map(TensorType::len).max().unwrap_or(0)
    }

    pub fn ty(&self, value: Value) -> &Type {
        &self.values[value.index()].ty
    }

    /// The type of a value that verification has shown to be a tensor.
    pub fn tensor(&self, value: Value) -> &TensorType {
        self.ty(value).as_tensor().expect("the op's constraints require a tensor")
    }

    pub fn shape(&self, value: Value) -> &[usize] {
        &self.tensor(value).shape
    }

    pub fn types(&self, values: &[Value]) -> Vec<Type> {
        values.iter().map(|&value| self.ty(value).clone()).collect()
    }

    /// The position in `insts` of the instruction that defines `value`.
    pub fn position(&self, value: Value) -> Option<usize> {
        self.values[value.index()].inst.map(|position| position as usize)
    }

    pub fn definition(&self, value: Value) -> Option<&Inst> {
        self.position(value).map(|position| &self.insts[position])
    }

    /// Returns the operands from which `op` makes `value`, if it does.
    pub fn operands_of(&self, value: Value, op: Op) -> Option<&[Value]> {
        Some(&self.definition(value).filter(|inst| inst.op == op)?.operands)
    }

    /// Returns the operand that `value` is a reshape of, or else `value` itself.
    pub fn without_reshape(&self, value: Value) -> Value {
        let reshape = self.definition(value).filter(|inst| matches!(inst.op, Op::Reshape { .. }));
        reshape.map_or(value, |inst| inst.operands[0])
    }

    /// The constant that `value` is, if it is one.
    pub fn literal(&self, value: Value) -> Option<&Literal> {
        match &self.definition(value)?.op {
            Op::Constant(literal) => Some(literal),
            _ => None,
        }
    }

    /// The one element of a constant that repeats it.
    pub fn splat(&self, value: Value) -> Option<&Tensor> {
        self.literal(value)?.as_splat()
    }

    /// Whether `value` is a constant that repeats the element nearest to `number`.
    pub fn is_full_of(&self, value: Value, number: f64) -> bool {
        self.splat(value).is_some_and(|element| *element == Tensor::scalar(element.dtype(), number))
    }

    /// Whether `op` can stand in for the instruction, as far as types go. A composite's name promises nothing of those.
    pub fn has_types_of(&self, inst: &Inst, op: &Op) -> bool {
        let operands = inst.operands.iter().map(|&operand| self.ty(operand)).collect_vec();
        infer(op, &operands, &[]).is_ok_and(|results| results[..] == self.types(&inst.results))
    }

    /// How many products each element of a `dot_general` or a `convolution` sums.
    pub fn product_depth(&self, inst: &Inst) -> usize {
        let right = self.tensor(inst.operands[1]);
        match &inst.op {
            Op::DotGeneral(dot) => dot.rhs_contracting.iter().map(|&axis| right.shape[axis]).product(),
            Op::Convolution(conv) => right.len() / right.shape[conv.kernel.batch].max(1),
            op => unreachable!("{} is not a product", op.name()),
        }
    }

    pub fn has_effects(&self) -> bool {
        self.effects
    }

    pub fn is_symbolic(&self) -> bool {
        self.symbolic
    }
}

impl Inst {
    /// Every value that the instruction reads: its operands, then its regions' captures.
    pub fn inputs(&self) -> impl Iterator<Item = Value> + '_ {
        self.operands.iter().chain(self.regions.iter().flat_map(|region| &region.captures)).copied()
    }

    /// The [inputs](Self::inputs), then the results.
    pub fn values(&self) -> impl Iterator<Item = Value> + '_ {
        self.inputs().chain(self.results.iter().copied())
    }

    /// Where the captures of one of its regions are among the [inputs](Self::inputs).
    pub fn captures_of(&self, region: usize) -> std::ops::Range<usize> {
        let earlier: usize = self.regions[..region].iter().map(|region| region.captures.len()).sum();
        let first = self.operands.len() + earlier;
        first..first + self.regions[region].captures.len()
    }

    /// The result of an op that has exactly one.
    pub fn result(&self) -> Value {
        debug_assert_eq!(self.results.len(), 1, "{} has several results", self.op.name());
        self.results[0]
    }

    /// Whether the op is deferred, or a region of it is open.
    pub(super) fn holds_open(&self) -> bool {
        matches!(self.op, Op::Deferred(_)) || self.regions.iter().any(|region| region.body.open)
    }

    /// Whether the op's attributes or its regions have a symbolic extent.
    pub fn holds_symbolic(&self) -> bool {
        self.op.has_symbolic_attribute() || self.regions.iter().any(|region| region.body.symbolic)
    }

    /// How many levels of regions and callees lie under the instruction.
    pub(super) fn nesting(&self) -> usize {
        self.regions.iter().map(|region| region.body.nesting + 1).max().unwrap_or(0)
    }

    /// Whether the instruction must run even if its results are unused.
    pub fn has_effects(&self) -> bool {
        self.op.has_effects() || self.regions.iter().any(|region| region.body.has_effects())
    }
}

impl Region {
    /// A region that captures nothing.
    pub fn closed(body: impl Into<Arc<Body>>) -> Self {
        Self { body: body.into(), captures: Vec::new() }
    }

    /// The body's parameters that are not captures.
    pub fn arguments(&self) -> &[Value] {
        &self.body.params[..self.body.params.len() - self.captures.len()]
    }

    /// The parameters that stand for the captures.
    pub fn captured(&self) -> &[Value] {
        &self.body.params[self.arguments().len()..]
    }
}
