//! Guesses one body for any size `b` from three traces.
//!
//! If the traces have the same ops, and each number in which they differ is `scale * b + offset`, they may be instances
//! of one body that computes those numbers. The last two traces determine each such line, and the first must lie on it.
//! Everything else is copied from the first trace, so the guess is right at least at that trace's size.

use super::cannot;
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::Codec;

/// One item from each of the three traces.
pub(super) type Traces<T> = [T; 3];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Export,
    /// The body will be refined and compared with another. `refine-shapes` does not restore exactly the ops that a
    /// symbolic form stands for, so such a body gets the symbolic forms even where its sizes are known.
    Comparison,
}

/// `scale * b + offset`.
#[derive(Clone, Copy)]
pub(crate) struct Line {
    scale: i64,
    offset: i64,
}

impl Line {
    fn through(sizes: Traces<usize>, numbers: Traces<i64>) -> Result<Self> {
        let too_large = || cannot(format!("sizes are computed in 32 bits, which do not hold {numbers:?}"));
        require!(numbers.iter().all(|&number| i32::try_from(number).is_ok()), too_large());
        let sizes = sizes.map(|size| size as i64);
        let scale = (numbers[2] - numbers[1]) / (sizes[2] - sizes[1]);
        let offset = numbers[1] - scale * sizes[1];
        require!(i32::try_from(offset).is_ok(), too_large());
        let not_linear = || {
            format!(
                "a number is {numbers:?} at the sizes {sizes:?}, so no multiple of the size plus a constant"
            )
        };
        require!(sizes.map(|size| scale * size + offset) == numbers, cannot(not_linear()));
        Ok(Self { scale, offset })
    }

    pub fn known(self) -> Option<usize> {
        (self.scale == 0).then_some(self.offset as usize)
    }

    /// Emits the line's value at `size`, as an `i32`.
    pub fn at(self, b: &mut Builder, size: Value) -> Value {
        let mut scalar = |number: i64| b.scalar(DType::I32, number as f64);
        match (self.scale, self.offset) {
            (0, offset) => scalar(offset),
            (1, 0) => size,
            (scale, offset) => {
                let (scale, offset) = (scalar(scale), scalar(offset));
                let scaled = b.binary(BinaryOp::Mul, size, scale);
                b.binary(BinaryOp::Add, scaled, offset)
            }
        }
    }

    /// Emits the size at which the line, which is not constant, has this value.
    fn solved(self, b: &mut Builder, value: Value) -> Value {
        let [scale, offset] = [self.scale, self.offset].map(|number| b.scalar(DType::I32, number as f64));
        let scaled = b.binary(BinaryOp::Sub, value, offset);
        b.binary(BinaryOp::Div, scaled, scale)
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.scale, self.offset) {
            (0, offset) => write!(f, "{offset}"),
            (1, 0) => f.write_str("b"),
            (scale, offset) => write!(f, "{scale}*b {} {}", if offset < 0 { '-' } else { '+' }, offset.abs()),
        }
    }
}

/// Fits a line through the three traces' numbers at each position of `lists`.
pub(crate) fn lines(sizes: Traces<usize>, lists: Traces<&[usize]>) -> Result<Vec<Line>> {
    along_axes(sizes, lists, |&number| number as i64)
}

/// Returns the body for a symbolic size. `batched` is the position of a parameter whose leading extent is that size.
pub(super) fn generalize(
    traces: Traces<&Body>,
    sizes: Traces<usize>,
    batched: usize,
    purpose: Purpose,
) -> Result<Body> {
    let mut b = Builder::default();
    let params = b.params(types(sizes, traces, traces.map(|body| &body.params[..]))?);
    let size = b.extent(params[batched], 0);
    let results = Writer { b: &mut b, size, sizes, purpose }.inline(traces, &params)?;
    Ok(remove_dead_code(b.finish(&results)))
}

fn types(sizes: Traces<usize>, traces: Traces<&Body>, values: Traces<&[Value]>) -> Result<Vec<Type>> {
    require!(values.iter().map(|list| list.len()).all_equal(), cannot("the number of arrays depends on it"));
    let ty = |at: usize| {
        let all: Traces<&Type> = std::array::from_fn(|trace| traces[trace].ty(values[trace][at]));
        let Ok(tensors) = all.iter().filter_map(|ty| ty.as_tensor()).collect_vec().try_into() else {
            require!(all.iter().all_equal(), cannot("a tuple depends on it"));
            return Ok(all[0].clone());
        };
        let tensors: Traces<&TensorType> = tensors;
        require!(tensors.iter().map(|ty| ty.dtype).all_equal(), cannot("a dtype depends on it"));
        let shape = lines(sizes, tensors.map(|ty| &ty.shape[..]))?.into_iter().map(Line::known).collect();
        Ok(OpenType::plain(tensors[0].dtype, shape).into())
    };
    (0..values[0].len()).map(ty).collect()
}

