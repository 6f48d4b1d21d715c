//! Checks an op on open types, by looking for extents with which its static rule holds.
//!
//! Most constraints only equate extents, so it is enough to try the few that the op mentions. Where that is not so, or
//! there are too many combinations, the op is accepted provisionally: `refine-shapes` checks every op exactly.

use std::iter::repeat_n;

use super::{Checked, indexing, infer, list};
use crate::ir::*;

/// An extent to try that has many divisors, and is larger than most windows.
const ROOMY_EXTENT: usize = 5040;
const MOST_ATTEMPTS: usize = 1024;

pub(crate) fn check_open(op: &Op, operands: &[Type], regions: &[Region], results: &[Type]) -> Checked<()> {
    let all = || operands.iter().chain(results);
    if let Op::Dynamic { op, .. } = op {
        let count = op.data_operands() + if **op == DynamicOp::Pad { 3 } else { 1 };
        require!(
            operands.len() == count && results.len() == 1,
            "takes {count} operand(s), and gives one result"
        );
    }
    match op {
        Op::Constant(literal) => {
            let fits = |ty: OpenType| {
                let (shape, bits) = (literal.ty().shape.iter().copied().map(Some), literal.ty().dtype.bits());
                literal.ty().dtype.is_integer() && ty.dtype.bits() == bits && shape.eq(ty.shape)
            };
            let is_valid = matches!(results, [ty] if ty.as_array().is_some_and(fits));
            require!(
                is_valid && operands.is_empty() && regions.is_empty(),
                "(C1) the value must have the result's type"
            );
            return Ok(());
        }
        Op::Unary(UnaryOp::IsFinite) => {}
        Op::Unary(_) | Op::Binary(_) => {
            require!(all().map(Type::is_quantized).all_equal(), "mixes quantized and plain types");
        }
        Op::Scatter { dims, .. } if operands.len() >= 3 => {
            let [x, indices] = [0, operands.len() / 2].map(|position| operands[position].as_array());
            x.zip(indices).map_or(Ok(()), |(x, indices)| indexing::check_scatter_axes(dims, &x, &indices))?;
        }
        _ => {}
    }
    if matches!(op, Op::Reduce { .. } | Op::ReduceWindow(_) | Op::Scatter { .. } | Op::SelectAndScatter(_)) {
        let expressed = |ty: &Type| Some(ty.as_array()?.quantization?.expressed);
        require!(
            operands.iter().zip(results).all(|(operand, result)| expressed(operand) == expressed(result)),
            "cannot promote a quantized type to one that expresses other floats"
        );
    }
    let (mut extents, mut unknowns) = (vec![ROOMY_EXTENT, 1], 0);
    extents.extend(needed_extents(op));
    let chosen = if let Op::Dynamic { .. } = op { results } else { &[] };
    for ty in all().chain(regions.iter().flat_map(Region::signature)) {
        ty.map_arrays(&mut |ty| {
            extents.extend(ty.shape.iter().flatten());
            ty
        });
    }
    for ty in operands.iter().chain(chosen).chain(regions.iter().flat_map(Region::signature)) {
        ty.stand_in(&mut || {
            unknowns += 1;
            1
        });
    }
    let extents = extents.into_iter().unique().collect_vec();
    let alike = extents.iter().map(|&extent| vec![extent; unknowns]);
    let mixed = repeat_n(extents.iter().copied(), unknowns).multi_cartesian_product();
    let mut failures = Vec::new();
    for attempt in alike.chain(mixed).take(MOST_ATTEMPTS) {
        match check_with(op, operands, regions, results, &attempt) {
            Ok(()) => return Ok(()),
            Err(why) => failures.push(why),
        }
    }
    // A wrong number of operands or regions is an error for any extents, and the passes rely on its being caught.
    let is_miscounted = failures[0].contains("(s), but has");
    let is_quantized_cast = matches!(op, Op::BitcastConvert(_)) && all().any(Type::is_quantized);
    let is_unsure =
        is_quantized_cast || (unknowns > 0 && multiplies_extents(op)) || failures.len() == MOST_ATTEMPTS;
    if is_unsure && !is_miscounted { Ok(()) } else { Err(failures.swap_remove(0)) }
}

