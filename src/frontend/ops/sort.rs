//! Sorting.

use crate::frontend::common::*;
use crate::frontend::{lax, where_};
use crate::ir::*;

/// Whether each element of `a` comes before that of `b` in the order of [`Array::sort`], in which the two zeros are
/// equal and NaN is last. It is a comparison for [`lax::sort`].
pub fn precedes(a: &Array, b: &Array) -> Array {
    lift(|| {
        let [a, b] = &align("sort", [a.clone(), b.clone()], std::convert::identity)?;
        if !a.ty()?.dtype.is_float() {
            return Ok(a.lt(b));
        }
        let canonical = |x: &Array| where_(x.is_nan(), f64::NAN, where_(x.equal(0), 0, x));
        let compare = Op::Compare { direction: Direction::Lt, compare_type: CompareType::TotalOrder };
        emit(compare, [&canonical(a), &canonical(b)])
    })
}

impl Array {
    /// Sorts along an axis, in increasing order with NaN last.
    #[track_caller]
    pub fn sort(&self, axis: impl Int) -> Array {
        lift(|| Ok(lax::sort(self, axis, precedes)))
    }

    /// The `i32` indices that [`sort`](Self::sort) the array. Equal elements keep their order.
    #[track_caller]
    pub fn argsort(&self, axis: impl Int) -> Array {
        lift(|| {
            let indices = lax::iota(self.check()?.dims(), arguments::axis(axis, self.ndim())?, DType::I32);
            Ok(lax::sort(&(self.clone(), indices), axis, |a, b| precedes(&a.0, &b.0)).1)
        })
    }

    /// The `k` largest elements along the last axis, largest first, and their `i32` indices.
    #[track_caller]
    pub fn top_k(&self, k: usize) -> (Array, Array) {
        lift(|| -> Result<_> {
            let mut results = emit_with(Op::TopK { k }, [self], &[])?;
            Ok((results.remove(0), results.remove(0)))
        })
    }
}
