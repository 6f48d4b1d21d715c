//! NumPy's indexing, for reading and for functional updates.
//!
//! An index works in two steps: its integers and ranges cut a strided block, and its arrays gather from, or
//! scatter into, that block.

mod parts;

use std::convert::identity;

pub use parts::{Ellipsis, Index, IndexPart, NewAxis, Slice};
use parts::{Part, from_start};

use super::elementwise::binary;
use super::{combiner, full, stack, where_};
use crate::frontend::common::*;
use crate::frontend::extend::known_extent;
use crate::frontend::promote::{broadcast_shapes, common_shape};
use crate::frontend::{lax, np};
use crate::ir::*;

/// A place in an array, from [`Array::at`]. Each update gives a new array; compiled code makes it in place where
/// it can.
///
/// The value is broadcast to the place and converted to the array's dtype. Positions from an index array that are
/// out of range are skipped, and repeated ones are all applied.
#[must_use = "a place does nothing until it is updated"]
#[derive(Debug)]
pub struct At<'a> {
    array: &'a Array,
    index: Vec<IndexPart>,
}

impl Array {
    /// NumPy's `x[index]`: `x.get((.., -1, &ids))`. An integer out of range is an error, while the elements of an
    /// index array are clamped. An array of bools is a mask, whose values must be known.
    ///
    /// ```
    /// # use tracelo::prelude::*;
    /// let x = arange(0..6).reshape([2, 3]);
    /// assert_eq!(x.get((-1, 1..)).to_vec::<i32>()?, [4, 5]);
    /// assert_eq!(x.get((.., Array::from([2, 0]))).to_vec::<i32>()?, [2, 0, 5, 3]);
    /// # Ok::<(), tracelo::Error>(())
    /// ```
    #[track_caller]
    pub fn get(&self, index: impl Index) -> Array {
        lift(|| {
            let plan = Plan::new(self, index.parts())?;
            Ok(plan.gather(&plan.block(self)?)?.reshape(&plan.shape[..]))
        })
    }

    /// JAX's `x.at[index]`: `x.at(0).set(1.0)`.
    ///
    /// ```
    /// # use tracelo::prelude::*;
    /// assert_eq!(arange(0..4).at(1..3).add(10).to_vec::<i32>()?, [0, 11, 12, 3]);
    /// # Ok::<(), tracelo::Error>(())
    /// ```
    pub fn at(&self, index: impl Index) -> At<'_> {
        At { array: self, index: index.parts() }
    }

    /// Indexes one axis with an array.
    #[track_caller]
    pub fn take(&self, indices: &Array, axis: impl Int) -> Array {
        lift(|| {
            let mut index = vec![IndexPart::from(..); arguments::axis(axis, self.ty()?.rank())?];
            index.push(indices.into());
            Ok(self.get(index))
        })
    }

    /// Picks, from each line along `axis`, the elements that the same line of `indices` names.
    #[track_caller]
    pub fn take_along_axis(&self, indices: &Array, axis: impl Int) -> Array {
        lift(|| {
            let (ty, index_type) = (self.ty()?, indices.ty()?);
            let axis = arguments::axis(axis, ty.rank())?;
            let with_extent =
                |shape: &[usize], extent| [&shape[..axis], &[extent], &shape[axis + 1..]].concat();
            let others = (ty.rank() == index_type.rank()).then(|| {
                broadcast_shapes([&with_extent(&ty.shape, 1)[..], &with_extent(&index_type.shape, 1)])
            });
            let misfit = || type_error!("take_along_axis: the indices {index_type} do not fit {ty}");
            let others = others.flatten().filter(|_| ty.shape[axis] > 0).ok_or_else(misfit)?;
            let x = broadcast(self, &with_extent(&others, ty.shape[axis]))?;
            let indices = positions(indices, self.extent(axis))?;
            let indices = broadcast(&indices, &with_extent(&others, index_type.shape[axis]))?;
            build_one([&x, &indices], |b, v| Ok(b.take_along_axis(v[0], v[1], axis)))
        })
    }
}

