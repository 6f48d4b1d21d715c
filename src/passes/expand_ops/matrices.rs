//! Factorizations that are expressed with others.

use crate::common::*;
use crate::ir::*;
use crate::machine::MachineModel;
use crate::passes::term::formula;

/// The result's other triangle is zero. A matrix that is not positive definite gives NaN.
pub(in crate::passes) fn cholesky_by_routine(b: &mut Builder, lower: bool, a: Value) -> Value {
    let wide = b.convert(a, b.tensor(a).dtype.widened());
    let results = b.linalg(Routine::Cholesky { lower }, &[wide]);
    let (shape, batch) = (Dims::from(b.shape(a)), (0..b.shape(results[1]).len()).collect_vec());
    let info = b.broadcast(results[1], &shape, &batch);
    formula(b, [a, results[0], info], |[a, factor, info]| {
        let factor = factor.unless(!info.equals(0.0), factor * f64::NAN);
        factor.triangle(if lower { Direction::Ge } else { Direction::Le }).like(a)
    })
}

/// Generated code has the SVD of square matrices, so QR makes many small ones square.
pub(super) fn svd_by_qr(
    b: &mut Builder,
    a: Value,
    vectors: bool,
    types: &[TensorType],
    machine: &MachineModel,
) -> Option<Values> {
    let (&[rows, columns], dtype) = (b.shape(a).last_chunk()?, b.tensor(a).dtype);
    let is_small =
        (1..rows.max(columns)).contains(&rows.min(columns)) && rows.max(columns) <= machine.order_in_lanes;
    if !is_small || dtype.is_complex() || types[4].len() < machine.matrices_made_square {
        return None;
    }
    let (count, is_wide) = (rows.min(columns), rows < columns);
    let turned = |b: &mut Builder, x: Value| formula(b, [x], |[x]| if is_wide { x.transposed() } else { x });
    let tall = turned(b, a);
    let qr = b.linalg(Routine::Qr, &[tall]);
    let r = formula(b, [qr[0]], |[packed]| packed.resized(count, count).triangle(Direction::Le));
    let r = turned(b, r);
    let mut results = b.linalg(Routine::Svd { full: false, vectors }, &[r]);
    results[0] = a;
    if vectors {
        let (q, long) = (b.linalg(Routine::HouseholderProduct, &qr)[0], 2 + usize::from(is_wide));
        let values = [q, results[long]];
        results[long] =
            formula(b, values, |[q, x]| if is_wide { x.matmul(q.transposed()) } else { q.matmul(x) });
    } else {
        (2..4).for_each(|result| results[result] = b.full(&types[result], 0.0));
    }
    Some(results)
}
