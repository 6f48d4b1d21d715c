//! Gives a function static types while its extents still vary, up to bounds: the pass `bound-extents`.
//!
//! It is the walk of `refine-shapes`, which here also follows the [`Size`] of each axis and of each small integer. An axis gets
//! its capacity as its extent, and the ops of [`Bounded`] go wherever the padding would otherwise reach a result.
//!
//! ```mlir
//! %0 = reduce %x : tensor<?xf32>, init %zero    =>    %a = tracelo.shift %x, %zero {axes = ["n"]} : tensor<512xf32>
//!                                                     %0 = reduce %a, init %zero
//! ```

mod arrays;
mod indexing;
mod integers;
mod measures;
mod reductions;
mod symbols;

use std::cell::RefCell;

pub(super) use reductions::Sliding;
pub(crate) use symbols::largest_extents;

use self::symbols::{Symbols, extent_texts};
use super::{Site, check_inlined_size, inline};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::tensor::{Shapes, SymbolicType};

/// What is known of the values of one body. Without symbols, as for `refine-shapes`, it stays empty.
#[derive(Default)]
pub(super) struct Known<'a> {
    symbols: Option<&'a RefCell<Symbols>>,
    /// The sizes of each array that has an axis that varies.
    shapes: FxHashMap<Value, Vec<Size>>,
    /// The elements of each small array of integers or booleans that is no constant, as far as they follow from the symbols.
    integers: FxHashMap<Value, Vec<Option<Size>>>,
    /// The symbol that stands for each integer that depends on data, and that some extent is.
    measured: FxHashMap<(Value, Size), Size>,
}

impl<'a> Known<'a> {
    pub(super) fn has_symbols(&self) -> bool {
        self.symbols.is_some()
    }

    /// Starts a region. Each parameter comes with the outer value whose shape it has, and whether it is that very value.
    pub(super) fn inside(&self, params: impl Iterator<Item = (Value, Value, bool)>) -> Self {
        let mut inner = Self { symbols: self.symbols, ..Self::default() };
        for (param, outer, is_same) in params {
            inner.shapes.extend(self.shapes.get(&outer).map(|it| (param, it.clone())));
            inner
                .integers
                .extend(self.integers.get(&outer).filter(|_| is_same).map(|it| (param, it.clone())));
        }
        inner
    }

    fn shape(&self, b: &Body, x: Value) -> Vec<Size> {
        let whole =
            || b.ty(x).as_tensor().into_iter().flat_map(|ty| &ty.shape).map(|&it| it.into()).collect();
        self.shapes.get(&x).cloned().unwrap_or_else(whole)
    }

    fn symbols(&self) -> std::cell::RefMut<'a, Symbols> {
        self.symbols.expect("only a function with symbols has sizes that vary").borrow_mut()
    }
}

/// Returns the function with static types, and its sizes unless none of them varies. `bounds` has the most that each of its
/// symbols may be.
pub(crate) fn bounded(
    function: &Function,
    interface: Option<&Interface>,
    bounds: &[(String, usize)],
) -> Result<(Function, Option<Sizes>)> {
    check_inlined_size(function, &mut BodyCache::default())?;
    let texts = extent_texts(function, interface);
    let symbols = RefCell::new(Symbols::named(&texts, bounds)?);
    loop {
        // What the function requires of its symbols makes for simpler sizes, so each such finding starts the walk again.
        let outcome = walk(function, &texts, &symbols);
        if !symbols.borrow_mut().restart() {
            return outcome;
        }
    }
}