macro_rules! updates {
    ($($name:ident $op:expr, $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        #[allow(clippy::should_implement_trait, reason = "these are JAX's names")]
        pub fn $name(self, value: impl Operand) -> Array {
            lift(|| self.update($op, &value.into_array()))
        }
    )*};
}

impl At<'_> {
    /// Reads the elements, with `fill` for the positions from an index array that are out of range: JAX's
    /// `get(mode="fill")`.
    #[track_caller]
    pub fn get_or(self, fill: impl Operand) -> Array {
        lift(|| {
            let (x, fill) = (self.array, cast(&fill.into_array(), self.array.dtype())?);
            let plan = Plan::new(x, self.index)?;
            if x.dims().contains(&0) {
                return broadcast(&fill, &plan.shape);
            }
            let batch =
                (0..plan.gathered.len()).filter(|axis| !plan.dims.window_dims.contains(axis)).collect_vec();
            let is_inside = |(at, &axis): (&Array, &usize)| at.ge(0) & at.lt(Extent::from(plan.counts[axis]));
            let is_inside = plan.arrays.iter().zip(&plan.dims.index_map).map(is_inside).reduce(|a, b| a & b);
            let is_inside = is_inside.map_or(true.into(), |it| {
                lax::broadcast_in_dim(&it, &plan.gathered[..], &batch).reshape(&plan.shape[..])
            });
            Ok(where_(is_inside, plan.gather(&plan.block(x)?)?.reshape(&plan.shape[..]), fill))
        })
    }

    fn update(self, op: Option<BinaryOp>, value: &Array) -> Result<Array> {
        let x = self.array;
        // Writing one value wherever a mask is true needs no positions, so that mask may be traced.
        if let [IndexPart(Part::Array(mask))] = &self.index[..]
            && mask.dtype() == DType::Bool
            && x.dims().starts_with(mask.dims())
            && value.ndim() <= x.ndim() - mask.ndim()
        {
            let value = broadcast(&cast(value, x.dtype())?, x.dims())?;
            let new = op.map_or(Ok(value.clone()), |op| binary(op, x.clone(), value, identity))?;
            return Ok(where_(mask.expand_dims((mask.ndim()..x.ndim()).collect_vec()), new, x));
        }
        Plan::new(x, self.index)?.update(x, op, value)
    }

    updates! {
        set None, "Replaces the elements. Of repeated positions, any one may win.";
        add Some(BinaryOp::Add), "Adds to the elements.";
        mul Some(BinaryOp::Mul), "Multiplies the elements.";
        min Some(BinaryOp::Min), "Lowers the elements to at most `value`.";
        max Some(BinaryOp::Max), "Raises the elements to at least `value`.";
    }
}

/// Converts an index array to signed positions from the start of an axis of `size`.
fn positions(indices: &Array, size: Extent) -> Result<Array> {
    let ty = indices.ty()?;
    require!(ty.dtype.is_integer(), type_error!("an index must hold integers, unlike {ty}"));
    let narrow = (ty.dtype.bits() < 32 || ty.dtype == DType::I32) && size.fits_i32();
    let indices = if ty.dtype == DType::U64 { indices.minimum(size) } else { indices.clone() };
    let indices = cast(&indices, if narrow { DType::I32 } else { DType::I64 })?;
    let is_signed = ty.dtype.kind() == Kind::Signed;
    Ok(if is_signed { where_(indices.lt(0), &indices + size, &indices) } else { indices })
}

/// Returns the parts, with each mask replaced by the positions that it picks along each of its axes.
fn without_masks(ty: &TensorType, index: Vec<IndexPart>) -> Result<Vec<Part>> {
    let width = |part: &IndexPart| match &part.0 {
        Part::NewAxis | Part::Ellipsis => 0,
        Part::Array(mask) if mask.dtype() == DType::Bool => mask.ndim(),
        _ => 1,
    };
    let (rest, mut axis, mut parts) =
        (ty.rank().saturating_sub(index.iter().map(width).sum()), 0, Vec::new());
    for part in index {
        let next = axis + if let Part::Ellipsis = part.0 { rest } else { width(&part) };
        match part.0 {
            Part::Array(mask) if mask.dtype() == DType::Bool => {
                let fits = mask.ndim() > 0 && ty.shape.get(axis..next) == Some(mask.dims());
                require!(fits, type_error!("the mask {} does not fit {ty} from axis {axis} on", mask.ty()?));
                let advice = "use `where_`, or `np::nonzero` with a size";
                let count = known_extent("what a mask picks", advice, &mask, |mask| mask.sum(..))?;
                parts.extend(np::nonzero(&mask, count).into_iter().map(Part::Array));
            }
            other => parts.push(other),
        }
        axis = next;
    }
    Ok(parts)
}

