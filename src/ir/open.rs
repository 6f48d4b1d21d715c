//! Types that are still open, since they have unknown extents or quantized elements, and the ops on them.
//!
//! Only `expand-quantized` and `refine-shapes` look inside these. To every other pass an open type is no tensor, and a
//! deferred op is opaque.

use super::*;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct OpenType {
    pub shape: Vec<Option<usize>>,
    /// The element type. For quantized elements, this is the type of the integers that store them.
    pub dtype: DType,
    pub quantization: Option<Arc<Quantization>>,
    /// A `memref`, which can be read and printed, but never closed.
    pub is_buffer: bool,
}

/// A stored `q` stands for `(q - zero_point) * scale`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Quantization {
    pub expressed: DType,
    pub range: [i64; 2],
    /// The axis along which the scales and zero points vary. Without one there is one of each.
    pub axis: Option<usize>,
    pub scales: Vec<Float>,
    pub zero_points: Vec<i64>,
}

/// An op whose result types cannot be inferred yet, so that it holds those that were written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Deferred {
    pub meaning: Meaning,
    pub results: Vec<Type>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Meaning {
    /// An op whose extents are placeholders, which [`Op::fitted`] replaces.
    Op(Op),
    /// An op that the static IR lacks, by its name in MLIR. The instruction carries its attributes.
    Named(Arc<str>),
}

impl OpenType {
    pub fn plain(dtype: DType, shape: Vec<Option<usize>>) -> Self {
        Self { shape, dtype, quantization: None, is_buffer: false }
    }

    pub fn with_dtype(&self, dtype: DType) -> Self {
        Self { dtype, quantization: None, ..self.clone() }
    }

    /// Returns the type, if the specification and our limits allow it.
    pub fn checked(self) -> Result<Type> {
        require!(
            self.shape.len() <= MAX_NESTING,
            unsupported!("the rank is above the limit of {MAX_NESTING}")
        );
        let least = TensorType { dtype: self.dtype, shape: self.shape.iter().flatten().copied().collect() };
        require!(least.is_addressable(), unsupported!("the tensor's size overflows an address"));
        if let Some(quantization) = &self.quantization {
            quantization
                .check(self.dtype, &self.shape)
                .map_err(|why| type_error!("a quantized type {why}"))?;
        }
        Ok(self.into())
    }
}

impl Quantization {
    /// The least and the greatest value of an integer type of at most 32 bits.
    pub fn full_range(storage: DType) -> [i64; 2] {
        let count = 1i64 << storage.bits().min(32);
        if storage.kind() == Kind::Signed { [-count / 2, count / 2 - 1] } else { [0, count - 1] }
    }

    fn check(&self, storage: DType, shape: &[Option<usize>]) -> Result<(), String> {
        require!(storage.is_integer() && storage.bits() <= 32, "cannot be stored as {storage}");
        require!(self.expressed.is_float(), "must express floats, not {}", self.expressed);
        let ([least, most], [min, max]) = (Self::full_range(storage), self.range);
        require!(least <= min && min < max && max <= most, "cannot store {min} to {max} as {storage}");
        let is_positive = |scale: &Float| scale.get() > 0.0 && scale.get().is_finite();
        require!(self.scales.iter().all(is_positive), "needs scales that are positive and finite");
        let is_stored = |zero: &i64| (least..=most).contains(zero);
        require!(self.zero_points.iter().all(is_stored), "has a zero point that {storage} cannot hold");
        let count = self.scales.len();
        let extent = self.axis.map_or(Some(&Some(1)), |axis| shape.get(axis)).ok_or("lacks its axis")?;
        let fits = count > 0 && count == self.zero_points.len() && extent.is_none_or(|it| it == count);
        require!(fits, "needs a scale and a zero point for each position along its axis, but has {count}");
        Ok(())
    }
}

impl From<OpenType> for Type {
    fn from(ty: OpenType) -> Self {
        match ty.shape.iter().copied().collect() {
            Some(shape) if ty.quantization.is_none() && !ty.is_buffer => {
                TensorType { dtype: ty.dtype, shape }.into()
            }
            _ => Type::Open(ty.into()),
        }
    }
}

impl fmt::Display for OpenType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents = self.shape.iter().map(|extent| extent.map_or("?".into(), |it| it.to_string()));
        let kind = if self.quantization.is_some() { "quantized " } else { "" };
        write!(f, "{kind}{}[{}]", self.dtype, extents.format(","))
    }
}

impl Type {
    pub fn is_open(&self) -> bool {
        self.has_open(&|_| true)
    }

    pub fn is_quantized(&self) -> bool {
        self.has_open(&|ty| ty.quantization.is_some())
    }

