//! Makes every shape static in each public function whose parameters are static.
//!
//! The pass assumes that `expand-quantized` has run. Shapes are computed by ordinary ops on small integers, so it
//! inlines calls and constant-folds those ops as it goes. Then each `dynamic_*` op becomes its static counterpart, each
//! `shape_assertion` holds or fails, and a `case` on the platform becomes one branch. A shape that depends on data is
//! an error, except to [`bounded`].
//!
//! ```mlir
//! %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<3xf32>) -> tensor<i32>
//! %shape = stablehlo.reshape %n : (tensor<i32>) -> tensor<1xi32>
//! %0 = stablehlo.dynamic_iota %shape, dim = 0 : ... -> tensor<?xf32>    =>    %0 = stablehlo.iota : tensor<3xf32>
//! ```

mod bounded;
mod custom_calls;
mod slices;

pub(crate) use bounded::{bounded, largest_extents};

use self::bounded::Known;
use super::expand_custom_calls::is_annotation;

use super::simplify::check_inlined_size;
use super::symbol_dce;
use crate::common::*;
use crate::interpret;
use crate::ir::*;
use crate::lower::expand_shorthand;

/// A shape has at most one extent for each axis, and a padding two.
const MOST_FOLDED_ELEMENTS: usize = 2 * MAX_NESTING;

pub(super) fn run(program: &Program) -> Result<Program> {
    let is_ready =
        |it: &Function| it.public && it.body.is_open() && !it.param_types().iter().any(Type::is_open);
    let mut program = program.clone();
    if !program.functions.iter().any(is_ready) {
        return Ok(program);
    }
    for function in program.functions.iter_mut().filter(|function| is_ready(function)) {
        *function = refined(function, function.param_types())?;
    }
    symbol_dce::run(&program)
}

/// Returns the function, specialized for parameters of these types.
pub(super) fn refined(function: &Function, params: Vec<Type>) -> Result<Function> {
    check_inlined_size(function, &mut BodyCache::default())?;
    let mut b = Builder::default();
    let params = b.params(params);
    let results = inline(&mut b, &mut Known::default(), &function.body, &params)?;
    Ok(Function { body: remove_dead_code(b.finish(&results)).into(), ..function.clone() })
}