fn walk(
    function: &Function,
    texts: &[Vec<String>],
    symbols: &RefCell<Symbols>,
) -> Result<(Function, Option<Sizes>)> {
    let (mut b, mut known) = (Builder::default(), Known { symbols: Some(symbols), ..Known::default() });
    let mut params = Vec::new();
    for (ty, texts) in function.param_types().into_iter().zip(texts) {
        let sizes: Vec<Size> = texts.iter().map(|text| symbols.borrow().parse(text)).try_collect()?;
        let shape = sizes.iter().map(Size::capacity).collect();
        let ty = match ty.as_array() {
            Some(array) => {
                let ty = tracelo_runtime::tensor::addressable(TensorType { dtype: array.dtype, shape });
                ty.map_err(|error| error.within(&format!("at the bounds of [{}]", sizes.iter().format(","))))?
                    .into()
            }
            None if ty.is_open() => {
                return Err(unsupported!("an extent that varies cannot be inside the tuple {ty}"));
            }
            None => ty,
        };
        let param = b.param(ty);
        known.shapes.extend(sizes.iter().any(Size::varies).then(|| (param, sizes.clone())));
        params.push(sizes);
    }
    let arguments = b.params.clone();
    let mut values = inline(&mut b, &mut known, &function.body, &arguments)?.to_vec();

    let (inputs, outputs) = (types(&b, &known, &arguments), types(&b, &known, &values));
    let (mut results, mut extents, mut trimmed) = (Vec::new(), Vec::new(), Vec::new());
    let mut position = 0;
    for value in &mut values {
        let mut sizes = known.shape(&b, *value);
        if sizes.iter().any(|size| symbols.borrow().depends_on_data(size)) {
            *value = known.limited(&mut b, *value);
        }
        for (axis, size) in sizes.iter_mut().enumerate().filter(|it| symbols.borrow().depends_on_data(it.1)) {
            extents.push(b.emit(Op::Bounded(Bounded::Size(size.clone())), &[]));
            trimmed.push([position, axis]);
            *size = size.capacity().into();
        }
        position += b.ty(*value).tensors().len();
        results.push(sizes);
    }
    let mut outputs = [outputs, types(&b, &known, &extents)].concat();
    for &[position, axis] in &trimmed {
        let whole = values.iter().flat_map(|&it| b.ty(it).tensors()).nth(position).expect("a result");
        outputs[position].extents[axis] = Size::from(whole.shape[axis]).formula();
    }
    values.extend(&extents);
    results.resize(values.len(), Vec::new());

    let mut bounded = Function { body: known.finish(b, &values).into(), ..function.clone() };
    bounded.result_attributes.resize(values.len(), Attributes::new());
    bounded.result_shardings.resize(values.len(), None);
    let symbols = symbols.borrow();
    let has_sizes =
        params.iter().flatten().any(Size::varies) || bounded.body.find_op(Op::is_bounded).is_some();
    if !has_sizes {
        return Ok((bounded, None));
    }
    let arrays = bounded.param_types().into_iter().map(|ty| ty.tensors().len());
    let solved =
        symbols.solved(arrays.zip(texts).flat_map(|(count, texts)| std::iter::repeat_n(texts, count)))?;
    let shapes = Shapes { symbols: solved, inputs, outputs, conditions: symbols.conditions(), trimmed };
    Ok((bounded, Some(Sizes { symbols: symbols.all().to_vec(), params, results, shapes })))
}

/// Returns the type of each array among the values.
fn types(b: &Body, known: &Known, values: &[Value]) -> Vec<SymbolicType> {
    let of_value = |&value: &Value| {
        b.ty(value).tensors().into_iter().map(move |ty| {
            let sizes = known
                .shapes
                .get(&value)
                .cloned()
                .unwrap_or_else(|| ty.shape.iter().copied().map_into().collect());
            let text = format!("{}[{}]", ty.dtype, sizes.iter().format(","));
            SymbolicType { dtype: ty.dtype, extents: sizes.iter().map(Size::formula).collect(), text }
        })
    };
    values.iter().flat_map(of_value).collect()
}

pub(super) fn factorization(call: &CustomCall) -> Option<Routine> {
    Routine::with_target(&call.target).next()
}

impl Site<'_, '_> {
    pub(super) fn varies(&self, x: Value) -> bool {
        self.known.shapes.contains_key(&x)
    }

