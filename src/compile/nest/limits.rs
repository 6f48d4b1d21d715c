//! How much of each array is computed and stored, in a function whose extents vary.

use crate::common::*;
use crate::ir::*;

/// The sizes of a block that starts at an array's first element. A buffer holds such a block densely.
pub(crate) type Extents = Arc<[Size]>;

/// The values of a body that are limited to a block of their capacity.
#[derive(Clone, Default)]
pub(crate) struct Limits {
    /// The part of each value that is needed, unless that is all of it. Any other element may be anything.
    pub needed: FxHashMap<Value, Extents>,
    /// The values whose buffers were made for other extents than the needed ones: parameters, and second names for a buffer.
    pub stored: FxHashMap<Value, Extents>,
}

impl Limits {
    pub fn needed(&self, body: &Body, value: Value) -> Extents {
        self.needed.get(&value).cloned().unwrap_or_else(|| whole(body, value))
    }

    /// The extents of the buffer of a value that is stored.
    pub fn stored(&self, body: &Body, value: Value) -> Extents {
        self.stored.get(&value).cloned().unwrap_or_else(|| self.needed(body, value))
    }

    pub fn is_empty(&self) -> bool {
        self.needed.is_empty() && self.stored.is_empty()
    }

    /// Whether this is a shift that leaves every needed element as it is.
    pub fn is_unchanged_by(&self, body: &Body, inst: &Inst) -> bool {
        let Op::Bounded(Bounded::Shift { axes, .. }) = &inst.op else { return false };
        let keeps = |(axis, needed): (&Option<Shift>, &Size)| {
            axis.as_ref()
                .is_none_or(|it| !it.moves() && (inst.operands.len() == 1 || needed.is_at_most(&it.size)))
        };
        axes.iter().zip(&*self.needed(body, inst.result())).all(keeps)
    }
}

/// A value's static extents. One that is no array has none.
pub(crate) fn whole(body: &Body, value: Value) -> Extents {
    body.ty(value).as_tensor().map_or(&[][..], |ty| &ty.shape).iter().map(|&it| it.into()).collect()
}

/// Returns the size of an axis beyond which `value` has only the neutral elements of the reduction that reads it.
fn neutral_beyond(body: &Body, value: Value, axis: usize) -> Option<Size> {
    let inst = body.definition(value)?;
    let source = match &inst.op {
        Op::Bounded(Bounded::Shift { axes, is_neutral: true }) => {
            return axes[axis].as_ref().filter(|it| !it.moves()).map(|it| it.size.clone());
        }
        Op::Convert(_) | Op::Unary(UnaryOp::Real | UnaryOp::Imag) => axis,
        Op::OptimizationBarrier if inst.operands.len() == 1 => axis,
        Op::Transpose { permutation } => permutation[axis],
        Op::Reshape { shape } => {
            let from = body.shape(inst.operands[0]);
            let before =
                |shape: &[usize], axis: usize| (shape[..axis].iter().product::<usize>(), shape[axis]);
            (0..from.len()).find(|&other| before(from, other) == before(shape, axis))?
        }
        _ => return None,
    };
    neutral_beyond(body, inst.operands[0], source)
}

/// Returns the size of a pair of axes that a product contracts.
pub(crate) fn contracted_size(body: &Body, inst: &Inst, axes: [usize; 2]) -> Size {
    let [left, right] = [0, 1].map(|side| neutral_beyond(body, inst.operands[side], axes[side]));
    left.filter(|left| right.as_ref() == Some(left)).unwrap_or(body.shape(inst.operands[1])[axes[1]].into())
}

/// Like [`reduced_shape`](super::reduced_shape), without the elements that change nothing.
pub(crate) fn reduced_sizes(body: &Body, inst: &Inst) -> Vec<Size> {
    match &inst.op {
        Op::DotGeneral(dot) => {
            let pairs = dot.lhs_contracting.iter().zip(&dot.rhs_contracting);
            pairs.map(|(&left, &right)| contracted_size(body, inst, [left, right])).collect()
        }
        Op::Reduce { dimensions } => {
            let along = |&axis: &usize| {
                let sizes =
                    inst.operands[..inst.results.len()].iter().map(|&it| neutral_beyond(body, it, axis));
                { sizes }
                    .all_equal_value()
                    .ok()
                    .flatten()
                    .unwrap_or(body.shape(inst.operands[0])[axis].into())
            };
            dimensions.iter().sorted().map(along).collect()
        }
        _ => super::reduced_shape(body, inst).into_iter().map_into().collect(),
    }
}

/// Returns the part of a scatter's updates that can reach the `needed` part of its results. Along an axis where those are
/// limited, a window must have one element or span the axis.
pub(crate) fn scattered_sizes(body: &Body, inst: &Inst, needed: &[Size]) -> Vec<Size> {
    let Op::Scatter { dims, .. } = &inst.op else { unreachable!("not a scatter") };
    let (indices, shape) = (inst.operands[inst.results.len()], body.shape(inst.results[0]));
    let mut sizes = whole(body, inst.operands[inst.results.len() + 1]).to_vec();
    for (axis, &along) in dims.operand_window_dims(shape.len()).into_iter().zip(&dims.window_dims) {
        if sizes[along] == shape[axis] as i64 {
            sizes[along] = needed[axis].clone();
        }
    }
    for (along, axis) in dims.index_axes(sizes.len()) {
        let batched = dims.indices_batching_dims.iter().position(|&other| other == axis);
        let batched = batched.map(|position| needed[dims.operand_batching_dims[position]].clone());
        sizes[along] =
            batched.or_else(|| neutral_beyond(body, indices, axis)).unwrap_or(sizes[along].clone());
    }
    sizes
}
