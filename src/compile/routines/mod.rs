//! Recognizes the nests that a built-in routine runs better than generated code would.

mod blocking;
mod contraction;
mod fft;
mod product;

pub(super) use contraction::Contraction;
pub(super) use fft::{fft_locality, plan_fft};
pub(super) use product::Product;

use super::Target;
use crate::common::*;
use crate::compile::nest::{Expr, Index, Nest, WIDEST_SHUFFLED_STRIDE};
use tracelo_runtime::execute::routines::{Axis, BaseAddress, Shift, Transpose, extent};

/// Returns an access as a base address and a stride along each dim, if it is no more than that and stays within the operand.
fn view(nest: &Nest, operand: usize, index: &Index, dtype: DType) -> Option<(BaseAddress, Vec<i64>)> {
    strided(nest, operand, index).filter(|_| is_in_bounds(nest, operand, index, dtype))
}

fn is_in_bounds(nest: &Nest, operand: usize, index: &Index, dtype: DType) -> bool {
    nest.graph.is_within(index, (nest.operands[operand].bytes / dtype.size()) as i64)
}

/// [`view`] without the check of bounds.
fn strided(nest: &Nest, operand: usize, index: &Index) -> Option<(BaseAddress, Vec<i64>)> {
    let mut shifts = Vec::new();
    for &(atom, scale) in &index.terms {
        match nest.graph[atom].expr {
            Expr::Var { .. } => {}
            Expr::Offset { value, min, max }
                if let (Expr::Load { operand, index }, dtype) =
                    (&nest.graph[value].expr, nest.graph[value].dtype)
                    && index.terms.is_empty()
                    && is_in_bounds(nest, *operand, index, dtype) =>
            {
                let position = index.constant as usize;
                shifts.push(Shift { operand: *operand, position, dtype, range: (min, max), scale });
            }
            _ => return None,
        }
    }
    let strides = (0..nest.dims.len()).map(|dim| nest.stride(index, dim)).collect();
    Some((BaseAddress { operand, constant: index.constant as isize, shifts }, strides))
}

/// Whether all that the nest reads and writes is strided views.
pub(super) fn has_only_views(nest: &Nest) -> bool {
    nest.accesses().iter().all(|access| view(nest, access.operand, access.index, access.dtype).is_some())
}

/// Matches a copy whose source and result run along different axes. Returns it with the nest whose dims its axes are.
///
/// Threads that shared a few long rows would each read every cache line of the source. So they share runs of the columns,
/// which a group can also take from the kernel that makes them.
pub(super) fn transpose(nest: &Nest, target: &Target) -> Option<(Transpose, Nest)> {
    let (whole, machine) = (whole_transpose(nest, target)?, &target.machine);
    let (columns, aim) = (whole.columns.extent, machine.transposed_columns);
    let has_few_rows = extent(&whole.rows) < machine.parallel_blocks * machine.transposed_rows
        && whole.between.is_empty()
        && columns >= 4 * machine.parallel_blocks * aim;
    let run = (aim..=4 * aim).find(|&run| has_few_rows && columns.is_multiple_of(run));
    let in_runs = run.map(|run| nest.in_runs(nest.dims.len() - 1, run));
    in_runs
        .and_then(|nest| Some((whole_transpose(&nest, target)?, nest)))
        .or_else(|| Some((whole, nest.clone())))
}

fn whole_transpose(nest: &Nest, target: &Target) -> Option<Transpose> {
    let ([], [store]) = (&nest.accumulators[..], &nest.stores[..]) else { return None };
    let Expr::Load { operand, index } = &nest.graph[store.value].expr else { return None };
    let dtype = nest.graph[store.value].dtype;
    let ((from, reads), (to, writes)) =
        (view(nest, *operand, index, dtype)?, view(nest, store.operand, &store.index, dtype)?);
    let strides = reads.iter().zip(writes).map(|(&read, write)| [read as isize, write as isize]);
    let axes = nest.dims.iter().zip(strides).map(|(dim, strides)| Axis { extent: dim.extent, strides });
    let axes = axes.collect_vec();
    let (&columns, outer) = axes.split_last()?;
    let across = outer.iter().position(|axis| axis.strides[0] == 1)?;
    let is_plain = store.guard.is_none()
        && columns.strides[1] == 1
        && columns.strides[0].abs() > WIDEST_SHUFFLED_STRIDE as isize;
    (is_plain
        && columns.extent.min(outer[across].extent) >= target.machine.transposed_side
        && nest.points() >= target.machine.transposed_elements)
        .then(|| Transpose {
            isa: target.isa,
            element_size: dtype.size(),
            origins: [from, to],
            rows: outer[..=across].to_vec(),
            between: outer[across + 1..].to_vec(),
            columns,
        })
}