/// An index, resolved against a shape.
#[derive(Default)]
struct Plan {
    /// The block's start, limit, count and stride along each axis.
    starts: Dims,
    limits: Dims,
    counts: Dims,
    strides: Dims,
    reversed: Vec<usize>,
    /// The index arrays, broadcast together, and how they address the block.
    arrays: Vec<Array>,
    dims: IndexingDims,
    /// The shape of the selection, without and with its new axes.
    gathered: Dims,
    shape: Dims,
}

impl Plan {
    fn new(x: &Array, index: Vec<IndexPart>) -> Result<Self> {
        let ty = x.ty()?;
        let mut parts = without_masks(ty, index)?;
        // NumPy puts the arrays' axes where the arrays are, unless other parts come between them.
        let picks = |part: &Part| matches!(part, Part::At(_) | Part::Array(_));
        let adjacent = parts.chunk_by(|a, b| picks(a) == picks(b)).filter(|run| picks(&run[0])).count() <= 1;
        let named = parts.iter().filter(|part| !matches!(part, Part::NewAxis | Part::Ellipsis)).count();
        require!(named <= ty.rank(), type_error!("{named} indices are too many for {ty}"));
        let ellipsis = parts.iter().position(|part| matches!(part, Part::Ellipsis));
        let rest = vec![Part::Slice((..).into()); ty.rank() - named];
        parts.splice(ellipsis.map_or(parts.len()..parts.len(), |at| at..at + 1), rest);

        let (mut plan, mut place) = (Self::default(), None);
        for part in parts {
            let axis = plan.starts.len();
            let size = Extent::from(ty.shape.get(axis).copied().unwrap_or(0));
            if picks(&part) {
                plan.dims.collapsed_dims.push(axis);
                place.get_or_insert(if adjacent { (plan.gathered.len(), plan.shape.len()) } else { (0, 0) });
            }
            let is_kept = matches!(part, Part::Slice(_));
            let (start, limit, stride) = match part {
                Part::Ellipsis => return Err(invalid!("an index can have only one Ellipsis")),
                Part::Slice(Slice { step: 0, .. }) => {
                    return Err(invalid!("the step of a slice cannot be zero"));
                }
                Part::NewAxis => {
                    plan.shape.push(1);
                    continue;
                }
                Part::At(position) => {
                    let place = from_start(position, size)?;
                    let outside = || invalid!("index {position} is out of range for axis {axis} of {ty}");
                    assume(place, outside).and_then(|()| assume(size - place - 1, outside))?;
                    (place, place + 1, 1)
                }
                Part::Array(indices) => {
                    plan.arrays.push(positions(&indices, size)?);
                    plan.dims.index_map.push(axis);
                    (0.into(), size, 1)
                }
                Part::Slice(slice) => {
                    plan.reversed.extend((slice.step < 0).then_some(axis));
                    slice.span(size)?
                }
            };
            let count = (limit - start).div_ceil(stride);
            if is_kept {
                plan.gathered.push(count.stored());
                plan.shape.push(count.stored());
            }
            plan.starts.push(start.stored());
            plan.limits.push(limit.stored());
            plan.counts.push(count.stored());
            plan.strides.push(if count == 1 { 1 } else { stride });
        }

        let batch = common_shape("the index", &plan.arrays)?;
        plan.arrays = plan.arrays.iter().map(|indices| broadcast(indices, &batch)).collect::<Result<_>>()?;
        let (among_gathered, among_all) = place.unwrap_or_default();
        let window_dim = |kept: usize| if kept < among_gathered { kept } else { kept + batch.len() };
        plan.dims.window_dims = (0..plan.gathered.len()).map(window_dim).collect();
        plan.dims.index_vector_dim = batch.len();
        plan.gathered.insert_from_slice(among_gathered, &batch);
        plan.shape.insert_from_slice(among_all, &batch);
        Ok(plan)
    }

