//! Arrays that have a type and no data.

use super::array::{Repr, Tracer};
use super::trace::{lift, trace_at};
use super::{Array, Tree};
use crate::arguments::Shape;
use crate::common::*;
use tracelo_runtime::tensor::addressable;

/// An array with no data: JAX's `ShapeDtypeStruct`. It can stand for an argument of [`eval_shape`],
/// [`Jit::lower`](crate::Jit::lower) or [`Jit::compile`](crate::Jit::compile).
#[track_caller]
pub fn placeholder(shape: impl Shape, dtype: DType) -> Array {
    let origin = Location::caller();
    match shape.extents().and_then(|shape| addressable(TensorType { dtype, shape })) {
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
    let location = Location::caller();
    let (result, _) = trace_at(&location, x, |x| f(&x))?;
    Ok(result.map_leaves(Array::without_data))
}

impl Array {
    pub(super) fn without_data(&self) -> Array {
        let (origin, shapes_read) = match &self.repr {
            Repr::Traced(tracer) => (tracer.origin.clone(), tracer.shapes_read.clone()),
            _ => (Location::Unknown, None),
        };
        let placeholder = |ty: &TensorType| {
            let tracer = Tracer {
                varying: self.varying_axes(),
                shapes_read,
                ..Tracer::placeholder(ty.clone(), origin)
            };
            Array::from(Repr::Traced(tracer))
        };
        self.ty().map_or_else(|_| self.clone(), |ty| placeholder(ty).weak_if(self.weak))
    }
}
