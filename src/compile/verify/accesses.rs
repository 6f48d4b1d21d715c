//! Works out from its strides what each dispatch touches, and checks that this is in bounds and that no two blocks of
//! rows write the same element.

use num_integer::gcd;

use super::Checked;
use crate::compile::nest::{Expr, Id, Index, Nest, Store};
use crate::compile::plan::methods::DispatchMethods as _;
use crate::compile::plan::{Kernel, PlanBuilder};
use crate::machine::winograd_points;
use tracelo_runtime::execute::routines::{
    Axis, BaseAddress, Borders, CACHE_LINE, Gemm, Linalg, Place, Reading, Segment, WinogradSide,
};
use tracelo_runtime::execute::{BufferId, Dispatch, Group, Step, Use, Work};

/// The elements at `start + Σ stride * index`.
struct Footprint {
    operand: usize,
    element_bytes: usize,
    /// The least and the greatest start, which differ if a dynamic slice moves it.
    start: (i64, i64),
    terms: Vec<Term>,
}

#[derive(Clone, Copy)]
struct Term {
    stride: i64,
    extent: usize,
    /// Whether two threads may be at different indices at once.
    is_parallel: bool,
}

pub(super) fn check(plan: &PlanBuilder, steps: &[Step]) -> Checked {
    for step in steps.iter().flat_map(Step::flattened) {
        let has_one_size = |&(a, b): &(BufferId, BufferId)| plan.bytes(a) == plan.bytes(b);
        match step {
            &Step::Copy { from, to } => {
                require!(from != to && has_one_size(&(from, to)), "{from:?} cannot be copied to {to:?}")
            }
            Step::Loop(it) => require!(it.swaps.iter().all(has_one_size), "swapped buffers differ in size"),
            Step::Group(group) => {
                for dispatch in &group.dispatches {
                    let checked =
                        check_dispatch(plan, dispatch).and_then(|()| check_sharing(group, dispatch));
                    checked.map_err(|why| format!("{}: {why}", dispatch.summary()))?;
                }
            }
            Step::Waves(_) | Step::Branch { .. } | Step::Call { .. } => {}
        }
    }
    Ok(())
}

fn check_dispatch(plan: &PlanBuilder, dispatch: &Dispatch) -> Checked {
    let bytes = |operand: usize| plan.bytes(dispatch.uses[operand].buffer);
    let parts = |it: &Linalg| it.parts().map(|part| it.batch * part.bytes()).collect::<Vec<_>>();
    let footprints = match &dispatch.work {
        Work::Generated(kernel) => match &plan.kernels[*kernel] {
            Kernel::Steps(native) => return check(plan, &native.steps),
            Kernel::Matrices(it) => return check_sizes(plan, dispatch, &parts(&it.linalg), it.rows()),
            Kernel::Nest(schedule) => {
                // Loads are masked to the operand sizes that the nest records, so the buffers must be at least that
                // large.
                let is_told =
                    schedule.nest.operands.iter().enumerate().all(|(at, operand)| operand.bytes <= bytes(at));
                require!(is_told && schedule.rows() == dispatch.rows, "its kernel is for other buffers");
                let is_unshared = dispatch.uses.iter().filter(|used| used.written).all(|written| {
                    dispatch.uses.iter().filter(|used| used.buffer == written.buffer).count() == 1
                });
                let is_safe = is_unshared || !schedule.overlaps_last_vector();
                require!(is_safe, "its last vector reads what the one before has written");
                stores(&schedule.nest, schedule.row_dims + usize::from(schedule.pieces() > 1))
            }
        },
        Work::Gemm(gemm) => product(gemm),
        Work::Linalg(linalg) => return check_sizes(plan, dispatch, &parts(linalg), linalg.rows()),
        Work::Depthwise(it) => {
            let axes = [&it.pixels[..], &[Axis { extent: it.features, strides: [1; 3] }]].concat();
            let factors =
                it.taps.iter().flat_map(|tap| factors(&it.origins, [4; 2], &axes, tap, &it.borders));
            factors.chain([strided(&it.origins[2], 4, &axes, 2)]).collect()
        }
        Work::Winograd(it) => {
            let (image, points) =
                (4 * it.transform.image.iter().product::<usize>(), winograd_points(&it.transform));
            let is_input = it.transform.side == WinogradSide::Input;
            let sizes = if is_input { [image, points.bytes()] } else { [points.bytes(), image] };
            return check_sizes(plan, dispatch, &sizes, points.shape[1]);
        }
        Work::Transpose(it) => {
            let axes = [&it.rows[..], &it.between, &[it.columns]].concat();
            (0..2).map(|side| strided(&it.origins[side], it.element_size, &axes, side)).collect()
        }
        Work::Rank(rank) => {
            let row_bytes = [rank.length * if rank.is_wide { 8 } else { 4 }, rank.kept * 4];
            return check_sizes(plan, dispatch, &row_bytes.map(|it| it * dispatch.rows), dispatch.rows);
        }
        Work::Fft(fft) => {
            let it = fft.layout;
            let sizes = it.numbers().map(|numbers| it.outer * it.inner * numbers * it.number_bytes);
            return check_sizes(plan, dispatch, &sizes, fft.rows());
        }
    };
    for Footprint { operand, element_bytes, start, terms } in footprints {
        let reaches = terms.iter().map(|term| i128::from(term.stride) * (term.extent as i128 - 1));
        let first = reaches.clone().map(|reach| reach.min(0)).sum::<i128>() + i128::from(start.0);
        let last = reaches.map(|reach| reach.max(0)).sum::<i128>() + i128::from(start.1);
        let Use { buffer, written, shift, .. } = dispatch.uses[operand];
        let [low, high] = [first, last + 1].map(|element| element * element_bytes as i128 + shift as i128);
        require!(low >= 0 && high <= bytes(operand) as i128, "it leaves {buffer:?}");
        require!(!written || is_injective(terms), "two rows write one element of {buffer:?}");
    }
    Ok(())
}

