//! Householder reflectors and the QR factorization, in LAPACK's form: reflector `j` is `I - tau v v'`, where `v` is 1 on
//! the diagonal and column `j` below it. All these matrices have dense columns.

use ndarray::s;

use super::cpu::{Cpu, in_vectors};
use super::matrix::{COLUMNS, Columns, ROWS, Room, View, ViewMut, half};
use super::product::{Factor, Update, multiply};
use super::scalar::{Real, Scalar, add_scaled, divide, dot, norm, scale};
use super::triangular::{Triangle, solve};

/// This many reflectors are applied together, as products.
pub(super) const BLOCK: usize = 64;
/// Fewer reflectors than this are applied one by one.
pub(super) const FEW: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Apply {
    Product,
    Adjoint,
    /// The product is applied to columns of the identity.
    ToIdentity,
}

/// Replaces `x` by its norm, with some sign, followed by the tail of the reflector whose adjoint maps `x` to that.
/// Returns `tau`.
#[inline(always)]
pub(super) fn reflector<T: Scalar>(x: &mut [T]) -> T {
    if x[0].wide().im == 0.0 && x[1..].iter().all(|&x| x == T::ZERO) {
        return T::ZERO;
    }
    // Subnormal numbers have too few bits to make a reflector that is unitary.
    let (least, mut length, mut unit) = (T::Real::LEAST_NORMAL / T::Real::EPSILON, norm(x), 1.0);
    if length < least {
        scale(x, T::of(1.0 / least));
        (length, unit) = (norm(x), least);
    }
    let alpha = x[0].wide();
    let beta = -length.copysign(alpha.re);
    divide(&mut x[1..], T::of(alpha - beta));
    x[0] = T::of(beta * unit);
    T::of((beta - alpha) / beta)
}

/// `x -= tau v v' x`, where `v` is 1 and then `tail`.
#[inline(always)]
pub(super) fn reflect<T: Scalar>(x: &mut [T], tau: T, tail: &[T]) {
    if tau != T::ZERO {
        let weight = -tau * (x[0] + dot(tail, &x[1..]));
        x[0] += weight;
        add_scaled(&mut x[1..=tail.len()], weight, tail);
    }
}

/// Multiplies `c` from the left by the reflectors.
pub(super) fn apply<T: Scalar>(
    cpu: Cpu,
    v: View<T>,
    taus: &[T],
    how: Apply,
    mut c: ViewMut<T>,
    mut room: Room,
) {
    let blocks = taus.len().div_ceil(BLOCK);
    for block in 0..blocks {
        let first = BLOCK * if how == Apply::Adjoint { block } else { blocks - 1 - block };
        let own = first..taus.len().min(first + BLOCK);
        let c = c.slice_mut(s![first.., if how == Apply::ToIdentity { first } else { 0 }..]);
        let v = v.slice(s![first.., own.clone()]);
        apply_block(cpu, v, &taus[own], how == Apply::Adjoint, c, room.lent());
    }
}

