//! Rewrites what IREE 3.14 refuses or miscomputes into StableHLO that it runs. The program keeps its meaning, and our own
//! pipeline never runs this pass.
//!
//! ```mlir
//! %0 = gather %x, %indices    =>    %inside = clamp %first, %indices, %last
//!                                   %0 = gather %x, %inside
//! ```

mod fourier;
mod functions;
mod indexing;

use super::expand_ops::{batch_norm, of_no_elements, select_and_scatter};
use super::term::formula;
use super::walk::{replace_ops, rewrite_bodies};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::reference::bitcast_convert;

/// Returns what stands for an op with these operands, regions and result types, or `None` to leave it alone.
type Rule = fn(&mut Builder, &Op, &[Value], &[Region], &[TensorType]) -> Result<Option<Values>>;

pub(super) fn run(program: &Program) -> Result<Program> {
    // Each set of rules may write ops that a later one rewrites.
    let rules: [Rule; 4] = [without_empty_arrays, expand_missing_op, indexing::within_bounds, avoid_fault];
    let program = rules.into_iter().try_fold(program.clone(), |program, rule| {
        replace_ops(
            &program,
            |_| true,
            |b, rewriter, inst| {
                let types =
                    inst.results.iter().map(|&result| rewriter.source.ty(result).as_tensor().cloned());
                let Some(types) = types.collect::<Option<Vec<_>>>() else { return Ok(None) };
                rule(b, &inst.op, &rewriter.all(&inst.operands), &rewriter.regions(inst), &types)
            },
        )
    })?;
    let program = rewrite_bodies(&program, is_update, without_racing_updates)?;
    rewrite_bodies(&program, is_outer_loop, with_unused_results)
}

fn is_outer_loop(inst: &Inst) -> bool {
    inst.op == Op::While && inst.regions[1].body.find_op(|op| *op == Op::While).is_some()
}

/// IREE's compiler may crash on a loop around another once it has removed the unused results, so a barrier uses them. No
/// other loop gets one, since barriers can make IREE lose track of which arrays share memory.
fn with_unused_results(body: &Body) -> Result<Body> {
    let readers = body.live_readers();
    body.rewrite(|b, rewriter, inst| {
        Ok((is_outer_loop(inst) && inst.results.iter().any(|it| readers[it.index()] == 0)).then(|| {
            let results = rewriter.copy(b, inst);
            b.emit_with(Op::OptimizationBarrier, &results, Vec::new())
        }))
    })
}

fn is_update(inst: &Inst) -> bool {
    inst.op == Op::DynamicUpdateSlice
}

/// IREE may update an array in place before another op has read it. So an update gets a copy, unless it waits for every
/// other reader anyway.
fn without_racing_updates(body: &Body) -> Result<Body> {
    let readers = body.live_readers();
    let races = |update: &Inst| {
        let (array, awaited) = (update.operands[0], body.values_needed_for(update.results.iter().copied()));
        body.insts
            .iter()
            .any(|it| it.inputs().contains(&array) && !it.results.iter().any(|it| awaited[it.index()]))
    };
    body.rewrite(|b, rewriter, inst| {
        Ok((is_update(inst) && readers[inst.operands[0].index()] > 1 && races(inst)).then(|| {
            let mut operands = rewriter.all(&inst.operands);
            let always = b.scalar(DType::Bool, 1.0);
            let (always, zeros) = (b.barrier(always), b.full_like(operands[0], 0.0));
            operands[0] = b.select(always, operands[0], zeros);
            b.emit(Op::DynamicUpdateSlice, &operands).into()
        }))
    })
}

/// IREE's compiler divides by the extents of products and scatters.
fn without_empty_arrays(
    b: &mut Builder,
    op: &Op,
    x: &[Value],
    _: &[Region],
    types: &[TensorType],
) -> Result<Option<Values>> {
    Ok(of_no_elements(b, op, x, types))
}

fn expand_missing_op(
    b: &mut Builder,
    op: &Op,
    x: &[Value],
    regions: &[Region],
    types: &[TensorType],
) -> Result<Option<Values>> {
    let result = match op {
        Op::Fft { kind, lengths } => Some(fourier::by_products(b, *kind, lengths, x[0])),
        Op::SelectAndScatter(window) => select_and_scatter(b, window, x, regions, &types[0]),
        &Op::BatchNorm { kind: kind @ BatchNormKind::Grad, epsilon, feature_index } => {
            return Ok(Some(batch_norm(b, kind, epsilon.get(), feature_index, x)));
        }
        &Op::Unary(op) if types[0].dtype == DType::F64 => functions::in_f64(b, op, x[0]),
        Op::Binary(BinaryOp::Atan2) if types[0].dtype.widened() == DType::F32 => {
            Some(functions::angle(b, x[0], x[1]))
        }
        Op::Convolution(_) => convolution_by_parts(b, op, x),
        _ => None,
    };
    Ok(result.map(Values::from))
}