    pub fn is_symbolic(&self) -> bool {
        self.has_open(&|ty| ty.shape.contains(&None))
    }

    fn has_open(&self, is_wanted: &dyn Fn(&OpenType) -> bool) -> bool {
        match self {
            Type::Open(ty) => is_wanted(ty),
            Type::Tuple(parts) => parts.iter().any(|part| part.has_open(is_wanted)),
            Type::Tensor(_) | Type::Token => false,
        }
    }

    /// An array's type, open or not.
    pub fn as_array(&self) -> Option<OpenType> {
        match self {
            Type::Open(ty) => Some((**ty).clone()),
            Type::Tensor(ty) => Some(OpenType::plain(ty.dtype, ty.shape.iter().copied().map(Some).collect())),
            Type::Tuple(_) | Type::Token => None,
        }
    }

    /// The same structure, with each array's type replaced.
    pub fn map_arrays(&self, change: &mut dyn FnMut(OpenType) -> OpenType) -> Type {
        match self {
            Type::Tuple(parts) => Type::Tuple(parts.iter().map(|part| part.map_arrays(change)).collect()),
            _ => self.as_array().map_or(Type::Token, |ty| change(ty).into()),
        }
    }

    /// A static type to reason with: `extent` gives the unknown ones, and quantized elements are their floats.
    pub fn stand_in(&self, extent: &mut dyn FnMut() -> usize) -> Type {
        self.map_arrays(&mut |ty| {
            let shape = ty.shape.iter().map(|known| Some(known.unwrap_or_else(&mut *extent))).collect();
            OpenType::plain(ty.quantization.map_or(ty.dtype, |it| it.expressed), shape)
        })
    }

    /// Whether a value of type `other` may stand where this one is written.
    pub fn admits(&self, other: &Type) -> bool {
        match (self, other) {
            (Type::Open(ty), Type::Tensor(other)) => {
                let fits = |(known, &extent): (&Option<usize>, &usize)| known.is_none_or(|it| it == extent);
                let is_plain = ty.quantization.is_none() && !ty.is_buffer && ty.dtype == other.dtype;
                is_plain && ty.shape.len() == other.rank() && ty.shape.iter().zip(&other.shape).all(fits)
            }
            (Type::Tuple(parts), Type::Tuple(others)) => {
                parts.len() == others.len() && parts.iter().zip(others.iter()).all(|(a, b)| a.admits(b))
            }
            _ => self == other,
        }
    }
}

impl Op {
    /// The op that a deferred one stands for. Any other op stands for itself.
    pub fn meaning(&self) -> &Op {
        match self {
            Op::Deferred(deferred) if let Meaning::Op(op) = &deferred.meaning => op,
            _ => self,
        }
    }

    /// The name of a deferred op that the static IR lacks.
    pub fn foreign_name(&self) -> Option<&Arc<str>> {
        match self {
            Op::Deferred(deferred) if let Meaning::Named(name) = &deferred.meaning => Some(name),
            _ => None,
        }
    }

    /// The op's name in MLIR, whether or not it is deferred.
    pub fn written_name(&self) -> &str {
        self.foreign_name().map(AsRef::as_ref).unwrap_or_else(|| self.meaning().name())
    }

    /// Returns the op with the extents and dtypes in its attributes taken from these operand and result types.
    pub fn fitted(&self, operands: &[Type], results: &[Type]) -> Op {
        let mut op = self.clone();
        let fit_window = |conv: &mut Convolution| {
            let kernel = operands.get(1).and_then(Type::as_tensor).map_or(&[][..], |kernel| &kernel.shape);
            for (window, &axis) in conv.window.iter_mut().zip(&conv.kernel.spatial) {
                window.size = kernel.get(axis).copied().unwrap_or(1);
            }
        };
        match (&mut op, results.first().and_then(Type::as_tensor)) {
            (Op::Convolution(conv), _) => fit_window(conv),
            (Op::Dynamic { op, ty }, result) => {
                ty.clone_from(result.unwrap_or(&ty.clone()));
                if let DynamicOp::Conv(conv) = &mut **op {
                    fit_window(conv);
                }
            }
            (Op::CustomCall(call), _) => call.results = results.into(),
            (Op::Recv { results: own, .. } | Op::Infeed { results: own, .. }, _) => *own = results.into(),
            _ => {}
        }
        op
    }
}

impl Body {
    /// Whether the body has an open type or a deferred op, at any depth.
    pub fn is_open(&self) -> bool {
        self.open
    }

    /// The type of a value that is known to be an array.
    pub fn array(&self, value: Value) -> OpenType {
        self.ty(value).as_array().expect("the op's constraints require an array")
    }
}