    fn block(&self, x: &Array) -> Result<Array> {
        let (starts, strides) = (&self.starts, &self.strides);
        let slice =
            || Op::Slice { starts: starts.clone(), limits: self.limits.clone(), strides: strides.clone() };
        Ok(if self.counts[..] == *x.dims() { x.clone() } else { emit(slice(), [x])? }.flip(&self.reversed))
    }

    fn gather(&self, block: &Array) -> Result<Array> {
        if self.arrays.is_empty() {
            return Ok(block.clone());
        } else if self.gathered.contains(&0) {
            return Ok(full(&self.gathered[..], 0, block.dtype()));
        } else if block.dims().contains(&0) {
            return Err(invalid!("cannot take elements from an empty axis of {}", block.ty()?));
        }
        let mut slice_sizes = self.counts.clone();
        self.dims.collapsed_dims.iter().for_each(|&axis| slice_sizes[axis] = 1);
        if self.dims.index_vector_dim == 0 {
            let mut starts = vec![0.into_array(); slice_sizes.len()];
            for (&axis, start) in self.dims.index_map.iter().zip(&self.arrays) {
                starts[axis] = start.clone();
            }
            return Ok(lax::dynamic_slice(block, starts, &slice_sizes[..]));
        }
        let gather = Op::Gather { dims: self.dims.clone().into(), slice_sizes, indices_are_sorted: false };
        emit(gather, [block, &stack(&self.arrays, -1)])
    }

    fn update(&self, x: &Array, op: Option<BinaryOp>, value: &Array) -> Result<Array> {
        let (dtype, spare) = (x.dtype(), value.ty()?.rank().saturating_sub(self.shape.len()));
        let value =
            cast(value, dtype)?.squeeze((0..spare).take_while(|&axis| value.dims()[axis] == 1).collect_vec());
        let value = broadcast(&value, &self.shape)?;
        if self.counts.contains(&0) {
            return Ok(x.clone());
        }
        let block = match op {
            None if self.arrays.is_empty() => value.reshape(&self.counts[..]),
            Some(op) if self.arrays.is_empty() => {
                binary(op, self.block(x)?, value.reshape(&self.counts[..]), identity)?
            }
            _ => {
                let scalars = (full((), 0, dtype), full((), 0, dtype));
                let combine =
                    op.map_or_else(|| trace(&scalars, |(_, new)| new).1, |op| Ok(combiner(op, dtype)))?;
                let unique_indices = self.dims.index_vector_dim == 0;
                let scatter =
                    Op::Scatter { dims: self.dims.clone().into(), indices_are_sorted: false, unique_indices };
                let operands = [self.block(x)?, stack(&self.arrays, -1), value.reshape(&self.gathered[..])];
                emit_with(scatter, &operands, &[combine])?.remove(0)
            }
        };
        self.put_back(x, &block.flip(&self.reversed))
    }

    fn put_back(&self, x: &Array, block: &Array) -> Result<Array> {
        if self.counts[..] == *x.dims() {
            return Ok(block.clone());
        } else if self.strides.iter().all(|&stride| stride == 1) {
            return Ok(lax::dynamic_update_slice(
                x,
                block,
                self.starts.iter().map(|&start| Extent::from(start)),
            ));
        }

        let padding = |axis: usize| Padding {
            low: self.starts[axis] as i64,
            high: (x.extent(axis)
                - self.starts[axis]
                - Extent::from(self.counts[axis]).dilated(self.strides[axis]))
            .signed(),
            interior: self.strides[axis] - 1,
        };
        let broadcast = |inner: &Array| {
            emit(Op::Pad((0..x.ndim()).map(padding).collect()), [inner, &full((), 0, inner.dtype())])
        };
        Ok(where_(broadcast(&full(&self.counts[..], true, DType::Bool))?, broadcast(block.check()?)?, x))
    }
}
