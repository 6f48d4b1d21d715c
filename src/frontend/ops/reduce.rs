//! Reductions and cumulative ops.

use crate::arguments::KeepDims;
use crate::frontend::common::*;
use crate::frontend::trace::site;
use crate::frontend::{lax, where_};
use crate::ir::*;
use tracelo_runtime::tensor::FloatFormat;

pub(in crate::frontend) fn combiner(op: BinaryOp, dtype: DType) -> Closure {
    Closure::closed(Builder::at(site()).combiner(op, dtype).body)
}

/// Returns the highest value of a dtype if `sign` is positive, and else the lowest.
pub(in crate::frontend) fn extreme(dtype: DType, sign: f64) -> Array {
    let finite = FloatFormat::of(dtype).filter(|format| !format.has_infinity());
    let magnitude = finite.map_or(f64::INFINITY, FloatFormat::max);
    let value = if dtype == DType::Bool { sign.max(0.0) } else { sign * magnitude };
    Array::from_tensor(Tensor::scalar(dtype, value))
}

/// Emits the identity element of `op`. It is a constant even in an eager op, so that the compiler can recognize it.
fn neutral(op: BinaryOp, dtype: DType) -> Result<Array> {
    let value = match op {
        BinaryOp::Max => extreme(dtype, -1.0),
        BinaryOp::Min => extreme(dtype, 1.0),
        BinaryOp::Mul | BinaryOp::And => Array::from_tensor(Tensor::scalar(dtype, 1.0)),
        _ => Array::from_tensor(Tensor::scalar(dtype, 0.0)),
    };
    emit(Op::Constant(value.tensor()?.clone().into()), [])
}

/// The type in which sums and products are formed, and the type of their result.
fn accumulation(dtype: DType) -> (DType, DType) {
    match dtype.kind() {
        _ if dtype.bits() >= 32 => (dtype, dtype),
        Kind::Bool | Kind::Signed => (DType::I32, DType::I32),
        Kind::Unsigned => (DType::U32, DType::U32),
        Kind::Float | Kind::Complex => (DType::F32, dtype),
    }
}

impl Array {
    fn reduced<A: Axes>(&self, op: BinaryOp, axes: &A) -> Result<Array> {
        let ty = self.ty()?;
        let dimensions = axes.select(ty.rank())?;
        if matches!(op, BinaryOp::Max | BinaryOp::Min) {
            self.require_elements(&dimensions)?;
        }
        let reduce = Op::Reduce { dimensions: dimensions.clone() };
        let result = emit_with(reduce, [self, &neutral(op, ty.dtype)?], &[combiner(op, ty.dtype)])?.remove(0);
        Ok(if A::KEEP { result.expand_dims(&dimensions[..]) } else { result })
    }

    fn require_elements(&self, axes: &[usize]) -> Result<()> {
        match axes.iter().find(|&&axis| self.dims()[axis] == 0) {
            Some(axis) => Err(no_extreme(self.ty()?, *axis)),
            None => Ok(()),
        }
    }

    fn accumulated(&self, reduce: impl FnOnce(&Array) -> Result<Array>) -> Result<Array> {
        let (wide, result) = accumulation(self.ty()?.dtype);
        cast(&reduce(&cast(self, wide)?)?, result)
    }

    /// The sum. Narrow floats accumulate in `f32`; bools and narrow integers give 32-bit integers.
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Array {
        lift(|| self.accumulated(|x| x.reduced(BinaryOp::Add, &axes)))
    }

    /// The product, in the types of [`sum`](Self::sum).
    #[track_caller]
    pub fn prod(&self, axes: impl Axes) -> Array {
        lift(|| self.accumulated(|x| x.reduced(BinaryOp::Mul, &axes)))
    }

    /// The largest element.
    #[track_caller]
    pub fn max(&self, axes: impl Axes) -> Array {
        lift(|| self.reduced(BinaryOp::Max, &axes))
    }

    /// The smallest element.
    #[track_caller]
    pub fn min(&self, axes: impl Axes) -> Array {
        lift(|| self.reduced(BinaryOp::Min, &axes))
    }