/// Checks a routine that covers its buffers exactly.
fn check_sizes(plan: &PlanBuilder, dispatch: &Dispatch, sizes: &[usize], rows: usize) -> Checked {
    let fits = dispatch.uses.iter().map(|used| plan.bytes(used.buffer)).eq(sizes.iter().copied());
    require!(fits && dispatch.rows == rows, "it is for other buffers");
    Ok(())
}

/// A buffer that a dispatch writes may have other uses in its group only if each block keeps to its own part of it.
fn check_sharing(group: &Group, dispatch: &Dispatch) -> Checked {
    let is_local = |used: &Use| used.locality.is_multiple_of(group.rows);
    require!(dispatch.rows.is_multiple_of(group.rows), "its rows do not divide into the group's");
    for written in dispatch.uses.iter().filter(|used| used.written) {
        let uses = group.dispatches.iter().flat_map(|other| other.uses.iter().map(move |used| (other, used)));
        let mut others =
            uses.filter(|(_, used)| used.buffer == written.buffer && !std::ptr::eq(*used, written));
        let is_apart = |(other, used): (&Dispatch, &Use)| match std::ptr::eq(other, dispatch) {
            true => used.overwritable,
            false => is_local(used) && is_local(written),
        };
        let is_safe = others.all(is_apart) && (written.block.is_none() || is_local(written));
        require!(is_safe, "blocks share {:?}", written.buffer);
    }
    Ok(())
}

/// Returns the footprint of each store of a nest whose first `parallel_dims` are divided between threads.
fn stores(nest: &Nest, parallel_dims: usize) -> Vec<Footprint> {
    let of_store = |store: &Store| {
        let mut start = (store.index.constant, store.index.constant);
        let term = |dim: usize| {
            let (stride, extent) = (nest.stride(&store.index, dim), nest.dims[dim].extent);
            Term { stride, extent, is_parallel: dim < parallel_dims }
        };
        let mut terms: Vec<Term> = (0..nest.dims.len()).map(term).collect();
        let is_var = |id: &Id| matches!(nest.graph[*id].expr, Expr::Var { .. });
        for &(atom, stride) in store.index.terms.iter().filter(|term| !is_var(&term.0)) {
            let (low, high) = nest.graph.range(&(Index::atom(atom) * stride));
            let moves = nest.graph.reachable([atom]).iter().any(is_var);
            start = (start.0 + low, start.1 + if moves { low } else { high });
            if moves {
                let extent = ((high - low) / stride.abs()) as usize + 1;
                terms.push(Term { stride: stride.abs(), extent, is_parallel: false });
            }
        }
        let element_bytes = nest.graph[store.value].dtype.size();
        Footprint { operand: store.operand, element_bytes, start, terms }
    };
    nest.stores.iter().map(of_store).collect()
}

