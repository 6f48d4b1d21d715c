//! Gathers and scatters whose indices are in bounds, since IREE does not check them, and scatters of the one form that it
//! takes: of whole rows of a matrix.

use crate::common::*;
use crate::ir::*;
use crate::passes::expand_ops::{clamp, scatter_rows, with_vector_axis};

pub(super) fn within_bounds(
    b: &mut Builder,
    op: &Op,
    x: &[Value],
    regions: &[Region],
    types: &[TensorType],
) -> Result<Option<Values>> {
    match op {
        Op::Gather { dims, slice_sizes, .. } if !dims.index_map.is_empty() && types[0].len() > 0 => {
            let indices = with_vector_axis(b, x[1], dims);
            let clamped = |(component, &axis): (usize, &usize)| {
                let start = b.slice_axis(indices, dims.index_vector_dim, component..component + 1);
                clamp(b, start, b.shape(x[0])[axis] - slice_sizes[axis])
            };
            let starts: Values = dims.index_map.iter().enumerate().map(clamped).collect();
            let starts = b.concatenate(&starts, dims.index_vector_dim);
            Ok(Some(b.emit(op.clone(), &[x[0], starts]).into()))
        }
        Op::Scatter { dims, .. } => scatter_rows(b, dims, x, &regions[0], types).map(Some),
        _ => Ok(None),
    }
}