    pub(super) fn sizes_vary(&self, x: Value) -> bool {
        self.known.integers.get(&x).is_some_and(|all| all.iter().flatten().any(Size::varies))
    }

    fn shape(&self, x: Value) -> Vec<Size> {
        self.known.shape(self.b, x)
    }

    pub(super) fn refused(&self, what: &str) -> Error {
        let name = match self.inst.op.meaning() {
            Op::CustomCall(call) => format!("the custom call {:?}", call.target),
            _ => self.inst.op.written_name().into(),
        };
        unsupported!(
            "{name} cannot have {what} that varies from call to call; compile the function for each shape instead"
        )
    }

    /// Fails unless a requirement holds, or has each call check it.
    pub(super) fn check(&mut self, requirement: Requirement) -> Result<()> {
        match requirement.holds.varies() || requirement.values.iter().any(Size::varies) {
            true => self.known.symbols().require(requirement),
            false => requirement.condition().check(&[]),
        }
    }

    /// Has each call check that `holds` is not zero.
    fn require(&mut self, holds: Size, what: &str, values: &[&Size]) -> Result<()> {
        let message = format!("{}: {what}", self.inst.op.written_name());
        self.check(Requirement { holds, message, values: values.iter().copied().cloned().collect() })
    }

    /// Emits an op that has an operand whose extents vary.
    pub(super) fn on_varying(
        &mut self,
        op: Op,
        x: &[Value],
        regions: Vec<Region>,
        carried: Attributes,
    ) -> Result<Values> {
        let sizes = |extents: &[usize]| extents.iter().map(|&it| Size::from(it)).collect_vec();
        let captures_one = regions.iter().flat_map(|it| &it.captures).any(|&it| self.varies(it));
        require!(
            !captures_one && x.iter().all(|&it| self.b.ty(it).as_tensor().is_some()),
            self.refused("an extent")
        );
        let rank = self.b.ty(x[0]).rank();
        let single = match op {
            _ if op.is_elementwise() || matches!(op, Op::Map { .. }) => {
                let rank = x.iter().map(|&it| self.b.ty(it).rank()).max().unwrap_or(0);
                return self.on_batch(op, x, regions, rank);
            }
            Op::BitcastConvert(to) => {
                let is_joined = to.bits() > self.b.tensor(x[0]).dtype.bits();
                return self.on_batch(op, x, regions, rank - usize::from(is_joined));
            }
            Op::OptimizationBarrier => {
                let results = self.b.try_emit(op, x, regions)?;
                return Ok(results
                    .iter()
                    .zip(x)
                    .map(|(&result, &x)| self.sized(result, self.shape(x)))
                    .collect());
            }
            Op::ShardingConstraint(_) | Op::Reshard(_) => x[0],
            Op::GetDimensionSize { dimension } => self.extent(x[0], dimension)?,
            Op::Transpose { ref permutation } => {
                let shape = self.shape(x[0]);
                let sizes = permutation.iter().filter_map(|&axis| shape.get(axis).cloned()).collect();
                return self.emit_sized(op, x, regions, sizes);
            }
            Op::BroadcastInDim { shape, dimensions } => self.broadcast(x[0], sizes(&shape), dimensions)?,
            Op::Reshape { shape } => self.reshape(x[0], sizes(&shape))?,
            Op::Reverse { dimensions } => self.reverse(x[0], &dimensions)?,
            Op::Slice { starts, limits, strides } => {
                self.slice(x[0], &sizes(&starts), &sizes(&limits), &strides)?
            }
            Op::Pad(axes) => {
                let axes = axes.iter().map(|it| (it.low.into(), it.high.into(), it.interior)).collect_vec();
                self.pad(x[0], x[1], &axes)?
            }
            Op::Concatenate { dimension } => self.concatenate(x, dimension)?,
            Op::DynamicSlice { sizes: part } => self.dynamic_slice(x[0], &x[1..], sizes(&part))?,
            Op::DynamicUpdateSlice => self.update(x)?,
            Op::Gather { dims, slice_sizes, .. } => self.gather(&dims, [x[0], x[1]], &sizes(&slice_sizes))?,
            Op::Scatter { dims, .. } => return self.scatter(*dims, x, regions),
            Op::Reduce { dimensions } => return self.reduce(&dimensions, x, regions),
            Op::ReduceWindow(window) => {
                return self.reduce_windows(window.iter().map(Into::into).collect(), x, regions);
            }
            Op::DotGeneral(dot) => self.dot(dot, [x[0], x[1]])?,
            Op::Convolution(conv) => {
                let window = conv.window.iter().map(Into::into).collect();
                self.convolution(*conv, window, [x[0], x[1]])?
            }
            Op::Sort { dimension, .. } => return self.sort(op, dimension, x, regions),
            Op::TopK { k } => return self.top_k(x[0], k.into()),
            Op::SelectAndScatter(window) => self.select_and_scatter(window, x, regions)?,
            Op::BatchNorm { kind: BatchNormKind::Inference, .. }
                if !x[1..].iter().any(|&it| self.varies(it)) =>
            {
                return self.emit_sized(op, x, regions, self.shape(x[0]));
            }
            Op::Fft { ref lengths, .. } => {
                let batch = rank.saturating_sub(lengths.len());
                return self.on_batch(op, x, regions, batch);
            }
            Op::TriangularSolve { left_side, .. }
            | Op::Linalg(Routine::TriangularSolve { left_side, .. }) => {
                self.solve(op, x, left_side, carried)?
            }
            Op::CustomCall(ref call)
                if let Some(Routine::TriangularSolve { left_side, .. }) =
                    Routine::with_target(&call.target)
                        .find(|it| it.is_meant_by(call, self.b.tensor(x[0]))) =>
            {
                self.solve(op.clone(), x, left_side, carried)?
            }
            Op::Cholesky { .. } => {
                return self.on_batch(op, x, regions, rank.saturating_sub(2));
            }
            Op::Linalg(routine) => {
                return self.on_batch(op, x, regions, routine.batch_rank(self.b.tensor(x[0])));
            }
            Op::CustomCall(ref call) if super::is_annotation(call) => {
                return Ok(x[..call.results.len()].into());
            }
            Op::CustomCall(ref call) if let Some(routine) = factorization(call) => {
                let (batch, x) = self.common_batch(x, routine.batch_rank(self.b.tensor(x[0])))?;
                let results = self.b.try_emit(op, &x, regions)?;
                self.b.annotate(carried);
                return Ok(self.with_batch(&results, &batch));
            }
            _ => return Err(self.refused("an extent")),
        };
        Ok(single.into())
    }

