//! Einstein summation, as a sequence of `dot_general`s.

use std::convert::identity;

use crate::frontend::common::*;
use crate::frontend::{lax, where_};
use crate::ir::*;

/// NumPy's `einsum`: `einsum("...qd,...kd->...qk", [&q, &k])`.
///
/// Of more than two operands, the pair with the smallest product goes first.
///
/// ```
/// # use tracelo::prelude::*;
/// let x = Array::from([[1, 2], [3, 4]]);
/// assert_eq!(einsum("ij,ij->i", [&x, &x]).to_vec::<i32>()?, [5, 25]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn einsum<'a>(equation: &str, operands: impl IntoIterator<Item = &'a Array>) -> Array {
    let mut terms: Vec<Array> = operands.into_iter().cloned().collect();
    lift(|| {
        promote("einsum", &mut terms, identity)?;
        let steps = plan_einsum(equation, &terms.iter().map(|it| it.dims()).collect_vec())
            .map_err(|why| type_error!("einsum {equation:?} on {}: {why}", describe(&terms)))?;
        steps.into_iter().try_for_each(|step| apply(step, &mut terms))?;
        Ok(terms.remove(0))
    })
}

fn apply(step: EinsumStep, terms: &mut Vec<Array>) -> Result<()> {
    let sum = |x: &Array, axes: &[usize]| x.sum(axes).astype(x.dtype());
    match step {
        EinsumStep::Squeeze { term, axis } => terms[term] = terms[term].squeeze(axis),
        EinsumStep::Diagonal { term, axis, twin } => {
            let x = terms[term].check()?;
            let iota = |axis: usize| lax::iota(x.dims(), axis, DType::I32);
            terms[term] = sum(&where_(iota(axis).equal(iota(twin)), x, x.zeros_like()), &[axis]);
        }
        EinsumStep::Sum { term, axes } => terms[term] = sum(&terms[term], &axes),
        EinsumStep::Contract { terms: [left, right], contracting: [a, b], batch: [c, d] } => {
            terms[left] = lax::dot_general(&terms[left], &terms[right], (&a[..], &b[..]), (&c[..], &d[..]));
            terms.remove(right);
        }
        EinsumStep::Transpose(permutation) => terms[0] = terms[0].transpose(&permutation[..]),
    }
    Ok(())
}