fn inline(b: &mut Builder, known: &mut Known, body: &Body, arguments: &[Value]) -> Result<Values> {
    let mut rewriter = Rewriter::new(body, arguments);
    for inst in &body.insts {
        b.location = inst.location.clone();
        let (operands, regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        let (name, declared) = (inst.op.written_name(), body.types(&inst.results));
        let mut site = Site { b, known, inst, operands: &operands, regions: &regions, declared: &declared };
        let results =
            site.refine().and_then(|it| site.as_declared(it)).map_err(|error| error.at(&inst.location))?;
        let (declared, actual) = (Type::Tuple(declared.into()), Type::Tuple(b.types(&results).into()));
        let misfit = || type_error!("{name}: for these shapes it gives {actual}, but it declares {declared}");
        require!(declared.admits(&actual), misfit().at(&inst.location));
        rewriter.bind(&inst.results, &results);
    }
    Ok(rewriter.results())
}

/// One instruction, with inputs that are static already.
struct Site<'a, 'b> {
    b: &'a mut Builder,
    known: &'a mut Known<'b>,
    inst: &'a Inst,
    operands: &'a [Value],
    regions: &'a [Region],
    declared: &'a [Type],
}

impl<'b> Site<'_, 'b> {
    fn refine(&mut self) -> Result<Values> {
        let (operands, types) = (self.operands, self.b.types(self.operands));
        let mut op = match self.inst.op.foreign_name().map(|name| &**name) {
            Some("stablehlo.real_dynamic_slice") => return self.real_dynamic_slice(),
            Some("stablehlo.set_dimension_size") => return self.set_dimension_size(),
            Some(name) => return self.shorthand(name),
            None => self.inst.op.meaning().fitted(&types, self.declared),
        };
        let selector = operands.first().and_then(|&first| Some(self.b.splat(first)?.bits_at(0) as usize));
        match &mut op {
            Op::Composite(composite)
                if let Some(op) = composite.as_op()
                    && let Ok(results) = self.emit(op, operands) =>
            {
                return Ok(results);
            }
            Op::Call { .. }
                if let Some(routine) = self.inst.called_routine()
                    && let Ok(results) = self.emit(Op::Linalg(routine), operands)
                    // A pass of MLIR may have removed the results that nothing reads.
                    && results.len() == self.declared.len() =>
            {
                return Ok(results);
            }
            Op::Call { .. } | Op::Composite(_) => return self.inline(0, operands),
            Op::If if let Some(selector) = selector => return self.inline(usize::from(selector == 0), &[]),
            Op::Case if let Some(index) = selector => {
                return self.inline(index.min(self.regions.len().saturating_sub(1)), &[]);
            }
            Op::CustomCall(call) => return self.custom_call(call),
            Op::While | Op::If | Op::Case
                if self.known.has_symbols() && self.regions.iter().any(|it| it.body.is_open()) =>
            {
                return self.control_flow(op);
            }
            Op::Dynamic { op: dynamic, ty } => {
                let (data, shapes) = operands.split_at(dynamic.data_operands());
                match shapes.iter().map(|&shape| self.known(shape)).collect::<Option<Vec<_>>>() {
                    Some(shapes) => return self.emit(dynamic.twin(&shapes, ty.dtype)?, data),
                    None if self.known.has_symbols()
                        && (shapes.iter().all(|&it| self.sizes(it).is_ok())
                            || data.iter().any(|&it| self.varies(it))) =>
                    {
                        return self.dynamic(dynamic, ty.dtype);
                    }
                    None => require!(!self.declared[0].is_open(), self.depends_on_data()),
                }
            }
            Op::Collective(collective) if self.declared.iter().any(Type::is_symbolic) => {
                use CollectiveKind::{AllGather, ReduceScatter};
                if let AllGather { count, .. } | ReduceScatter { count, .. } = &mut collective.kind {
                    *count = collective.groups.first().map_or(1, Vec::len);
                }
            }
            Op::Rng { shape, .. } if self.declared.iter().any(Type::is_open) => {
                *shape = self.extents(*operands.last().ok_or_else(|| self.misfit())?)?
            }
            Op::Recv { .. } | Op::Infeed { .. } | Op::RngBitGenerator { .. } => {
                require!(!self.declared.iter().any(Type::is_open), self.depends_on_data());
            }
            _ => {}
        }
        let regions = self.regions.iter().map(|region| self.region(&op, region)).try_collect()?;
        self.emit_with(op, operands, regions, self.inst.attributes.clone())
    }

    fn inline(&mut self, region: usize, arguments: &[Value]) -> Result<Values> {
        let misfit = || type_error!("{}: its region does not take its operands", self.inst.op.written_name());
        let region = self.regions.get(region).ok_or_else(misfit)?;
        let (declared, given) = (region.body.types(region.arguments()), self.b.types(arguments));
        require!(Type::Tuple(declared.into()).admits(&Type::Tuple(given.into())), misfit());
        inline(self.b, self.known, &region.body, &[arguments, &region.captures].concat())
    }

    fn shorthand(&mut self, name: &str) -> Result<Values> {
        // Only the ops that broadcast need their result's extents, and those are the operands' extents other than 1.
        let shapes = self.operands.iter().filter_map(|&operand| self.b.ty(operand).as_tensor()).collect_vec();
        let guess = |mut ty: OpenType| {
            for (back, extent) in ty.shape.iter_mut().rev().enumerate() {
                let aligned = shapes.iter().filter_map(|operand| operand.shape.iter().nth_back(back));
                extent.get_or_insert(aligned.copied().find(|&extent| extent != 1).unwrap_or(1));
            }
            ty
        };
        let results = self.declared.iter().map(|ty| ty.map_arrays(&mut { guess })).collect_vec();
        let arguments = |region: &Region| region.body.types(region.arguments());
        if let ("sdy.named_computation", [_]) = (name, self.regions) {
            return self.inline(0, self.operands);
        }
        let regions: Vec<_> = self.regions.iter().map(|it| self.rebuilt(it, arguments(it))).try_collect()?;
        if !self.operands.iter().any(|&operand| self.varies(operand)) {
            return expand_shorthand(self.b, name, &self.inst.attributes, self.operands, &regions, &results);
        }
        require!(regions.is_empty(), self.misfit());
        let mut apart = Builder::at(self.b.location.clone());
        let params = apart.params(self.b.types(self.operands));
        let results = expand_shorthand(&mut apart, name, &self.inst.attributes, &params, &[], &results)?;
        self.expansion(&apart.finish(&results))
    }

    fn region(&self, op: &Op, region: &Region) -> Result<Region> {
        let (declared, types) = (region.body.types(region.arguments()), self.b.types(self.operands));
        match op {
            _ if !region.body.is_open() => Ok(region.clone()),
            Op::While if declared.len() == types.len() => self.rebuilt(region, types),
            Op::Manual(manual) => {
                let local = |(ty, sharding): (&Type, &TensorSharding)| {
                    ty.map_arrays(&mut |mut ty| {
                        for (extent, dim) in ty.shape.iter_mut().zip(sharding.along(&manual.axes).dims) {
                            *extent = extent.map(|whole| whole / sharding.mesh.parts(&dim.axes));
                        }
                        ty
                    })
                };
                self.rebuilt(region, types.iter().zip(&manual.inputs).map(local).collect())
            }
            _ => self.rebuilt(region, declared),
        }
    }

    /// Rebuilds the region for `arguments` of these types.
    fn rebuilt(&self, region: &Region, arguments: Vec<Type>) -> Result<Region> {
        let (mut inner, mut known, params) = self.open_region(region, arguments)?;
        let results = inline(&mut inner, &mut known, &region.body, &params)?;
        Ok(Region::live(known.finish(inner, &results), region.captures.clone()))
    }

    /// Starts to rebuild a region. Returns what stands for its parameters, which is a constant where one is known.
    fn open_region(&self, region: &Region, arguments: Vec<Type>) -> Result<(Builder, Known<'b>, Vec<Value>)> {
        let is_static = arguments.len() == region.arguments().len() && !arguments.iter().any(Type::is_open);
        require!(is_static, unsupported!("{}: its region's types stay unknown", self.inst.op.written_name()));
        let mut inner = Builder::at(self.b.location.clone());
        let mut params = inner.params(arguments.into_iter().chain(self.b.types(&region.captures)));
        // Older exports pass their dimension variables through a loop unchanged.
        let step = self.regions.get(1).filter(|_| *self.inst.op.meaning() == Op::While).map(|it| &it.body);
        let carry = |carry: usize| {
            step.map(|step| (self.operands[carry], step.results.get(carry) == step.params.get(carry)))
        };
        let captures = region.captures.iter().map(|&capture| Some((capture, true)));
        let outer = (0..region.arguments().len()).map(carry).chain(captures).collect_vec();
        let known = self
            .known
            .inside(params.iter().zip(&outer).filter_map(|(&param, it)| it.map(|it| (param, it.0, it.1))));
        for (param, outer) in params.iter_mut().zip(outer) {
            let constant = outer.filter(|it| it.1).and_then(|it| self.known(it.0));
            *param = constant.map_or(*param, |constant| inner.constant(constant));
        }
        Ok((inner, known, params))
    }

    fn emit(&mut self, op: Op, operands: &[Value]) -> Result<Values> {
        self.emit_with(op, operands, Vec::new(), Attributes::new())
    }

    fn emit_with(
        &mut self,
        mut op: Op,
        operands: &[Value],
        regions: Vec<Region>,
        carried: Attributes,
    ) -> Result<Values> {
        if operands.iter().chain(regions.iter().flat_map(|it| &it.captures)).any(|&it| self.varies(it)) {
            return self.on_varying(op, operands, regions, carried);
        }
        // Slices of one element along an empty axis are right only if there are none of them.
        if let Op::Gather { dims, slice_sizes, .. } = &mut op
            && let [Type::Tensor(x), Type::Tensor(indices)] = &self.b.types(operands)[..]
            && indices.len() == 0
        {
            for (axis, (size, &extent)) in slice_sizes.iter_mut().zip(&x.shape).enumerate() {
                if dims.collapsed_dims.contains(&axis) || dims.operand_batching_dims.contains(&axis) {
                    *size = extent.min(*size);
                }
            }
        }
        let is_foldable =
            op.is_elementwise() || op.is_view() || matches!(op, Op::Concatenate { .. } | Op::Iota { .. });
        let axis = if let Op::GetDimensionSize { dimension } = op { Some(dimension) } else { None };
        let results = self.b.try_emit(op, operands, regions)?;
        self.b.annotate(carried);
        self.b.shard(self.inst.shardings.clone());
        if let Some(axis) = axis {
            return Ok(self.b.extent(operands[0], axis).into());
        }
        let inputs = (is_foldable && is_shape_like(self.b.ty(results[0])))
            .then(|| operands.iter().map(|&it| self.known(it)).collect::<Option<Vec<_>>>());
        if matches!(inputs, Some(None)) && self.known.has_symbols() {
            return self.follow_integers(results[0]).map(Values::from);
        }
        let (Some(Some(inputs)), Some(inst)) = (inputs, self.b.insts.last()) else { return Ok(results) };
        let folded = interpret::fold(&inst.op, &inputs)?;
        Ok(self.b.constant(folded).into())
    }

    /// Returns the value's elements, if it is a small constant of integers or booleans.
    fn known(&self, value: Value) -> Option<Tensor> {
        self.b.literal(value).filter(|_| is_shape_like(self.b.ty(value)))?.to_tensor().ok()
    }

    fn integers(&self, value: Value) -> Result<Vec<i64>> {
        Ok(self.known(value).ok_or_else(|| self.depends_on_data())?.to_indices()?)
    }

    fn extents(&self, value: Value) -> Result<Dims> {
        let negative = |size| invalid!("{}: the size {size} is negative", self.inst.op.written_name());
        self.integers(value)?.into_iter().map(|size| size.try_into().map_err(|_| negative(size))).collect()
    }

    fn depends_on_data(&self) -> Error {
        if self.operands.iter().any(|&it| self.varies(it) || self.sizes_vary(it)) {
            return self.refused("a shape that depends on data, or a size of this kind");
        }
        let name = self.inst.op.written_name();
        unsupported!("{name}: its shape depends on data, not only on the shapes of the inputs")
    }

    fn misfit(&self) -> Error {
        let (name, operands) = (self.inst.op.written_name(), Type::Tuple(self.b.types(self.operands).into()));
        type_error!("{name} cannot take {operands} with these attributes and results")
    }
}

fn is_shape_like(ty: &Type) -> bool {
    ty.as_tensor().is_some_and(|ty| !ty.dtype.real().is_float() && ty.len() <= MOST_FOLDED_ELEMENTS)
}