fn product(gemm: &Gemm) -> Vec<Footprint> {
    let (sizes, mut axes) = (gemm.element_bytes(), [&gemm.m[..], &gemm.batch, &[gemm.n]].concat());
    if let Reading::Panels { stride } = gemm.reading {
        let width = CACHE_LINE / sizes[1];
        *axes.last_mut().expect("the columns") = Axis { extent: width, ..gemm.n };
        axes.push(Axis { extent: gemm.n.extent.div_ceil(width), strides: [0, stride, width as isize] });
    }
    let factors = gemm.k_blocks.iter().flatten().flat_map(|segment| {
        let axes = [&axes[..], &[Axis { extent: segment.length, strides: gemm.k_strides }]].concat();
        factors(&gemm.origins, [sizes[0], sizes[1]], &axes, segment, &gemm.borders)
    });
    factors.chain([strided(&gemm.origins[2], sizes[2], &axes, 2)]).collect()
}

/// Returns what a segment reads of both operands of a product. `axes` start with the rows.
fn factors(
    origins: &[BaseAddress; 3],
    sizes: [usize; 2],
    axes: &[Axis<3>],
    segment: &Segment,
    borders: &Option<Borders>,
) -> [Footprint; 2] {
    let (mut origins, mut axes) = (origins.clone(), axes.to_vec());
    (0..2).for_each(|side| origins[side].constant += segment.offsets[side]);
    // The padding is never read, so the padded axes replace the parts of other axes' strides that move along them.
    if let Some(borders) = borders {
        let offset = |place: Place| (0..3).map(|axis| place[axis] * borders.strides[axis]).sum::<isize>();
        origins[0].constant -= offset(borders.origin) + offset(segment.tap);
        axes.iter_mut().zip(&borders.rows).for_each(|(axis, row)| axis.strides[0] -= offset(row.strides));
        let padded = borders.extents.iter().zip(borders.strides);
        axes.extend(
            padded.map(|(&extent, stride)| Axis { extent: extent as usize, strides: [stride, 0, 0] }),
        );
    }
    [0, 1].map(|side| strided(&origins[side], sizes[side], &axes, side))
}

fn strided<const N: usize>(
    origin: &BaseAddress,
    element_bytes: usize,
    axes: &[Axis<N>],
    side: usize,
) -> Footprint {
    let shifts = origin.shifts.iter().map(|shift| (shift.range.0 * shift.scale, shift.range.1 * shift.scale));
    let start = shifts.fold((origin.constant as i64, origin.constant as i64), |sum, (a, b)| {
        (sum.0 + a.min(b), sum.1 + a.max(b))
    });
    let term = |it: &Axis<N>| Term { stride: it.strides[side] as i64, extent: it.extent, is_parallel: true };
    Footprint { operand: origin.operand, element_bytes, start, terms: axes.iter().map(term).collect() }
}

/// Whether an address determines its parallel indices, as a number determines its digits.
fn is_injective(mut terms: Vec<Term>) -> bool {
    terms.retain(|term| term.extent > 1);
    terms.sort_by_key(|term| std::cmp::Reverse(term.stride.abs()));
    // `undecided` is the gcd of the larger strides while the smaller terms can add up to it, and so make an address
    // ambiguous. Otherwise it is zero.
    let mut undecided = 0;
    terms.iter().enumerate().all(|(position, term)| {
        let below: i64 =
            terms[position + 1..].iter().map(|it| it.stride.abs() * (it.extent as i64 - 1)).sum();
        let is_digit = undecided == 0 && term.stride.abs() > below;
        undecided = Some(gcd(undecided, term.stride)).filter(|&common| common <= below).unwrap_or(0);
        is_digit || !term.is_parallel
    })
}