    /// Whether no element is zero.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Array {
        lift(|| self.astype(DType::Bool).reduced(BinaryOp::And, &axes))
    }

    /// Whether some element is not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Array {
        lift(|| self.astype(DType::Bool).reduced(BinaryOp::Or, &axes))
    }

    /// The arithmetic mean.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Array {
        lift(|| {
            let ty = self.ty()?;
            let count: Extent = axes.select(ty.rank())?.iter().map(|&axis| self.extent(axis)).product();
            cast(self, inexact(ty.dtype))?.accumulated(|x| Ok(x.reduced(BinaryOp::Add, &axes)? / count))
        })
    }

    /// The variance of the elements as a population (`ddof=0`).
    #[track_caller]
    pub fn var(&self, axes: impl Axes) -> Array {
        lift(|| {
            in_wide_floats(self, |x| {
                let centred = x - x.mean(KeepDims(&axes.select(x.ndim())?[..]));
                Ok((&centred * centred.conj()).real().mean(axes))
            })
        })
    }

    /// The square root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, axes: impl Axes) -> Array {
        lift(|| in_wide_floats(self, |x| Ok(x.var(axes).sqrt())))
    }

    /// The `i32` index of the first largest element, or of the first NaN. Over several axes, it is the row-major
    /// position among them.
    #[track_caller]
    pub fn argmax(&self, axes: impl Axes) -> Array {
        lift(|| self.arg_extreme(BinaryOp::Max, &axes))
    }

    /// The index of the first smallest element, as in [`argmax`](Self::argmax).
    #[track_caller]
    pub fn argmin(&self, axes: impl Axes) -> Array {
        lift(|| self.arg_extreme(BinaryOp::Min, &axes))
    }

    fn arg_extreme<A: Axes>(&self, op: BinaryOp, axes: &A) -> Result<Array> {
        let ty = self.ty()?;
        let axes = axes.select(ty.rank())?;
        axes.iter().try_for_each(|&axis| assume(self.extent(axis) - 1, || no_extreme(ty, axis)))?;
        let iota = |axis: usize| lax::iota(self.dims(), axis, DType::I32);
        let first = axes.first().map_or_else(|| self.zeros_like().astype(DType::I32), |&axis| iota(axis));
        let positions =
            axes.iter().skip(1).fold(first, |position, &axis| position * self.extent(axis) + iota(axis));
        let init = (neutral(op, ty.dtype)?, neutral(BinaryOp::Add, DType::I32)?);
        let (_, index) = lax::reduce(&(self.clone(), positions), &init, &axes[..], |(a, i), (b, j)| {
            let better = if op == BinaryOp::Max { a.gt(b) } else { a.lt(b) } | a.is_nan();
            let earlier = &better | (a.equal(b) & i.lt(j));
            (where_(better, a, b), where_(earlier, i, j))
        });
        Ok(if A::KEEP { index.expand_dims(&axes[..]) } else { index })
    }

    fn cumulative(&self, op: BinaryOp, axis: impl Int) -> Result<Array> {
        let ty = self.ty()?;
        let axis = arguments::axis(axis, ty.rank())?;
        let mut window = vec![WindowAxis::of_size(1); ty.rank()];
        window[axis] = WindowAxis::running(ty.shape[axis]);
        self.windowed(op, window)
    }

    pub(super) fn windowed(&self, op: BinaryOp, window: Vec<WindowAxis>) -> Result<Array> {
        let dtype = self.ty()?.dtype;
        Ok(emit_with(Op::ReduceWindow(window), [self, &neutral(op, dtype)?], &[combiner(op, dtype)])?
            .remove(0))
    }

    /// The running sum along an axis, in the types of [`sum`](Self::sum).
    #[track_caller]
    pub fn cumsum(&self, axis: impl Int) -> Array {
        lift(|| self.accumulated(|x| x.cumulative(BinaryOp::Add, axis)))
    }

    /// The running product along an axis, in the types of [`sum`](Self::sum).
    #[track_caller]
    pub fn cumprod(&self, axis: impl Int) -> Array {
        lift(|| self.accumulated(|x| x.cumulative(BinaryOp::Mul, axis)))
    }

    /// The running maximum along an axis.
    #[track_caller]
    pub fn cummax(&self, axis: impl Int) -> Array {
        lift(|| self.cumulative(BinaryOp::Max, axis))
    }

    /// The running minimum along an axis.
    #[track_caller]
    pub fn cummin(&self, axis: impl Int) -> Array {
        lift(|| self.cumulative(BinaryOp::Min, axis))
    }
}

fn no_extreme(ty: &TensorType, axis: usize) -> Error {
    invalid!("axis {axis} of {ty} is empty, so it has no extreme")
}
