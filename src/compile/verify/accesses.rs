//! Works out from its strides what each dispatch touches, and checks that this is in bounds and that no two blocks of
//! rows write the same element. Extents and strides are sizes, so this holds for every value of their symbols.

use num_integer::gcd;

use super::Checked;
use super::footprints::{Footprint, Footprints, Term, of_stores};
use crate::compile::plan::methods::DispatchMethods as _;
use crate::compile::plan::quantized::used_bytes;
use crate::compile::plan::{Kernel, PlanBuilder};
use crate::extent::Size;
use crate::machine::winograd_points;
use tracelo_runtime::execute::routines::{FftLayout, Linalg, WinogradSide};
use tracelo_runtime::execute::{BufferId, Dispatch, Group, OpenRoutine, Step, Use, Work};

pub(super) fn check(plan: &PlanBuilder, steps: &[Step]) -> Checked {
    for step in steps.iter().flat_map(Step::flattened) {
        let has_one_size = |&(a, b): &(BufferId, BufferId)| plan.size(a) == plan.size(b);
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
            Step::Waves(_) | Step::Measure(_) | Step::Branch { .. } | Step::Call { .. } => {}
        }
    }
    Ok(())
}

fn check_dispatch(plan: &PlanBuilder, dispatch: &Dispatch) -> Checked {
    let (bytes, of) =
        (|operand: usize| plan.size(dispatch.uses[operand].buffer), Footprints(&plan.known_symbols));
    let rows = dispatch.open.as_ref().map_or(dispatch.rows.into(), |open| of.size(&open.rows));
    // These check a routine that covers its buffers exactly.
    let covers = |sizes: Vec<Size>, has_its_rows: bool| {
        require!(has_its_rows && (0..dispatch.uses.len()).map(bytes).eq(sizes), "it is for other buffers");
        Ok(())
    };
    let parts = |it: &Linalg, batch: Size| it.parts().map(|part| &batch * part.bytes()).collect();
    let numbers =
        |it: FftLayout, outer: Size| it.numbers().map(|own| &outer * it.inner * own * it.number_bytes).into();
    let footprints = match &dispatch.work {
        Work::Quantized(it) => {
            return covers(used_bytes(it, &it.rows.into()), rows == it.dispatch_rows() as i64);
        }
        Work::Generated(kernel) => match &plan.kernels[*kernel] {
            Kernel::Steps(native) => return check(plan, &native.steps),
            Kernel::Matrices(it) => {
                return covers(parts(&it.linalg, it.linalg.batch.into()), rows == it.rows() as i64);
            }
            Kernel::Nest(schedule) => {
                // Loads are masked to the operand sizes that the nest records, so the buffers must be at least that
                // large.
                for (at, operand) in schedule.nest.operands.iter().enumerate() {
                    let (told, actual) = (&operand.size, bytes(at));
                    require!(
                        told.is_at_most(&actual),
                        "its kernel is for other buffers: {told} bytes, not {actual}"
                    );
                }
                // A dispatch that would have nothing to do is given no rows.
                let has_its_rows = if rows.varies() || (rows == 0 && dispatch.open.is_some()) {
                    rows.is_at_most(schedule.rows())
                } else {
                    rows == schedule.rows()
                };

                require!(has_its_rows, "it has {rows} rows, and its kernel {}", schedule.rows());
                let is_unshared = dispatch.uses.iter().filter(|used| used.written).all(|written| {
                    dispatch.uses.iter().filter(|used| used.buffer == written.buffer).count() == 1
                });
                let is_safe = is_unshared || !schedule.overlaps_last_vector();
                require!(is_safe, "its last vector reads what the one before has written");
                of_stores(&schedule.nest, schedule.row_dims + usize::from(schedule.pieces() != 1))
            }
        },
        Work::Gemm(gemm) => of.gemm(gemm),
        Work::Depthwise(depthwise) => of.depthwise(depthwise),
        Work::Transpose(transpose) => of.transpose(transpose),
        Work::Linalg(linalg) => {
            return covers(parts(linalg, linalg.batch.into()), rows == linalg.rows() as i64);
        }
        Work::Fft(fft) => {
            return covers(numbers(fft.layout, fft.layout.outer.into()), rows == fft.rows() as i64);
        }
        Work::Winograd(it) => {
            let (image, points) =
                (4 * it.transform.image.iter().product::<usize>(), winograd_points(&it.transform));
            let is_input = it.transform.side == WinogradSide::Input;
            let sizes = if is_input { [image, points.bytes()] } else { [points.bytes(), image] };
            return covers(sizes.map(Size::from).into(), rows == points.shape[1] as i64);
        }
        Work::Rank(rank) => {
            let row_bytes = [rank.length * if rank.is_wide { 8 } else { 4 }, rank.kept * 4];
            return covers(row_bytes.map(|it| &rows * it).into(), true);
        }
        Work::Open(routine) => match &**routine {
            OpenRoutine::Gemm { product, .. } | OpenRoutine::Depthwise(product) => of.open_product(product),
            OpenRoutine::Quantized { product, rows: own } => {
                return covers(used_bytes(product, &of.size(own)), rows == of.size(own));
            }
            OpenRoutine::Transpose(transpose) => of.open_transpose(transpose),
            OpenRoutine::Linalg { linalg, batch } => {
                return covers(parts(linalg, of.size(batch)), rows == of.size(batch));
            }
            OpenRoutine::Fft { fft, outer } => return covers(numbers(fft.layout, of.size(outer)), true),
        },
    };
    for Footprint { operand, element_bytes, reach: [first, last], terms } in footprints {
        let Use { buffer, written, shift, .. } = dispatch.uses[operand];
        let [low, high] = [first, last + 1].map(|element| element * element_bytes + shift);
        let bytes = bytes(operand);
        require!(
            low.is_at_least(0) && high.is_at_most(&bytes),
            "it touches {low}..{high} of the {bytes} bytes of {buffer:?}"
        );
        require!(!written || is_injective(terms), "two rows write one element of {buffer:?}");
    }
    Ok(())
}

/// A buffer that a dispatch writes may have other uses in its group only if each block keeps to its own part of it.
pub(super) fn check_sharing(group: &Group, dispatch: &Dispatch) -> Checked {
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

/// Whether an address determines its parallel indices, as a number determines its digits.
fn is_injective(mut terms: Vec<Term>) -> bool {
    terms.retain(|term| term.extent.capacity() > 1);
    terms.iter_mut().for_each(|term| term.stride = term.stride.at_least(-&term.stride));
    terms.sort_by_key(|term| std::cmp::Reverse((term.stride.most(), term.stride.weight())));
    // `undecided` is the gcd of the larger strides while the smaller terms can add up to it, and so make an address
    // ambiguous. Otherwise it is zero.
    let mut undecided = 0;
    terms.iter().enumerate().all(|(position, term)| {
        let below =
            terms[position + 1..].iter().fold(Size::ZERO, |sum, it| sum + &it.stride * (&it.extent - 1));
        let is_above = term.stride.is_at_least(&below + 1);
        let is_digit = undecided == 0 && is_above;
        let common =
            Some(gcd(undecided, term.stride.content())).filter(|&common| !below.is_at_most(common - 1));
        undecided = common.filter(|_| !is_digit).unwrap_or(0);
        is_digit || !term.is_parallel
    })
}
