//! Functions of matrices that are made of the factorizations.

use tracelo::linalg::{inv, solve, svd_thin, svdvals};

use super::{adjoint, order};
use crate::library::common::*;

/// Marks the singular values that exceed the largest one times `roundings * epsilon * max(rows, columns)`.
fn is_significant(a: &Array, values: &Array, roundings: f64) -> Result<Array> {
    let (epsilon, [rows, columns]) = (
        if a.dtype().real() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() },
        a.matrix_extents()?,
    );
    let largest = if a.is_empty() { values.clone() } else { values.max(KeepDims(-1)) };

    Ok(values.gt(largest * (roundings * epsilon) * rows.max(columns)))
}

/// Inverts the significant values, and makes the others zero. A NaN stays NaN.
fn reciprocals(values: &Array, is_significant: &Array) -> Array {
    where_(is_significant, 1 / where_(is_significant, values, 1), values * 0.0)
}

/// How many singular values exceed `max(m, n)` roundings of the largest.
#[track_caller]
pub fn matrix_rank(a: &Array) -> Array {
    lift(|| {
        a.matrix_extents()?;
        in_wide_floats(a, |a| Ok(is_significant(a, &svdvals(a), 1.0)?.astype(DType::I32).sum(-1)))
    })
}

/// The ratio of the largest singular value to the smallest.
#[track_caller]
pub fn cond(a: &Array) -> Array {
    lift(|| {
        let is_empty = a.matrix_extents()?.contains(&0.into());
        require!(!is_empty, type_error!("the empty matrix {} has no condition number", a.type_name()));
        let values = svdvals(a);
        let (largest, smallest) = (values.get((Ellipsis, 0)), values.get((Ellipsis, -1)));
        Ok(where_(largest.equal(0), f64::INFINITY, &largest / smallest))
    })
}

/// The pseudo-inverse. As in JAX, singular values up to `10 * max(m, n)` roundings of the largest count as zero. Its
/// derivative holds for repeated singular values too.
#[track_caller]
pub fn pinv(a: &Array) -> Array {
    let value = |a: &Array| {
        lift(|| {
            let (u, s, vh) = svd_thin(a);
            Ok(adjoint(&vh)
                .matmul(&(adjoint(&u) * reciprocals(&s, &is_significant(a, &s, 10.0)?).expand_dims(-1))))
        })
    };
    // This is Golub and Pereyra's formula, ordered so that no intermediate product has the longer side twice.
    let tangent = |a: &Array, p: &Array, da: &Array| {
        let is_wide = a.extent(-1).is_at_least(a.extent(-2) + 1);
        let [a, p, da] = [a, p, da].map(|x| if is_wide { adjoint(x) } else { x.clone() });
        let (left, right) = (p.matmul(&adjoint(&p)).matmul(&adjoint(&da)), adjoint(&p.matmul(&da)));
        let within = right.clone() - p.matmul(&a).matmul(&right) - left.matmul(&a) - p.matmul(&da);
        let dp = left + within.matmul(&p);
        if is_wide { adjoint(&dp) } else { dp }
    };
    lift(|| a.matrix_extents().and_then(|_| in_wide_floats(a, |a| Ok(custom_jvp(value, tangent)(a)))))
}

/// The shortest `x` that minimizes `|a @ x - b|`, the squares of those distances, the rank of `a`, and its singular
/// values. A `b` of one axis is a vector.
#[track_caller]
pub fn lstsq(a: &Array, b: &Array) -> (Array, Array, Array, Array) {
    lift(|| {
        let is_vector = b.ndim() == 1;
        let operands =
            promote("lstsq", [a.clone(), if is_vector { b.expand_dims(1) } else { b.clone() }], inexact);
        let fits = a.matrix_extents()?[0] == operands[1].matrix_extents()?[0];
        require!(fits, type_error!("cannot fit {} to {}", a.type_name(), b.type_name()));
        in_wide_floats(&operands[0], |a| {
            let (b, (u, s, vh)) = (operands[1].astype(a.dtype()), svd_thin(a));
            let is_significant = is_significant(a, &s, 1.0)?;
            let x = adjoint(&vh)
                .matmul(&(adjoint(&u).matmul(&b) * reciprocals(&s, &is_significant).expand_dims(-1)));
            let rest = b - a.matmul(&x);
            let (squares, rank) =
                ((&rest * rest.conj()).real().sum(-2), is_significant.astype(DType::I32).sum(-1));
            Ok((if is_vector { x.squeeze(-1) } else { x }, squares, rank, s))
        })
    })
}

