//! How a routine finds an array in one of a nest's operands.

use crate::ir::DType;
use crate::runtime::interpreter::Codec;
use crate::runtime::nest::{Expr, Index, Nest};

/// Where the first element is. A `dynamic_slice` moves it at run time.
#[derive(Clone, Debug)]
pub(super) struct Origin {
    operand: usize,
    constant: isize,
    shifts: Vec<Shift>,
}

/// An integer in another operand, clamped and scaled.
#[derive(Clone, Debug)]
struct Shift {
    operand: usize,
    position: usize,
    dtype: DType,
    range: (i64, i64),
    scale: i64,
}

impl Origin {
    /// Also gives the stride along each dim, if the index is no more than that and stays within the operand.
    pub fn of(nest: &Nest, operand: usize, index: &Index, dtype: DType) -> Option<(Self, Vec<i64>)> {
        let is_in_bounds = |operand: usize, index: &Index, dtype: DType| {
            nest.graph.is_within(index, (nest.operands[operand].bytes / dtype.size()) as i64)
        };
        let mut shifts = Vec::new();
        for &(atom, scale) in &index.terms {
            match nest.graph[atom].expr {
                Expr::Var { .. } => {}
                Expr::Offset { value, min, max }
                    if let (Expr::Load { operand, index }, dtype) =
                        (&nest.graph[value].expr, nest.graph[value].dtype)
                        && index.terms.is_empty()
                        && is_in_bounds(*operand, index, dtype) =>
                {
                    let position = index.constant as usize;
                    shifts.push(Shift { operand: *operand, position, dtype, range: (min, max), scale });
                }
                _ => return None,
            }
        }
        let strides = (0..nest.dims.len()).map(|dim| nest.stride(index, dim)).collect();
        is_in_bounds(operand, index, dtype)
            .then_some((Self { operand, constant: index.constant as isize, shifts }, strides))
    }

    /// # Safety
    /// `pointers` are those of the nest's operands.
    pub unsafe fn locate<T>(&self, pointers: &[*mut u8]) -> *mut T {
        let shift = |&Shift { operand, position, dtype, range: (min, max), scale }: &Shift| {
            let (mut bytes, size) = ([0; 16], dtype.size());
            // SAFETY: `of` has shown the position to be within the operand.
            unsafe { bytes.as_mut_ptr().copy_from(pointers[operand].add(position * size), size) };
            let value = Codec::new(dtype).integer(u128::from_le_bytes(bytes));
            (value.clamp(min.into(), max.into()) as i64 * scale) as isize
        };
        pointers[self.operand]
            .cast::<T>()
            .wrapping_offset(self.constant + self.shifts.iter().map(shift).sum::<isize>())
    }
}

/// Whether all that the nest reads and writes is strided views.
pub(crate) fn has_only_views(nest: &Nest) -> bool {
    nest.accesses()
        .iter()
        .all(|access| Origin::of(nest, access.operand, access.index, access.dtype).is_some())
}