/// Writes an op in another way where IREE's compiler would crash on it or compute something else.
fn avoid_fault(
    b: &mut Builder,
    op: &Op,
    x: &[Value],
    _: &[Region],
    types: &[TensorType],
) -> Result<Option<Values>> {
    let result = match op {
        // It folds the conversion of a constant `true` to -1.
        Op::Convert(_) if b.tensor(x[0]).dtype == DType::Bool => {
            let [one, zero] = [1.0, 0.0].map(|value| b.full(&types[0], value));
            b.select(x[0], one, zero)
        }
        // It cannot fill a buffer with one complex number, so it must not see that the elements are constant.
        Op::Constant(literal)
            if types[0].dtype.is_complex()
                && let Some(element) = literal.as_splat() =>
        {
            let element = b.constant(element.clone());
            let [real, imaginary] = parts(b, element).map(|part| b.barrier(part));
            let element = b.binary(BinaryOp::Complex, real, imaginary);
            b.broadcast(element, &types[0].shape, &[])
        }
        // It crashes on storing any other complex constant of more than a few elements.
        Op::Constant(literal) if types[0].dtype.is_complex() => {
            let (dtype, shape) = (types[0].dtype.real(), &types[0].shape);
            let pairs = b.constant(bitcast_convert(
                &literal.to_tensor()?,
                TensorType::new(dtype, &[shape, &[2][..]].concat()),
            )?);
            let [real, imaginary] = [0, 1].map(|part| {
                let part = b.slice_axis(pairs, shape.len(), part..part + 1);
                let part = b.reshape(part, shape);
                b.barrier(part)
            });
            b.binary(BinaryOp::Complex, real, imaginary)
        }
        // Padding is a fill too.
        Op::Pad(_) if types[0].dtype.is_complex() => pad_by_parts(b, op, x),
        // It would keep a loop's counter on the host, where it has no such conversion.
        Op::Convert(DType::F64) if types[0].rank() == 0 && b.tensor(x[0]).dtype.is_integer() => {
            let stored = b.barrier(x[0]);
            b.convert(stored, DType::F64)
        }
        // It cannot compute indices into a slice that it has not stored.
        Op::Gather { .. } | Op::Reverse { .. } if is_slice(b, x[0]) => {
            let operands = [&[b.barrier(x[0])], &x[1..]].concat();
            b.emit(op.clone(), &operands)
        }
        _ => return Ok(None),
    };
    Ok(Some(result.into()))
}

/// Applies `pad` to the real and the imaginary parts of a complex array and of its padding value.
pub(super) fn pad_by_parts(b: &mut Builder, pad: &Op, x: &[Value]) -> Value {
    let ([p, q], [r, s]) = (parts(b, x[0]), parts(b, x[1]));
    let [real, imaginary] = [[p, r], [q, s]].map(|pair| b.emit(pad.clone(), &pair));
    b.binary(BinaryOp::Complex, real, imaginary)
}

/// Makes four real convolutions of one whose operands are complex.
pub(super) fn convolution_by_parts(b: &mut Builder, op: &Op, x: &[Value]) -> Option<Value> {
    let (Op::Convolution(conv), true) = (op, x.iter().all(|&x| b.tensor(x).dtype.is_complex())) else {
        return None;
    };
    let op = Op::Convolution(Convolution { dtype: conv.dtype.real(), ..*conv.clone() }.into());
    let ([p, q], [r, s]) = (parts(b, x[0]), parts(b, x[1]));
    let [pr, qs, ps, qr] = [[p, r], [q, s], [p, s], [q, r]].map(|pair| b.emit(op.clone(), &pair));
    Some(formula(b, [pr, qs, ps, qr], |[pr, qs, ps, qr]| (pr - qs).with(BinaryOp::Complex, ps + qr)))
}

fn is_slice(b: &Builder, x: Value) -> bool {
    matches!(b.definition(b.without_reshape(x)), Some(Inst { op: Op::Slice { .. }, .. }))
}

fn parts(b: &mut Builder, z: Value) -> [Value; 2] {
    [UnaryOp::Real, UnaryOp::Imag].map(|part| b.unary(part, z))
}
