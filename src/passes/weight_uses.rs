//! Follows a program's constant weights to the products, convolutions and gathers that read them, for `Module::quantize`.
//!
//! Extents may be unknown here. A weight is followed through views, conversions, loops and branches, and through calls once they
//! are inlined.

use super::simplify::check_inlined_size;
use super::walk::{replace_ops, rewrite_functions};
use crate::common::*;
use crate::ir::*;

/// A smaller constant is not worth a loss of precision.
const FEWEST_WEIGHTS: usize = 4096;
/// With shorter rows, the scales would take much of what is saved.
const LEAST_DEPTH: usize = 32;

/// A constant as a stack of matrices. Each row of those is summed over or looked up as a whole.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Matrices {
    pub literal: Literal,
    /// The constant's axes that run along a row.
    pub contracted: Dims,
    /// Whether its first axis runs over layers.
    pub is_stacked: bool,
}

/// An op that reads a weight.
pub(crate) struct WeightUse {
    pub matrices: Matrices,
    /// The scalar that says which of the stack's matrices is read.
    pub layer: Option<Value>,
    /// The position of the operand that the weight multiplies, and its axes that meet the contracted ones. A gather has none.
    pub input: Option<(usize, Dims)>,
}

pub(crate) trait WeightRewrite {
    /// Returns what takes a constant's place, as `f32`.
    fn constant(&mut self, _: &mut Builder, _: &Literal) -> Result<Option<Value>> {
        Ok(None)
    }

    /// Comes before `inst` is written, and may change its `operands`.
    fn before_use(
        &mut self,
        b: &mut Builder,
        inst: &Inst,
        operands: &mut [Value],
        used: &WeightUse,
    ) -> Result<()>;
}

/// What a value shows of a constant.
#[derive(Clone)]
struct Origin {
    literal: Literal,
    /// The constant's axis that each of the value's is. One of extent 1 is none.
    axes: Vec<Option<usize>>,
    layer: Option<Value>,
    /// The value before it was rounded to the constant's own type, if the constant has been replaced.
    unrounded: Option<Value>,
}

impl Matrices {
    /// The constant's axes in the order of `[layers, rows, depth]`.
    pub fn order(&self) -> Dims {
        (0..self.literal.ty().rank())
            .filter(|axis| !self.contracted.contains(axis))
            .chain(self.contracted.iter().copied())
            .collect()
    }

    pub fn shape(&self) -> [usize; 3] {
        let ty = self.literal.ty();
        let (layers, depth) = (
            if self.is_stacked { ty.shape[0] } else { 1 },
            self.contracted.iter().map(|&axis| ty.shape[axis]).product(),
        );
        [layers, ty.len() / layers / depth, depth]
    }
}

/// Inlines the calls that lead to a product or a gather, wherever the callee has just the types of its call.
pub(crate) fn with_layers_inlined(program: &Program) -> Result<Program> {
    let mut sizes = BodyCache::default();
    program.functions.iter().try_for_each(|function| check_inlined_size(function, &mut sizes))?;
    let reads = |op: &Op| {
        matches!(
            op.meaning(),
            Op::DotGeneral(_)
                | Op::Convolution(_)
                | Op::Gather { .. }
                | Op::DynamicSlice { .. }
                | Op::Dynamic { .. }
        )
    };
    let is_wanted = |inst: &Inst| {
        matches!(inst.op.meaning(), Op::Call { .. })
            && inst.called_routine().is_none()
            && inst.shardings.is_none()
            && inst.find_op(reads).is_some()
    };
    let inlined = replace_ops(program, is_wanted, |b, rewriter, inst| {
        let (caller, callee) = (rewriter.source, &inst.regions[0].body);
        let fits = caller.types(&inst.operands) == callee.types(&callee.params)
            && caller.types(&inst.results) == callee.types(&callee.results);
        Ok(fits.then(|| rewriter.inline(b, inst, callee)))
    })?;
    super::symbol_dce::run(&inlined)
}

pub(crate) fn rewrite_weights(program: &Program, rewrite: &mut impl WeightRewrite) -> Result<Program> {
    rewrite_functions(program, |body| rewritten(body, FxHashMap::default(), rewrite))
}

fn rewritten(
    body: &Body,
    mut origins: FxHashMap<Value, Origin>,
    rewrite: &mut impl WeightRewrite,
) -> Result<Arc<Body>> {
    let rewritten = body.rewrite(|b, rewriter, inst| -> Result<_> {
        let (mut operands, mut regions) = (rewriter.all(&inst.operands), rewriter.regions(inst));
        if let Op::Constant(literal) = &inst.op
            && literal.as_splat().is_none()
            && literal.ty().len() >= FEWEST_WEIGHTS
            && matches!(literal.ty().dtype, DType::F32 | DType::BF16 | DType::F16)
        {
            let (axes, unrounded) = (
                literal.ty().shape.iter().enumerate().map(|(axis, &it)| (it > 1).then_some(axis)),
                rewrite.constant(b, literal)?,
            );
            origins.insert(
                inst.result(),
                Origin { literal: literal.clone(), axes: axes.collect(), layer: None, unrounded },
            );
            return Ok(unrounded.map(|it| b.convert(it, literal.ty().dtype).into()));
        } else if let Some(origin) =
            inst.operands.first().and_then(|it| origins.get(it)?.viewed(b, body, inst, &operands))
        {
            let widened = origin.unrounded.filter(|_| inst.op == Op::Convert(DType::F32));
            origins.insert(inst.result(), origin);
            return Ok(widened.map(Values::from));
        } else if inst.op.meaning().is_control_flow() {
            for (new, old) in regions.iter_mut().zip(&inst.regions) {
                new.body = rewritten(&old.body, passed_in(inst, old, &origins), rewrite)?;
            }
        } else if let Some(used) = weight_use(body, inst, &origins) {
            rewrite.before_use(b, inst, &mut operands, &used)?;
        }
        let results = b.append(inst.op.clone(), operands, regions, body.types(&inst.results));
        b.annotate(inst.attributes.clone());
        b.shard(inst.shardings.clone());
        Ok(Some(results))
    })?;
    Ok(remove_dead_code(rewritten).into())
}