impl Function {
    /// The types of the arrays among the function's parameters, as they are stored.
    pub fn inputs(&self) -> Vec<OpenType> {
        let mut inputs = Vec::new();
        for ty in self.param_types() {
            ty.map_arrays(&mut |ty| {
                inputs.push(OpenType { quantization: None, ..ty.clone() });
                ty
            });
        }
        inputs
    }

    /// The types of the function's parameters when its [inputs](Self::inputs) have the `given` ones.
    pub fn param_types_for(&self, given: &[TensorType]) -> Result<Vec<Type>> {
        let (inputs, count) = (self.inputs(), given.len());
        let takes = inputs.len();
        require!(takes == count, invalid!("the function takes {takes} input(s), but was given {count}"));
        for (position, (ty, given)) in inputs.into_iter().map(Type::from).zip(given).enumerate() {
            let fits = ty.admits(&given.clone().into());
            require!(fits, invalid!("input {position} should be {ty}, but is {given}"));
        }
        let mut given = given.iter().filter_map(|ty| Type::from(ty.clone()).as_array());
        Ok(self.param_types().iter().map(|ty| ty.map_arrays(&mut |ty| given.next().unwrap_or(ty))).collect())
    }
}

impl Region {
    /// The types of the region's arguments, then those of its results.
    pub fn signature(&self) -> impl Iterator<Item = &Type> {
        self.arguments().iter().chain(&self.body.results).map(|&value| self.body.ty(value))
    }
}

impl Builder {
    /// Appends an op that gives `results`. It is deferred if any of its types is open.
    pub fn emit_open(
        &mut self,
        meaning: Meaning,
        operands: &[Value],
        regions: Vec<Region>,
        results: Vec<Type>,
    ) -> Result<Values, TypeError> {
        let types = self.types(operands);
        let is_open =
            types.iter().chain(&results).chain(regions.iter().flat_map(Region::signature)).any(Type::is_open);
        match meaning {
            Meaning::Op(op) if !is_open => self.try_emit(op.fitted(&types, &results), operands, regions),
            meaning => self.try_emit(Op::Deferred(Deferred { meaning, results }.into()), operands, regions),
        }
    }

    /// [`Self::emit_open`] for an op that the compiler has created, with one result and no regions.
    pub fn open(&mut self, op: Op, operands: &[Value], result: OpenType) -> Value {
        let results = self.emit_open(Meaning::Op(op), operands, Vec::new(), vec![result.into()]);
        results.expect("the compiler builds well-typed ops")[0]
    }

    /// [`Self::convert`] for an array whose extents may be unknown.
    pub fn convert_open(&mut self, x: Value, dtype: DType) -> Value {
        if self.array(x).dtype == dtype {
            x
        } else {
            self.open(Op::Convert(dtype), &[x], self.array(x).with_dtype(dtype))
        }
    }

    /// An extent of `x` as an `i32` scalar.
    pub fn extent(&mut self, x: Value, dimension: usize) -> Value {
        match self.array(x).shape[dimension] {
            Some(known) => self.scalar(DType::I32, known as f64),
            None => {
                self.open(Op::GetDimensionSize { dimension }, &[x], OpenType::plain(DType::I32, Vec::new()))
            }
        }
    }

    /// The vector of some scalars. That of none is of `i32`.
    pub fn vector(&mut self, scalars: &[Value]) -> Value {
        let parts = scalars.iter().map(|&scalar| self.reshape(scalar, &[1])).collect_vec();
        if parts.is_empty() {
            self.full(&TensorType::new(DType::I32, &[0]), 0.0)
        } else {
            self.concatenate(&parts, 0)
        }
    }

    /// Appends a `dynamic_*` op.
    pub fn dynamic(&mut self, op: DynamicOp, operands: &[Value], result: OpenType) -> Value {
        let shape = result.shape.iter().map(|extent| extent.unwrap_or(1)).collect();
        let ty = TensorType { dtype: result.dtype, shape };
        self.open(Op::Dynamic { op: op.into(), ty }, operands, result)
    }

    /// [`Self::broadcast`] to the shape of `like`, whose extents may be unknown.
    pub fn broadcast_like(&mut self, x: Value, like: Value, dimensions: &[usize]) -> Value {
        let result = self.array(like).with_dtype(self.array(x).dtype);
        if let Some(shape) = result.shape.iter().copied().collect::<Option<Dims>>() {
            return self.broadcast(x, &shape, dimensions);
        }
        let extents = (0..result.shape.len()).map(|axis| self.extent(like, axis)).collect_vec();
        let shape = self.vector(&extents);
        self.dynamic(DynamicOp::BroadcastInDim { dimensions: dimensions.into() }, &[x, shape], result)
    }
}