    /// Emits a `dynamic_*` op. The sizes that its last operands give may vary.
    pub(super) fn dynamic(&mut self, op: &DynamicOp, dtype: DType) -> Result<Values> {
        let (x, shapes) = self.operands.split_at(op.data_operands());
        let lists: Vec<Vec<Size>> = shapes.iter().map(|&shape| self.sizes(shape)).try_collect()?;
        let first = lists[0].clone();
        if !matches!(op, DynamicOp::Pad | DynamicOp::Conv(_)) {
            first
                .iter()
                .try_for_each(|size| self.require(size.reaches(0), "the size {0} is negative", &[size]))?;
        }
        let result = match op.clone() {
            DynamicOp::BroadcastInDim { dimensions } => self.broadcast(x[0], first, dimensions)?,
            DynamicOp::Reshape => self.reshape(x[0], first)?,
            DynamicOp::Gather { dims, .. } => self.gather(&dims, [x[0], x[1]], &first)?,
            DynamicOp::Iota { dimension } => {
                let ty = TensorType { dtype, shape: first.iter().map(Size::capacity).collect() };
                return self.emit_sized(Op::Iota { ty, dimension }, &[], Vec::new(), first);
            }
            DynamicOp::Pad => {
                let interior = self.extents(shapes[2]).map_err(|_| self.refused("a count of holes"))?;
                let axes = itertools::izip!(first, lists[1].clone(), interior).collect_vec();
                self.pad(x[0], x[1], &axes)?
            }
            DynamicOp::Conv(conv) => {
                require!(first.len() == 2 * conv.window.len(), self.misfit());
                let padded = |(axis, edges): (&WindowAxis, &[Size])| Sliding {
                    low: edges[0].clone(),
                    high: edges[1].clone(),
                    ..axis.into()
                };
                let window = conv.window.iter().zip(first.chunks(2)).map(padded).collect();
                self.convolution(conv, window, [x[0], x[1]])?
            }
        };
        Ok(result.into())
    }

