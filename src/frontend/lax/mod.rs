//! The part of `lax` that emits StableHLO's own ops.

mod implicit;
mod loops;

use std::convert::identity;

pub use implicit::{custom_linear_solve, custom_root};
pub use loops::{associative_scan, cumlogsumexp, map};

use super::ops::{Pool, combiner, full};
use crate::frontend::common::*;
use crate::ir::*;

macro_rules! binary_ops {
    ($($name:ident $op:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $name(x: impl Operand, y: impl Operand) -> Array {
            lift(|| {
                let [x, y] = align(stringify!($name), [x.into_array(), y.into_array()], identity)?;
                emit(Op::Binary(BinaryOp::$op), [&x, &y])
            })
        }
    )*};
}

binary_ops! {
    div Div "The quotient, which for integers is rounded toward zero.";
    rem Rem "The remainder of [`div`], which has the sign of `x`.";
    shift_right_logical ShiftRightLogical "Shifts zeros in, also for signed integers.";
    polygamma Polygamma "The `x`-th derivative of the digamma function at `y`.";
}

/// Rounds to the nearest integer, ties away from zero.
#[track_caller]
pub fn round(x: &Array) -> Array {
    lift(|| emit(Op::Unary(UnaryOp::RoundAway), [x]))
}

/// Limits `x` to a range, in one op.
#[track_caller]
pub fn clamp(low: impl Operand, x: &Array, high: impl Operand) -> Array {
    lift(|| {
        let [low, x, high] = align("clamp", [low.into_array(), x.clone(), high.into_array()], identity)?;
        emit(Op::Clamp, [&low, &x, &high])
    })
}

/// `x * y + z` in floats, rounded once.
#[track_caller]
pub fn fma(x: &Array, y: impl Operand, z: impl Operand) -> Array {
    lift(|| {
        let [x, y, z] = align("fma", [x.clone(), y.into_array(), z.into_array()], inexact)?;
        emit(Op::Fma, [&x, &y, &z])
    })
}

/// Reinterprets the bits. A narrower dtype adds a last axis, and a wider one takes it away.
#[track_caller]
pub fn bitcast_convert(x: &Array, dtype: DType) -> Array {
    lift(|| emit(Op::BitcastConvert(dtype), [x]))
}

/// Rounds to a float format of the given sizes, keeping the dtype.
#[track_caller]
pub fn reduce_precision(x: &Array, exponent_bits: u32, mantissa_bits: u32) -> Array {
    lift(|| emit(Op::ReducePrecision { exponent_bits, mantissa_bits }, [x]))
}

/// The array whose elements are their own index along `axis`.
#[track_caller]
pub fn iota(shape: impl Shape, axis: impl Int, dtype: DType) -> Array {
    lift(|| {
        let ty = TensorType { dtype, shape: shape.dims()? };
        emit(Op::Iota { dimension: arguments::axis(axis, ty.rank())?, ty }, [])
    })
}

/// Broadcasts so that axis `i` of `x` becomes axis `axes[i]` of the result.
#[track_caller]
pub fn broadcast_in_dim(x: &Array, shape: impl Shape, axes: impl Shape) -> Array {
    lift(|| emit(Op::BroadcastInDim { shape: shape.dims()?, dimensions: axes.extents()? }, [x]))
}

/// Pads each axis by `(before, after, between)`. Negative edges crop.
#[track_caller]
pub fn pad(x: &Array, value: impl Operand, amounts: &[(i64, i64, usize)]) -> Array {
    let padding = amounts.iter().map(|&(low, high, interior)| Padding { low, high, interior }).collect();
    lift(|| emit(Op::Pad(padding), [x, &cast(&value.into_array(), x.ty()?.dtype)?]))
}

fn with_starts(op: Op, arrays: &[&Array], mut starts: Vec<Array>) -> Result<Array> {
    promote(op.name(), &mut starts, identity)?;
    Ok(emit_with(op, arrays.iter().copied().chain(&starts), &[])?.remove(0))
}

/// The block of `sizes` at `starts`, which are clamped so that it fits; negative ones become zero.
#[track_caller]
pub fn dynamic_slice(x: &Array, starts: impl IntoIterator<Item = impl Operand>, sizes: impl Shape) -> Array {
    let starts = starts.into_iter().map(Operand::into_array).collect();
    lift(|| with_starts(Op::DynamicSlice { sizes: sizes.dims()? }, &[x], starts))
}

/// `x` with `update` written at `starts`, which are clamped as in [`dynamic_slice`].
#[track_caller]
pub fn dynamic_update_slice(
    x: &Array,
    update: &Array,
    starts: impl IntoIterator<Item = impl Operand>,
) -> Array {
    let starts = starts.into_iter().map(Operand::into_array).collect();
    lift(|| with_starts(Op::DynamicUpdateSlice, &[x, update], starts))
}

/// Returns starts that are zero, except for `start` at one axis. As in JAX, a negative start counts from the end.
fn starts_along(x: &Array, start: Array, axis: usize) -> Vec<Array> {
    let mut starts = vec![0.into_array(); x.ndim()];
    let is_narrow = start.dtype().is_integer() && start.dtype().bits() < 32;
    let start = if is_narrow { start.astype(DType::I32) } else { start };
    starts[axis] = super::where_(start.lt(0), &start + x.extent(axis), &start);
    starts
}