/// Returns the origins of a region's captures, and of the carries that a loop leaves as they are.
fn passed_in(inst: &Inst, region: &Region, origins: &FxHashMap<Value, Origin>) -> FxHashMap<Value, Origin> {
    let (carries, captured) = region.body.params.split_at(region.arguments().len());
    let step = &inst.regions[inst.regions.len() - 1].body;
    let carried = carries
        .iter()
        .zip(&inst.operands)
        .enumerate()
        .filter(|(at, _)| step.results.get(*at) == step.params.get(*at));
    let passed = carried.map(|it| it.1).chain(captured.iter().zip(&region.captures));
    let own = |(&inner, outer)| {
        Some((
            inner,
            Origin { unrounded: None, ..origins.get(outer).filter(|it| it.layer.is_none())?.clone() },
        ))
    };
    passed.filter_map(own).collect()
}

impl Origin {
    /// Returns the origin of the result of an op whose first operand this is. `operands` are its new ones.
    fn viewed(&self, b: &mut Builder, body: &Body, inst: &Inst, operands: &[Value]) -> Option<Self> {
        let (from, to) =
            (body.ty(inst.operands[0]).as_tensor()?, body.ty(*inst.results.first()?).as_tensor()?);
        let long = |ty: &TensorType| ty.shape.iter().copied().filter(|&it| it > 1).collect_vec();
        let is_one_layer = self.axes.first() == Some(&Some(0))
            && to.shape.first() == Some(&1)
            && to.shape[1..] == from.shape[1..];
        let without_first = || [&[None], &self.axes[1..]].concat();
        let (axes, layer) = match &inst.op {
            Op::Convert(DType::F32 | DType::BF16 | DType::F16) => return Some(self.clone()),
            Op::Transpose { permutation } => (permuted(&self.axes, permutation), self.layer),
            Op::BroadcastInDim { dimensions, .. } if !dimensions.is_sorted() => return None,
            Op::Reshape { .. } | Op::BroadcastInDim { .. } if long(from) == long(to) => {
                let mut own = self.axes.iter().copied().flatten();
                (to.shape.iter().map(|&it| if it > 1 { own.next() } else { None }).collect(), self.layer)
            }
            Op::DynamicSlice { .. } if is_one_layer => (without_first(), Some(operands[1])),
            Op::Slice { starts, .. } if is_one_layer => {
                (without_first(), Some(b.scalar(DType::I32, starts[0] as f64)))
            }
            _ => return None,
        };
        let unrounded = self.unrounded.map(|it| b.emit(inst.op.clone(), &[&[it], &operands[1..]].concat()));
        Some(Self { literal: self.literal.clone(), axes, layer, unrounded })
    }
}

fn weight_use(body: &Body, inst: &Inst, origins: &FxHashMap<Value, Origin>) -> Option<WeightUse> {
    let origin = |side: usize| origins.get(&inst.operands[side]);
    let op = match inst.op.meaning() {
        Op::Dynamic { op, .. } if let DynamicOp::Conv(conv) = &**op => &Op::Convolution(conv.clone().into()),
        op => op,
    };
    let (origin, axes, input): (_, Dims, _) = match op {
        Op::DotGeneral(dot) if dot.lhs_batching.is_empty() => {
            let (side, contracted) =
                (usize::from(origin(1).is_some()), [&dot.lhs_contracting, &dot.rhs_contracting]);
            let order = argsort(contracted[side]);
            (
                origin(side)?,
                permuted(contracted[side], &order),
                Some((1 - side, permuted(contracted[1 - side], &order))),
            )
        }
        Op::Convolution(conv) if conv.feature_group_count * conv.batch_group_count == 1 => {
            let [of_kernel, of_image] = [&conv.kernel, &conv.input]
                .map(|it| it.spatial.iter().copied().chain([it.feature]).collect());
            (origin(1)?, of_kernel, Some((0, of_image)))
        }
        Op::Gather { dims, .. } => {
            (origin(0)?, dims.operand_window_dims(body.ty(inst.operands[0]).rank()), None)
        }
        Op::Dynamic { op, .. } if let DynamicOp::Gather { dims, .. } = &**op => {
            (origin(0)?, dims.operand_window_dims(body.ty(inst.operands[0]).rank()), None)
        }
        _ => return None,
    };
    let contracted = axes.iter().filter_map(|&axis| origin.axes[axis]).collect();
    let matrices =
        Matrices { literal: origin.literal.clone(), contracted, is_stacked: origin.layer.is_some() };
    (matrices.shape()[2] >= LEAST_DEPTH).then_some(WeightUse { matrices, layer: origin.layer, input })
}