    /// Emits a loop or a branch. Its results have the sizes of its carries, or those of its first branch.
    pub(super) fn control_flow(&mut self, op: Op) -> Result<Values> {
        let is_loop = op == Op::While;
        let mut shapes = is_loop.then(|| self.operands.iter().map(|&it| self.shape(it)).collect_vec());
        let mut regions = Vec::new();
        for (position, region) in self.regions.iter().enumerate() {
            let (mut b, mut known, params) =
                self.open_region(region, self.b.types(if is_loop { self.operands } else { &[] }))?;
            let first_symbol = known.symbols().all().len();
            let mut results = inline(&mut b, &mut known, &region.body, &params)?;
            let found = results.iter().map(|&it| known.shape(&b, it)).collect_vec();
            let is_measured_here = |size: &Size| size.mentions(&|number| number >= first_symbol);
            require!(
                !found.iter().flatten().any(is_measured_here),
                self.refused("a result whose extent depends on data, and")
            );
            if !is_loop || position == 1 {
                let mut site = Site {
                    b: &mut b,
                    known: &mut known,
                    inst: self.inst,
                    operands: &[],
                    regions: &[],
                    declared: &[],
                };
                for (result, wanted) in results.iter_mut().zip(shapes.get_or_insert(found)) {
                    *result = site.reshaped_to(*result, wanted)?;
                }
            }
            regions.push(Region::live(known.finish(b, &results), region.captures.clone()));
        }
        let results = self.b.try_emit(op, self.operands, regions)?;
        Ok(results
            .iter()
            .zip(shapes.unwrap_or_default())
            .map(|(&result, shape)| self.sized(result, shape))
            .collect())
    }

    /// Makes static each axis of the results that their declared types have so.
    pub(super) fn as_declared(&mut self, mut results: Values) -> Result<Values> {
        for (result, declared) in
            results.iter_mut().zip(self.declared).filter(|it| self.varies(*it.0)).collect_vec()
        {
            let declared = declared.as_array().map(|ty| ty.shape).unwrap_or_default();
            let wanted = self
                .shape(*result)
                .into_iter()
                .zip(declared)
                .map(|(size, known)| known.map_or(size, Size::from));
            *result = self.reshaped_to(*result, &wanted.collect_vec())?;
        }
        Ok(results)
    }

    /// Emits what a shorthand has been expanded into, unless that has taken the capacities for the sizes.
    pub(super) fn expansion(&mut self, body: &Body) -> Result<Values> {
        let has_extents = |inst: &Inst| match &inst.op {
            Op::Constant(literal) => literal.ty().rank() > 0,
            op => matches!(
                op,
                Op::Iota { .. }
                    | Op::BroadcastInDim { .. }
                    | Op::Reshape { .. }
                    | Op::Slice { .. }
                    | Op::Gather { .. }
            ),
        };
        require!(!body.insts.iter().any(has_extents), self.refused("an extent"));
        let mut rewriter = Rewriter::new(body, self.operands);
        for inst in &body.insts {
            let results = self.emit_with(
                inst.op.clone(),
                &rewriter.all(&inst.operands),
                rewriter.regions(inst),
                Attributes::new(),
            )?;
            rewriter.bind(&inst.results, &results);
        }
        Ok(rewriter.results())
    }
}