/// [`dynamic_slice`] along one axis. A negative start counts from the end.
#[track_caller]
pub fn dynamic_slice_in_dim(
    x: &Array,
    start: impl Operand,
    size: impl Into<Extent>,
    axis: impl Int,
) -> Array {
    lift(|| {
        let (axis, mut sizes) = (arguments::axis(axis, x.ndim())?, x.extents());
        sizes[axis] = size.into();
        Ok(dynamic_slice(x, starts_along(x, start.into_array(), axis), sizes))
    })
}

/// [`dynamic_update_slice`] along one axis. A negative start counts from the end.
#[track_caller]
pub fn dynamic_update_slice_in_dim(x: &Array, update: &Array, start: impl Operand, axis: impl Int) -> Array {
    lift(|| {
        let starts = starts_along(x, start.into_array(), arguments::axis(axis, x.ndim())?);
        Ok(dynamic_update_slice(x, update, starts))
    })
}

/// The dimension numbers of [`gather`] and [`scatter`]. The last axis of the indices holds the index vectors.
#[derive(Clone, Debug)]
pub struct DimensionNumbers(IndexingDims);

impl DimensionNumbers {
    /// The arguments are those of JAX's dimension numbers:
    ///
    /// | Here | In `gather` | In `scatter` |
    /// | --- | --- | --- |
    /// | `window_dims` | `offset_dims` | `update_window_dims` |
    /// | `collapsed_dims` | `collapsed_slice_dims` | `inserted_window_dims` |
    /// | `index_map` | `start_index_map` | `scatter_dims_to_operand_dims` |
    pub fn new(window_dims: &[usize], collapsed_dims: &[usize], index_map: &[usize]) -> Self {
        Self(IndexingDims {
            window_dims: window_dims.into(),
            collapsed_dims: collapsed_dims.into(),
            index_map: index_map.into(),
            ..IndexingDims::default()
        })
    }

    /// Adds a batching axis of the operand, and the matching axis of the indices.
    #[must_use]
    pub fn batching(mut self, operand_axis: usize, indices_axis: usize) -> Self {
        self.0.operand_batching_dims.push(operand_axis);
        self.0.indices_batching_dims.push(indices_axis);
        self
    }

    fn resolve(&self, indices: &Array) -> Result<Box<IndexingDims>> {
        let index_vector_dim = indices.ty()?.rank().saturating_sub(1);
        Ok(Box::new(IndexingDims { index_vector_dim, ..self.0.clone() }))
    }
}

/// Takes a slice of `sizes` at each index vector.
#[track_caller]
pub fn gather(x: &Array, indices: &Array, dims: &DimensionNumbers, sizes: impl Shape) -> Array {
    lift(|| {
        let (dims, slice_sizes) = (dims.resolve(indices)?, sizes.dims()?);
        emit(Op::Gather { dims, slice_sizes, indices_are_sorted: false }, [x, indices])
    })
}

/// Traces a function of two trees of scalars, which have the dtypes of `like`.
fn on_scalars<T: Tree, Out: Tree>(like: &T, function: impl FnOnce(&T, &T) -> Out) -> Result<Closure> {
    let scalars = || like.map_leaves(|leaf| lift(|| Ok(full((), 0, leaf.ty()?.dtype))));
    trace(&(scalars(), scalars()), |(a, b)| function(&a, &b)).1
}

/// Combines a window of `updates` into `x` at each index vector, by `combine(old, update)` on scalars.
#[track_caller]
pub fn scatter<T: Tree>(
    x: &T,
    indices: &Array,
    updates: &T,
    dims: &DimensionNumbers,
    combine: impl FnOnce(&T, &T) -> T,
) -> T {
    lift_like(x, || {
        let op =
            Op::Scatter { dims: dims.resolve(indices)?, indices_are_sorted: false, unique_indices: false };
        let operands = [x.leaves(), vec![indices.clone()], updates.leaves()].concat();
        emit_with(op, &operands, &[on_scalars(x, combine)?])
    })
}

fn first_leaf(tree: &impl Tree) -> Result<Array> {
    let first = tree.leaves().into_iter().next().ok_or_else(|| invalid!("the tree has no arrays"))?;
    first.check().cloned()
}

/// Reduces arrays of one shape together, with an associative function of scalars whose neutral value is `init`.
#[track_caller]
pub fn reduce<T: Tree>(x: &T, init: &T, axes: impl Shape + Axes, combine: impl FnOnce(&T, &T) -> T) -> T {
    lift_like(x, || {
        let op = Op::Reduce { dimensions: axes.select(first_leaf(x)?.ndim())? };
        emit_with(op, &[x.leaves(), init.leaves()].concat(), &[on_scalars(x, combine)?])
    })
}