fn apply_block<T: Scalar>(
    cpu: Cpu,
    v: View<T>,
    taus: &[T],
    is_adjoint: bool,
    mut c: ViewMut<T>,
    mut room: Room,
) {
    let (count, tau) = (taus.len(), |own: usize| if is_adjoint { taus[own].conj() } else { taus[own] });
    if count.min(c.ncols()) < FEW || v.nrows() <= 4 * FEW {
        return in_vectors!(cpu, {
            for step in 0..count {
                let own = if is_adjoint { step } else { count - 1 - step };
                let tail = &v.column(own).to_slice().expect("dense")[own + 1..];
                for column in c.axis_iter_mut(COLUMNS) {
                    reflect(&mut column.into_slice().expect("dense")[own..], tau(own), tail);
                }
            }
        });
    }
    // With the taus in `d`, the product is `I - v (I + d triu(v' v, 1))⁻¹ d v'`.
    let mut v = room.copy_of(cpu, v);
    for own in 0..count {
        v.column_mut(own)[..own].fill(T::ZERO);
        v[(own, own)] = T::ONE;
    }
    let (mut overlaps, mut weights) = (room.columns(count, count), room.columns(count, c.ncols()));
    let taus: Vec<T> = (0..count).map(tau).collect();
    let project = |cpu: Cpu, mut to: ViewMut<T>, x: View<T>| {
        multiply(cpu, to.view_mut(), Update::Set, Factor::adjoint(v.view()), x.into());
        for column in to.axis_iter_mut(COLUMNS) {
            column.into_slice().expect("dense").iter_mut().zip(&taus).for_each(|(x, &tau)| *x *= tau);
        }
    };
    project(cpu, overlaps.view_mut(), v.view());
    project(cpu, weights.view_mut(), c.view());
    let triangle = Triangle { lower: is_adjoint, unit_diagonal: true };
    solve(cpu, overlaps.view().into(), triangle, weights.view_mut());
    multiply(cpu, c, Update::Subtract, v.view().into(), weights.view().into());
}

/// Leaves R on and above the diagonal, and the reflectors below.
pub(super) fn qr<T: Scalar>(cpu: Cpu, a: ViewMut<T>, taus: &mut [T], mut room: Room) {
    let count = taus.len();
    if count == 0 {
        return;
    }
    let at = if count > FEW { half(count, FEW).min(BLOCK) } else { count };
    let (mut left, mut right) = a.split_at(COLUMNS, at);
    if at < count {
        qr(cpu, left.view_mut(), &mut taus[..at], room.lent());
    } else {
        in_vectors!(cpu, {
            for (own, tau) in taus.iter_mut().enumerate() {
                let mut columns = left.axis_iter_mut(COLUMNS).skip(own);
                let v = &mut columns.next().and_then(|it| it.into_slice()).expect("dense")[own..];
                *tau = reflector(v);
                for later in columns {
                    reflect(&mut later.into_slice().expect("dense")[own..], tau.conj(), &v[1..]);
                }
            }
        });
    }
    apply_block(cpu, left.view(), &taus[..at], true, right.view_mut(), room.lent());
    qr(cpu, right.split_at(ROWS, at).1, &mut taus[at..], room);
}

/// Like [`qr`], but permutes the columns: first come those whose entry in `order` is not 0, and then always the longest
/// one that is left. Leaves the permutation in `order`, counted from 1.
pub(super) fn pivoted_qr<T: Scalar>(cpu: Cpu, a: &mut Columns<T>, order: &mut [i32], taus: &mut [T]) {
    let mut fixed = 0;
    for own in 0..order.len() {
        if std::mem::replace(&mut order[own], own as i32 + 1) != 0 {
            a.swap_columns(own, fixed);
            order.swap(own, fixed);
            fixed += 1;
        }
    }
    let (stride, rows) = (a.stride, a.rows);
    let mut norms: Vec<f64> = (0..a.count).map(|own| in_vectors!(cpu, norm(a.column(own)))).collect();
    for (own, tau) in taus.iter_mut().enumerate() {
        let longer = |best: usize, next: usize| if norms[next] > norms[best] { next } else { best };
        let best = if own < fixed { own } else { (own..a.count).fold(own, longer) };
        a.swap_columns(own, best);
        order.swap(own, best);
        let (v, later) = a.split_after(own);
        *tau = in_vectors!(cpu, reflector(&mut v[own..]));
        let (work, tau, tail) = (8 * later.len(), tau.conj(), &v[own + 1..]);
        let parts = later.chunks_mut(BLOCK * stride).zip(norms[own + 1..].chunks_mut(BLOCK));
        cpu.share(work, parts, |cpu, (columns, norms)| {
            in_vectors!(cpu, {
                for (column, length) in columns.chunks_exact_mut(stride).zip(norms) {
                    reflect(&mut column[own..rows], tau, tail);
                    *length = norm(&column[own + 1..rows]);
                }
            })
        });
    }
}
