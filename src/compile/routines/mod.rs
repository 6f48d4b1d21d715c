//! Recognizes the nests that a built-in routine runs better than generated code would.

mod contraction;
mod fft;
mod product;

pub(super) use contraction::Contraction;
pub(super) use fft::{fft_rows, plan_fft};
pub(super) use product::Product;

use super::Target;
use crate::common::*;
use crate::compile::nest::{Expr, Index, Nest, WIDEST_SHUFFLED_STRIDE};
use tracelo_runtime::execute::{OpenAddress, OpenAxis, OpenShift, OpenTranspose};

/// A base address, and a stride along each dim.
type View = (OpenAddress, Vec<Size>);

/// Returns an access as a view, if it is no more than that and stays within the operand.
fn view(nest: &Nest, operand: usize, index: &Index, dtype: DType) -> Option<View> {
    strided(nest, operand, index).filter(|_| is_in_bounds(nest, operand, index, dtype))
}

fn is_in_bounds(nest: &Nest, operand: usize, index: &Index, dtype: DType) -> bool {
    nest.is_below(index, &nest.length(operand, dtype.size()))
}

/// [`view`] without the check of bounds.
fn strided(nest: &Nest, operand: usize, index: &Index) -> Option<View> {
    let (mut constant, mut shifts) = (Size::from(index.constant), Vec::new());
    for (atom, scale) in nest.graph.scaled_terms(index) {
        let (offset, highest) = match atom.map(|atom| &nest.graph[atom].expr) {
            None => {
                constant = constant + scale;
                continue;
            }
            Some(Expr::Var { .. }) => continue,
            Some(Expr::Clamped(Index { terms, constant: 0 }, highest)) if let [(inner, 1)] = terms[..] => {
                (&nest.graph[inner].expr, Some(highest.at_least(0)))
            }
            Some(other) => (other, None),
        };
        let &Expr::Offset { value, min, max } = offset else { return None };
        let (Expr::Load { operand, index }, dtype) = (&nest.graph[value].expr, nest.graph[value].dtype)
        else {
            return None;
        };
        (index.terms.is_empty() && is_in_bounds(nest, *operand, index, dtype)).then_some(())?;
        let range =
            [min, max].map(|end| highest.as_ref().map_or(end.into(), |it| it.at_most(end.max(0))).formula());
        shifts.push(OpenShift {
            operand: *operand,
            position: index.constant as usize,
            dtype,
            range,
            scale: scale.formula(),
        });
    }
    let strides = (0..nest.dims.len()).map(|dim| nest.slope(index, dim)).collect();
    Some((OpenAddress { operand, constant: constant.formula(), shifts }, strides))
}

fn axis(extent: &Size, strides: &[Size]) -> OpenAxis {
    OpenAxis { extent: extent.formula(), strides: strides.iter().map(Size::formula).collect() }
}

/// Whether all that the nest reads and writes is strided views.
pub(super) fn has_only_views(nest: &Nest) -> bool {
    nest.accesses().iter().all(|access| view(nest, access.operand, access.index, access.dtype).is_some())
}

/// Matches a copy whose source and result run along different axes. Returns it with the nest whose dims its axes are.
///
/// Threads that shared a few long rows would each read every cache line of the source. So they share runs of the columns,
/// which a group can also take from the kernel that makes them.
pub(super) fn transpose(nest: &Nest, target: &Target) -> Option<(OpenTranspose, Nest)> {
    let (whole, machine) = (whole_transpose(nest, target)?, &target.machine);
    let (columns, aim) = (&nest.dims[nest.dims.len() - 1], machine.transposed_columns);
    let has_few_rows = nest.extent(0..whole.rows.len()) < machine.parallel_blocks * machine.transposed_rows
        && whole.between.is_empty()
        && columns.extent >= 4 * machine.parallel_blocks * aim;
    let run = (aim..=4 * aim).find(|&run| has_few_rows && columns.size.is_multiple_of(run));
    let in_runs = run.map(|run| nest.in_runs(nest.dims.len() - 1, run));
    in_runs
        .and_then(|nest| Some((whole_transpose(&nest, target)?, nest)))
        .or_else(|| Some((whole, nest.clone())))
}

fn whole_transpose(nest: &Nest, target: &Target) -> Option<OpenTranspose> {
    let ([], [store]) = (&nest.accumulators[..], &nest.stores[..]) else { return None };
    let Expr::Load { operand, index } = &nest.graph[store.value].expr else { return None };
    let dtype = nest.graph[store.value].dtype;
    let ((from, reads), (to, writes)) =
        (view(nest, *operand, index, dtype)?, view(nest, store.operand, &store.index, dtype)?);
    let last = nest.dims.len().checked_sub(1)?;
    let across = reads[..last].iter().position(|stride| *stride == 1)?;
    let is_plain =
        store.guard.is_none() && writes[last] == 1 && nest.stride(index, last).abs() > WIDEST_SHUFFLED_STRIDE;
    let along = |dim: usize| axis(&nest.dims[dim].size, &[reads[dim].clone(), writes[dim].clone()]);
    (is_plain
        && nest.dims[last].extent.min(nest.dims[across].extent) >= target.machine.transposed_side
        && nest.points() >= target.machine.transposed_elements)
        .then(|| OpenTranspose {
            isa: target.isa,
            element_size: dtype.size(),
            origins: [from, to],
            rows: (0..=across).map(along).collect(),
            between: (across + 1..last).map(along).collect(),
            columns: along(last),
        })
}