/// Lists the extents that the op's attributes call for.
fn needed_extents(op: &Op) -> Vec<usize> {
    match op {
        Op::Slice { limits: sizes, .. } | Op::DynamicSlice { sizes } => sizes.to_vec(),
        Op::Gather { dims, slice_sizes, .. } => [&slice_sizes[..], &[dims.index_map.len()]].concat(),
        Op::Scatter { dims, .. } => vec![dims.index_map.len()],
        Op::BroadcastInDim { shape, .. } => shape.to_vec(),
        Op::TopK { k } => vec![*k],
        Op::Pad(axes) => {
            let cut = |it: &Padding| it.low.min(0).saturating_add(it.high.min(0)).unsigned_abs() as usize;
            axes.iter().map(cut).collect()
        }
        _ => Vec::new(),
    }
}

/// Whether the op's constraints may need an extent that it does not mention, such as a product of others.
fn multiplies_extents(op: &Op) -> bool {
    match op {
        Op::Convolution(conv) => conv.feature_group_count != 1 || conv.batch_group_count != 1,
        Op::Dynamic { op, .. } => !matches!(**op, DynamicOp::BroadcastInDim { .. } | DynamicOp::Iota { .. }),
        Op::Reshape { .. } | Op::BitcastConvert(_) | Op::Fft { .. } | Op::SelectAndScatter(_) => true,
        _ => matches!(op, Op::Collective(_) | Op::Manual(_) | Op::RngBitGenerator { .. }),
    }
}

fn check_with(
    op: &Op,
    operands: &[Type],
    regions: &[Region],
    results: &[Type],
    extents: &[usize],
) -> Checked<()> {
    let mut unused = extents.iter().copied();
    let mut close =
        |types: &[Type]| types.iter().map(|ty| ty.stand_in(&mut || unused.next().unwrap_or(1))).collect_vec();
    let closed = close(operands);
    let mut stand_in = |region: &Region| {
        let (mut b, body) = (Builder::default(), &region.body);
        b.params(close(&body.types(region.arguments())));
        let results = b.append(Op::AfterAll, Values::new(), Vec::new(), close(&body.types(&body.results)));
        Region::closed(b.finish(&results))
    };
    let regions =
        regions.iter().map(|it| if it.body.is_open() { stand_in(it) } else { it.clone() }).collect_vec();
    let op = op.fitted(&closed, &close(results));
    let inferred = infer(&op, &closed.iter().collect_vec(), &regions).map_err(|error| {
        let constraint = error.message.split(" (operands: ").next().unwrap_or_default();
        format!("{constraint} (operands: {})", list(operands))
    })?;
    // These ops compute their results' extents, so a known result extent may depend on an unknown operand extent.
    let is_computed =
        matches!(op, Op::Pad(_) | Op::Concatenate { .. } | Op::Convolution(_) | Op::ReduceWindow(_));
    let fits = |(declared, inferred): (&Type, &Type)| {
        let declared = declared.map_arrays(&mut |ty| {
            let shape =
                if is_computed && !extents.is_empty() { vec![None; ty.shape.len()] } else { ty.shape };
            OpenType::plain(ty.quantization.map_or(ty.dtype, |it| it.expressed), shape)
        });
        declared.admits(inferred)
    };
    let is_valid = results.iter().zip(&inferred).all(fits);
    let (gives, has) = (inferred.len(), results.len());
    require!(gives == has, "gives {gives} result(s), but has {has}");
    require!(is_valid, "cannot give ({}) from ({})", list(results), list(operands));
    Ok(())
}