/// The matrix that has the blocks along its diagonal, and zeros elsewhere. A vector counts as a row.
#[track_caller]
pub fn block_diag<'a>(blocks: impl IntoIterator<Item = &'a Array>) -> Array {
    let blocks = blocks.into_iter().collect_vec();
    lift(|| {
        let matrix = |block: &&Array| match block.ndim() {
            0 | 1 => Ok(block.reshape([1, block.size()])),
            2 => Ok((*block).clone()),
            _ => Err(type_error!("a block has at most 2 axes, unlike {}", block.type_name())),
        };
        let blocks: Vec<Array> = blocks.iter().map(matrix).try_collect()?;
        let (width, mut end) = (blocks.iter().map(|block| block.shape()[1]).sum::<usize>(), 0);
        let band = |block: &Array| {
            end += block.shape()[1];
            block.pad(&[(0, 0), (end - block.shape()[1], width - end)], 0)
        };
        Ok(if blocks.is_empty() {
            zeros([1, 0], DType::F32)
        } else {
            concatenate(blocks.iter().map(band), 0)
        })
    })
}

/// The product of `exponent` copies of a square matrix, or for a negative exponent of its inverse.
#[track_caller]
pub fn matrix_power(a: &Array, exponent: impl Int) -> Array {
    lift(|| {
        let (order, exponent) = (order(a)?, to_i64(exponent));
        let count = exponent.unsigned_abs();
        let Some(highest) = count.checked_ilog2() else {
            return Ok(eye(order, a.dtype()).broadcast_to(a.extents()));
        };
        let base = if exponent < 0 { inv(a) } else { a.clone() };
        Ok((0..highest).rev().fold(base.clone(), |power, bit| {
            let square = power.matmul(&power);
            if count >> bit & 1 == 1 { square.matmul(&base) } else { square }
        }))
    })
}

/// The matrix exponential, by Higham's scaling and squaring of a Padé approximant.
#[track_caller]
pub fn expm(a: &Array) -> Array {
    lift(|| {
        let order = order(a)?;
        in_wide_floats(a, |a| {
            if a.is_empty() {
                return Ok(a.clone());
            }
            // Up to a norm of `reach`, the approximant of this degree is exact to the last bit.
            let (degree, reach) = if a.dtype().real() == DType::F64 { (13, 5.37) } else { (7, 3.92) };
            let norm = stop_gradient(a).abs().sum(KeepDims(-2)).max(KeepDims(-1));
            let halvings = where_(norm.is_finite(), (&norm / reach).log2().ceil().maximum(0), 0);
            let scaled = a * halvings.full_like(0.5).pow(&halvings);
            let square = scaled.matmul(&scaled);
            let (mut power, mut coefficient) = (eye(order, a.dtype()).broadcast_to(a.extents()), 1.0);
            let mut sums = [a.zeros_like(), a.zeros_like()];
            for k in 0..=degree {
                if k > 0 && k % 2 == 0 {
                    power = if k == 2 { square.clone() } else { power.matmul(&square) };
                }
                sums[k % 2] = &sums[k % 2] + &power * coefficient;
                coefficient *= (degree - k) as f64 / ((2 * degree - k) * (k + 1)) as f64;
            }
            let (even, odd) = (&sums[0], scaled.matmul(&sums[1]));
            let (start, most) = ((Array::from(0), solve(&(even - &odd), &(even + &odd))), halvings.max(..));
            // No finite norm needs over 1,024 halvings. Stating that bound spares the derivative some memory.
            let goes_on = |(done, _): &(Array, Array)| done.lt(1024) & done.lt(&most);
            let square =
                |(done, x): (Array, Array)| (&done + 1, where_(done.lt(&halvings), x.matmul(&x), &x));
            Ok(while_loop(start, goes_on, square).1)
        })
    })
}