struct Writer<'a> {
    b: &'a mut Builder,
    size: Value,
    /// The size in each trace.
    sizes: Traces<usize>,
    purpose: Purpose,
}

/// The same field of an op in each trace.
macro_rules! fields {
    ($insts:expr, $pattern:pat => $field:expr) => {
        $insts
            .map(|inst| if let $pattern = &inst.op { $field } else { unreachable!("the ops have one name") })
    };
}

impl Writer<'_> {
    fn inline(&mut self, traces: Traces<&Body>, arguments: &[Value]) -> Result<Values> {
        let differs = || cannot("the function takes other steps at other sizes");
        require!(traces.iter().map(|body| (body.insts.len(), &body.results)).all_equal(), differs());
        let mut rewriter = Rewriter::new(traces[0], arguments);
        for position in 0..traces[0].insts.len() {
            let insts = traces.map(|body| &body.insts[position]);
            let (first, steps) =
                (insts[0], insts.map(|it| (it.op.name(), it.inputs().collect_vec(), it.regions.len())));
            require!(steps.iter().all_equal(), differs().at(&first.location));
            self.b.location = first.location.clone();
            let results = self.inst(traces, insts, &rewriter).map_err(|error| error.at(&first.location))?;
            rewriter.bind(&first.results, &results);
        }
        Ok(rewriter.results())
    }

    fn inst(&mut self, traces: Traces<&Body>, insts: Traces<&Inst>, rewriter: &Rewriter) -> Result<Values> {
        let Self { sizes, purpose, .. } = *self;
        let (first, results) = (insts[0], types(sizes, traces, insts.map(|inst| &inst.results[..]))?);
        let operands = rewriter.all(&first.operands);
        if let (Some(routine), Purpose::Export) = (first.op.routine(), purpose) {
            return self.routine(routine, insts, &operands, results);
        } else if let Op::Call { .. } | Op::Composite(_) = first.op {
            return self.inline(insts.map(|inst| &*inst.regions[0].body), &operands);
        }
        let mut regions = rewriter.regions(first);
        for (position, region) in regions.iter_mut().enumerate().skip(first.op.callees().len()) {
            let (bodies, mut inner) = (insts.map(|inst| &*inst.regions[position].body), Builder::default());
            let params = inner.params(types(sizes, bodies, bodies.map(|body| &body.params[..]))?);
            let size = inner.param(TensorType::scalar(DType::I32));
            let results = Writer { b: &mut inner, size, sizes, purpose }.inline(bodies, &params)?;
            *region = Region::live(inner.finish(&results), [&region.captures[..], &[self.size]].concat());
        }
        // A convolution's window follows from its kernel, so it holds no size of its own.
        let is_conv = matches!(first.op, Op::Convolution(_));
        let ops =
            insts.map(|it| if is_conv { it.op.fitted(&self.b.types(&operands), &[]) } else { it.op.clone() });
        let is_compared = purpose == Purpose::Comparison;
        if ops.iter().all_equal() && !(is_compared && matches!(first.op, Op::DynamicSlice { .. })) {
            let meaning = Meaning::Op(ops[0].clone());
            let values = if is_compared {
                self.b.try_emit(Op::Deferred(Deferred { meaning, results }.into()), &operands, regions)?
            } else {
                self.b.emit_open(meaning, &operands, regions, results)?
            };
            self.b.annotate(first.attributes.clone());
            self.b.shard(first.shardings.clone());
            return Ok(values);
        }
        let shapes = |result: usize| {
            lines(sizes, std::array::from_fn(|it| traces[it].shape(insts[it].results[result])))
        };
        match &first.op {
            Op::ReduceWindow(_) => self.reduce_window(insts, operands, regions, results),
            Op::CustomCall(call) if results.iter().all(|ty| ty.as_array().is_some()) => {
                let shapes: Vec<_> = (0..results.len()).map(shapes).try_collect()?;
                self.custom_call(first, call, operands, &shapes, regions, results)
            }
            _ => {
                let no_form = || cannot(format!("{} has no form for unknown sizes", first.op.name()));
                let ty = results.iter().exactly_one().ok().and_then(Type::as_array).ok_or_else(no_form)?;
                Ok(self.shaped(insts, &operands, &shapes(0)?, ty)?.ok_or_else(no_form)?.into())
            }
        }
    }

    /// Emits a routine's composite so that our runtime still recognizes it. JAX cannot refine the shapes of a composite,
    /// so one that depends on the size becomes a call, with an attribute that names the routine.
    fn routine(
        &mut self,
        routine: Routine,
        insts: Traces<&Inst>,
        operands: &[Value],
        results: Vec<Type>,
    ) -> Result<Values> {
        let Self { sizes, purpose, .. } = *self;
        let (first, bodies) = (insts[0], insts.map(|inst| &*inst.regions[0].body));
        let (mut inner, mut size) = (Builder::default(), None);
        let params = inner.params(self.b.types(operands));
        for (position, &param) in params.iter().enumerate() {
            let extents = lines(sizes, bodies.map(|body| body.shape(body.params[position])))?;
            if let (None, Some(axis)) = (size, extents.iter().position(|line| line.known().is_none())) {
                let extent = inner.extent(param, axis);
                size = Some(extents[axis].solved(&mut inner, extent));
            }
        }
        let values = if let Some(size) = size {
            let found = Writer { b: &mut inner, size, sizes, purpose }.inline(bodies, &params)?;
            let call = Meaning::Op(Op::Call { callee: first.op.callees()[0].clone() });
            let callee = Region::closed(remove_dead_code(inner.finish(&found)));
            let values = self.b.emit_open(call, operands, vec![callee], results)?;
            self.b.annotate(vec![(CALLED_ROUTINE.into(), format!("{:?}", routine.spelling()).into())]);
            values
        } else {
            self.b.try_emit(first.op.clone(), operands, first.regions.clone())?
        };
        self.b.shard(first.shardings.clone());
        Ok(values)
    }

    /// Emits the dynamic form of an op whose attributes hold sizes, if it has one.
    fn shaped(
        &mut self,
        insts: Traces<&Inst>,
        x: &[Value],
        shape: &[Line],
        ty: OpenType,
    ) -> Result<Option<Value>> {
        let extents = self.vector(shape);
        let broadcast = |dimensions| DynamicOp::BroadcastInDim { dimensions };
        Ok(Some(match &insts[0].op {
            Op::Constant(_) => {
                let scalar = self.constant(fields!(insts, Op::Constant(literal) => literal))?;
                match ty.shape.iter().copied().collect::<Option<Dims>>() {
                    Some(shape) => self.b.broadcast(scalar, &shape, &[]),
                    None => self.b.dynamic(broadcast(Dims::new()), &[scalar, extents], ty),
                }
            }
            &Op::Iota { dimension, .. } => self.b.dynamic(DynamicOp::Iota { dimension }, &[extents], ty),
            Op::BroadcastInDim { dimensions, .. } => {
                self.b.dynamic(broadcast(dimensions.clone()), &[x[0], extents], ty)
            }
            Op::Reshape { .. } => self.b.dynamic(DynamicOp::Reshape, &[x[0], extents], ty),
            Op::Gather { dims, indices_are_sorted, .. } => {
                let sizes = fields!(insts, Op::Gather { slice_sizes, .. } => &slice_sizes[..]);
                let sizes = self.vector(&lines(self.sizes, sizes)?);
                let op =
                    DynamicOp::Gather { dims: (**dims).clone(), indices_are_sorted: *indices_are_sorted };
                self.b.dynamic(op, &[x[0], x[1], sizes], ty)
            }
            Op::Pad(_) => {
                let (axes, mut operands) = (fields!(insts, Op::Pad(axes) => &axes[..]), x.to_vec());
                let amounts: [fn(&Padding) -> i64; 3] = [|it| it.low, |it| it.high, |it| it.interior as i64];
                for amount in amounts {
                    operands.push(self.vector(&along_axes(self.sizes, axes, amount)?));
                }
                self.b.dynamic(DynamicOp::Pad, &operands, ty)
            }
            Op::Slice { .. } => {
                let lists =
                    fields!(insts, Op::Slice { starts, limits, strides } => [starts, limits, strides]);
                let bounds: Vec<_> = (0..3)
                    .map(|it| Ok::<_, Error>(self.vector(&lines(self.sizes, lists.map(|all| &all[it][..]))?)))
                    .try_collect()?;
                self.slice(x[0], &bounds, ty)?
            }
            Op::DynamicSlice { .. } => {
                let starts = x[1..].iter().map(|&start| self.b.convert(start, DType::I32)).collect_vec();
                let whole = (0..shape.len()).map(|axis| self.b.extent(x[0], axis)).collect_vec();
                let (starts, whole) = (self.b.vector(&starts), self.b.vector(&whole));
                let last = self.b.binary(BinaryOp::Sub, whole, extents);
                let [zeros, ones] = [0.0, 1.0].map(|it| self.b.full_like(whole, it));
                let starts = self.b.emit(Op::Clamp, &[zeros, starts, last]);
                let limits = self.b.binary(BinaryOp::Add, starts, extents);
                self.slice(x[0], &[starts, limits, ones], ty)?
            }
            _ => return Ok(None),
        }))
    }

    /// Emits the scalar for a splat constant that may depend on the size, such as the count by which a mean divides.
    fn constant(&mut self, literals: Traces<&Literal>) -> Result<Value> {
        let varies = || cannot("a constant depends on it; compute that from `arange`");
        let elements: Vec<_> = literals.iter().map(|it| it.as_splat().ok_or_else(varies)).try_collect()?;
        if elements.iter().all_equal() {
            return Ok(self.b.constant(elements[0].clone()));
        }
        let dtype = elements[0].dtype();
        let numbers: Traces<_> =
            std::array::from_fn(|trace| Codec::new(dtype).complex(elements[trace].bits_at(0)));
        require!(numbers.iter().all(|number| number.re.fract() == 0.0 && number.im == 0.0), varies());
        let number = Line::through(self.sizes, numbers.map(|number| number.re as i64))?.at(self.b, self.size);
        Ok(self.b.convert(number, dtype))
    }

    fn slice(&mut self, x: Value, bounds: &[Value], ty: OpenType) -> Result<Value> {
        let meaning = Meaning::Named("stablehlo.real_dynamic_slice".into());
        Ok(self.b.emit_open(meaning, &[&[x], bounds].concat(), Vec::new(), vec![ty.into()])?[0])
    }

    fn reduce_window(
        &mut self,
        insts: Traces<&Inst>,
        mut operands: Values,
        regions: Vec<Region>,
        results: Vec<Type>,
    ) -> Result<Values> {
        require!(regions[0].captures.is_empty(), cannot("a window's reducer captures a value"));
        let window = fields!(insts, Op::ReduceWindow(window) => &window[..]);
        let factors: [fn(&WindowAxis) -> usize; 4] =
            [|it| it.size, |it| it.stride, |it| it.base_dilation, |it| it.window_dilation];
        for factor in factors {
            operands.push(self.vector(&along_axes(self.sizes, window, |axis| factor(axis) as i64)?));
        }
        let lows = along_axes(self.sizes, window, |axis| axis.low)?;
        let highs = along_axes(self.sizes, window, |axis| axis.high)?;
        let edges = self.vector(&lows.into_iter().interleave(highs).collect_vec());
        operands.push(self.b.reshape(edges, &[window[0].len(), 2]));
        let mut call = CustomCall::pure("stablehlo.dynamic_reduce_window", results.clone());
        call.called_computations.push("reducer".into());
        let deferred = Deferred { meaning: Meaning::Op(Op::CustomCall(call.into())), results };
        Ok(self.b.try_emit(Op::Deferred(deferred.into()), &operands, regions)?)
    }

    /// Emits a custom call with its results' shapes as extra operands.
    fn custom_call(
        &mut self,
        inst: &Inst,
        call: &CustomCall,
        mut operands: Values,
        shapes: &[Vec<Line>],
        regions: Vec<Region>,
        results: Vec<Type>,
    ) -> Result<Values> {
        let (mut attributes, indices) =
            (inst.attributes.clone(), (operands.len()..).take(shapes.len()).join(", "));
        operands.extend(shapes.iter().map(|shape| self.vector(shape)));
        for (_, layouts) in attributes.iter_mut().filter(|(name, _)| &**name == "operand_layouts") {
            let more = ", dense<0> : tensor<1xindex>".repeat(shapes.len());
            *layouts = format!("{}{more}]", layouts.trim_end_matches(']')).replace("[, ", "[").into();
        }
        let indices = format!("dense<[{indices}]> : tensor<{}xi64>", shapes.len());
        attributes.push(("indices_of_shape_operands".into(), indices.into()));
        let op = Op::CustomCall(CustomCall { results: results.clone(), ..call.clone() }.into());
        let values = self.b.emit_open(Meaning::Op(op), &operands, regions, results)?;
        self.b.annotate(attributes);
        Ok(values)
    }

    fn vector(&mut self, lines: &[Line]) -> Value {
        let scalars = lines.iter().map(|&line| line.at(self.b, self.size)).collect_vec();
        self.b.vector(&scalars)
    }
}

fn along_axes<T>(sizes: Traces<usize>, axes: Traces<&[T]>, number: impl Fn(&T) -> i64) -> Result<Vec<Line>> {
    require!(axes.iter().map(|all| all.len()).all_equal(), cannot("a rank depends on it"));
    (0..axes[0].len()).map(|axis| Line::through(sizes, axes.map(|all| number(&all[axis])))).collect()
}