/// [`reduce`] over each position of a sliding window.
#[track_caller]
pub fn reduce_window<T: Tree>(x: &T, init: &T, pool: &Pool, combine: impl FnOnce(&T, &T) -> T) -> T {
    lift_like(x, || {
        let op = Op::ReduceWindow(pool.window(&first_leaf(x)?)?);
        emit_with(op, &[x.leaves(), init.leaves()].concat(), &[on_scalars(x, combine)?])
    })
}

/// Adds each element of `source` at the place in its window of `x` that `prefers(kept, next)` ends up keeping.
#[track_caller]
pub fn select_and_scatter_add(
    x: &Array,
    source: &Array,
    pool: &Pool,
    prefers: impl FnOnce(&Array, &Array) -> Array,
) -> Array {
    lift(|| {
        let window = pool.window(x)?;
        let is_dense = window.iter().all(|axis| axis.base_dilation * axis.window_dilation == 1);
        require!(is_dense, type_error!("select_and_scatter_add: the window cannot be dilated"));
        let regions = [on_scalars(x, prefers)?, combiner(BinaryOp::Add, x.dtype())];
        Ok(emit_with(Op::SelectAndScatter(window), [x, source, &full((), 0, x.dtype())], &regions)?.remove(0))
    })
}

/// Sorts arrays of one shape together and stably, by a comparison of their scalars.
#[track_caller]
pub fn sort<T: Tree>(x: &T, axis: impl Int, precedes: impl FnOnce(&T, &T) -> Array) -> T {
    lift_like(x, || {
        let dimension = arguments::axis(axis, first_leaf(x)?.ndim())?;
        let (mut comparator, leaves) = (on_scalars(x, precedes)?, x.leaves());
        // The op gives its comparator the two elements of each array in turn.
        let params = &mut std::sync::Arc::make_mut(&mut comparator.body).params;
        let pairs: Vec<_> =
            (0..leaves.len()).flat_map(|leaf| [params[leaf], params[leaves.len() + leaf]]).collect();
        params[..pairs.len()].copy_from_slice(&pairs);
        emit_with(Op::Sort { dimension, is_stable: true }, &leaves, &[comparator])
    })
}

/// Sums products over the paired `contracting` axes. The result has the `batch` axes, then the other axes of
/// `x`, then those of `y`.
#[track_caller]
pub fn dot_general(
    x: &Array,
    y: &Array,
    contracting: (impl Shape, impl Shape),
    batch: (impl Shape, impl Shape),
) -> Array {
    lift(|| product([x, y], contracting, batch, None))
}

/// [`dot_general`] that sums in, and gives, another dtype: JAX's `preferred_element_type`.
#[track_caller]
pub fn dot_general_as(
    x: &Array,
    y: &Array,
    contracting: (impl Shape, impl Shape),
    batch: (impl Shape, impl Shape),
    dtype: DType,
) -> Array {
    lift(|| product([x, y], contracting, batch, Some(dtype)))
}

fn product(
    [x, y]: [&Array; 2],
    contracting: (impl Shape, impl Shape),
    batch: (impl Shape, impl Shape),
    dtype: Option<DType>,
) -> Result<Array> {
    let mut operands = [x.clone(), y.clone()];
    promote("dot_general", &mut operands, identity)?;
    let contracting = [contracting.0.axes(x.ndim())?, contracting.1.axes(y.ndim())?];
    let batch = [batch.0.axes(x.ndim())?, batch.1.axes(y.ndim())?];
    let dot = Dot::new(contracting, batch, dtype.unwrap_or(operands[0].dtype()));
    emit(Op::DotGeneral(dot.into()), operands.each_ref())
}

/// Which system [`triangular_solve`] solves: `a @ x = b`, unless a method says otherwise.
#[derive(Clone, Copy, Debug)]
pub struct TriangularSolve {
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose: Transposition,
}

impl TriangularSolve {
    /// Only the lower triangle of `a` is read.
    pub const fn lower() -> Self {
        Self { left_side: true, lower: true, unit_diagonal: false, transpose: Transposition::None }
    }

    /// Only the upper triangle of `a` is read.
    pub const fn upper() -> Self {
        Self { lower: false, ..Self::lower() }
    }

    /// The system is `x @ a = b`.
    #[must_use]
    pub const fn right_side(self) -> Self {
        Self { left_side: false, ..self }
    }

    /// The diagonal of `a` counts as ones.
    #[must_use]
    pub const fn unit_diagonal(self) -> Self {
        Self { unit_diagonal: true, ..self }
    }

    /// The conjugate transpose of `a` stands in for it.
    #[must_use]
    pub const fn adjoint(self) -> Self {
        Self { transpose: Transposition::Adjoint, ..self }
    }
}

/// Solves triangular systems whose batch shapes are equal.
#[track_caller]
pub fn triangular_solve(a: &Array, b: &Array, system: TriangularSolve) -> Array {
    let TriangularSolve { left_side, lower, unit_diagonal, transpose } = system;
    lift(|| emit(Op::TriangularSolve { left_side, lower, unit_diagonal, transpose }, [a, b]))
}

/// The same values, which the compiler may neither look through nor compute twice.
#[track_caller]
pub fn optimization_barrier<T: Tree>(x: &T) -> T {
    lift_like(x, || emit_with(Op::OptimizationBarrier, &x.leaves(), &[]))
}
