//! The eigendecomposition of a Hermitian matrix, and the singular value decomposition of any. A view of no elements
//! stands for vectors that are not wanted. Both fail if the matrix is not finite.

use ndarray::s;

use super::bisection;
use super::cpu::Cpu;
use super::divide::Block;
use super::householder::{Apply, apply, qr};
use super::matrix::{Columns, Room, View, ViewMut, conjugate, copy_large};
use super::reductions::{bidiagonalize, keep_lower, tridiagonalize};
use super::scalar::{Scalar, scale};
use crate::common::*;

/// Reads the lower triangle of `a`. The values are in ascending order.
pub(super) fn eigh<T: Scalar>(
    cpu: Cpu,
    mut a: Columns<T>,
    values: &mut [T::Real],
    vectors: ViewMut<T>,
    mut room: Room,
) -> Option<()> {
    keep_lower(&mut a);
    let (order, unit) = (a.count, a.normalize(cpu)?);
    let mut taus = vec![T::ZERO; order - 1];
    let mut band = tridiagonalize(cpu, &mut a, &mut taus);
    if vectors.is_empty() {
        bisection::eigenvalues(cpu, &band, 0, values);
    } else {
        let (mut real, mut free) = (room.identity(order, order), room.lent());
        let mut spare = [(); 2].map(|()| free.columns(order, order));
        Block::new(&mut band, real.view_mut(), None, spare.each_mut().map(Columns::view_mut)).solve(cpu);
        let mut found = room.columns(order, order);
        arrange(&real, &sorted(&band.diagonal, 1.0, values), &mut found);
        let below = found.view_mut().slice_move(s![1.., ..]);
        apply(cpu, a.view().slice(s![1.., ..]), &taus, Apply::Product, below, room);
        copy_large(cpu, vectors, found.view());
    }
    scale(values, T::Real::of(unit));
    Some(())
}

/// `a = u diag(values) vh`, with the values in descending order.
pub(super) fn svd<T: Scalar>(
    cpu: Cpu,
    a: View<T>,
    values: &mut [T::Real],
    [u, mut vh]: [ViewMut<T>; 2],
    mut room: Room,
) -> Option<()> {
    let (rows, count) = a.dim();
    if rows < count {
        return svd(cpu, a.reversed_axes(), values, [vh.reversed_axes(), u.reversed_axes()], room);
    }
    let mut a = room.copy_of(cpu, a);
    let (unit, [mut qr_taus, mut left_taus, mut right_taus]) =
        (a.normalize(cpu)?, [count, count, count - 1].map(|count| vec![T::ZERO; count]));
    // A tall matrix is first made square, which is mostly products.
    let mut square = (2 * rows >= 3 * count && rows > 32).then(|| {
        qr(cpu, a.view_mut(), &mut qr_taus, room.lent());
        let mut r = room.columns(count, count);
        (0..count).for_each(|own| r.column_mut(own)[..=own].copy_from_slice(&a.column(own)[..=own]));
        r
    });
    let mut right = room.columns(count, count);
    let mut band =
        bidiagonalize(cpu, square.as_mut().unwrap_or(&mut a), &mut right, [&mut left_taus, &mut right_taus]);
    if u.is_empty() && vh.is_empty() {
        bisection::singular_values(cpu, &band, values);
    } else {
        let ([mut real_u, mut real_v], mut free) =
            ([(); 2].map(|()| room.identity(count, count)), room.lent());
        let mut spare = [(); 2].map(|()| free.columns(count, count));
        let spare = spare.each_mut().map(Columns::view_mut);
        Block::new(&mut band, real_v.view_mut(), Some(real_u.view_mut()), spare).solve(cpu);
        let order = sorted(&band.diagonal, -1.0, values);
        if !vh.is_empty() {
            let mut room = room.lent();
            let mut v = room.columns(count, count);
            arrange(&real_v, &order, &mut v);
            let below = v.view_mut().slice_move(s![1.., ..]);
            apply(cpu, right.view().slice(s![1.., ..]), &right_taus, Apply::Product, below, room);
            copy_large(cpu, vh.view_mut(), v.view().t());
            conjugate(vh);
        }
        if !u.is_empty() {
            let mut found = room.identity(rows, u.ncols());
            arrange(&real_u, &order, &mut found);
            if let Some(r) = &square {
                let corner = found.view_mut().slice_move(s![..count, ..count]);
                apply(cpu, r.view(), &left_taus, Apply::Product, corner, room.lent());
            }
            let taus = if square.is_some() { &qr_taus } else { &left_taus };
            apply(cpu, a.view(), taus, Apply::Product, found.view_mut(), room);
            copy_large(cpu, u, found.view());
        }
    }
    scale(values, T::Real::of(unit));
    Some(())
}

/// Writes the values in the order in which `sign` times them rises, and returns their old positions.
fn sorted<R: Scalar>(found: &[f64], sign: f64, values: &mut [R]) -> Vec<usize> {
    let order =
        (0..found.len()).sorted_by(|&a, &b| (sign * found[a]).total_cmp(&(sign * found[b]))).collect_vec();
    values.iter_mut().zip(&order).for_each(|(value, &own)| *value = R::of(found[own]));
    order
}

fn arrange<T: Scalar>(real: &Columns<T::Real>, order: &[usize], to: &mut Columns<T>) {
    for (place, &own) in order.iter().enumerate() {
        to.column_mut(place).iter_mut().zip(real.column(own)).for_each(|(to, &x)| *to = T::of(x.wide()));
    }
}
