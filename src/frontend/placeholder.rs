//! Arrays that have a type and no data.

use super::array::Tracer;
use crate::frontend::common::*;

/// An array with no data: JAX's `ShapeDtypeStruct`. It can stand for an argument of [`eval_shape`],
/// [`Jit::lower`](crate::Jit::lower) or [`Jit::compile`](crate::Jit::compile). Its extents may be [symbolic](crate::Extent).
#[track_caller]
pub fn placeholder(shape: impl Shape, dtype: DType) -> Array {
    let origin = Location::caller();
    match shape.dims().and_then(|shape| traceable(TensorType { dtype, shape })) {
        Ok(ty) => Repr::Traced(Tracer::placeholder(ty, origin)).into(),
        Err(error) => lift(|| Err(error)),
    }
}

/// What `f(x)` would give, as [placeholders](placeholder). Nothing is computed.
///
/// ```
/// # use tracelo::prelude::*;
/// let layer = eval_shape(|key| nn::Linear::new(key, 1 << 20, 1 << 20), &random::key(0))?;
/// assert_eq!(layer.weight.size(), 1 << 40);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn eval_shape<In: Tree, Out: Tree>(f: impl FnOnce(&In) -> Out, x: &In) -> Result<Out> {
    Ok(without_data(&trace_at(&Location::caller(), x, |x| f(&x))?.0))
}

/// Returns the tree with a placeholder for each leaf that is not poisoned.
pub(super) fn without_data<T: Tree>(tree: &T) -> T {
    tree.map_leaves(|leaf| {
        let Ok(ty) = leaf.ty() else { return leaf.clone() };
        let mut tracer = Tracer::placeholder(ty.clone(), Location::Unknown);
        if let Repr::Traced(Tracer { origin, varying, .. }) = leaf.repr.clone() {
            tracer = Tracer { origin, varying, ..tracer };
        }
        Array::from(Repr::Traced(tracer)).weak_if(leaf.weak)
    })
}
