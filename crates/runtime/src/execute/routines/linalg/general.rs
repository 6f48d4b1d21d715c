//! The Schur form and the eigenvectors of any square matrix. A view of no elements stands for vectors that are not
//! wanted. Both fail if the matrix is not finite.

use ndarray::s;
use num_complex::Complex64;

use super::cpu::{Cpu, in_vectors};
use super::householder::{Apply, apply};
use super::matrix::{Columns, Room, View, ViewMut, copy_large};
use super::product::{Update, multiply};
use super::reductions::reduce_to_hessenberg;
use super::scalar::{Real, Scalar, add_scaled, norm, scale, size};
use super::schur::{eigenvalues, triangularize};

/// A thread takes this many eigenvectors at a time.
const SHARE: usize = 8;

/// `a` is `unit` times `z t z'`, once row `i` of `z` has been multiplied by `scales[i]` and moved to `order[i]`.
struct Decomposed<'a, T> {
    t: Columns<'a, T>,
    z: Option<Columns<'a, T>>,
    unit: f64,
    order: Vec<usize>,
    scales: Vec<f64>,
}

impl<'a, T: Scalar> Decomposed<'a, T> {
    fn new(cpu: Cpu, a: View<T>, is_balanced: bool, has_vectors: bool, room: &mut Room<'a>) -> Option<Self> {
        let (mut t, count) = (room.copy_of(cpu, a), a.nrows());
        let (order, coupled) = isolate(&mut t);
        let scales = balance(&mut t, if is_balanced { coupled } else { 0..0 });
        // Small eigenvalues can be accurate beside huge ones, so the largest element is left as large as is safe.
        let unit = t.normalize_to(cpu, T::Real::LEAST_NORMAL.powf(-0.25))?;
        let mut taus = vec![T::ZERO; count - 1];
        reduce_to_hessenberg(cpu, &mut t, &mut taus);
        let mut z = has_vectors.then(|| room.identity(count, count));
        if let Some(z) = &mut z {
            let corner = z.view_mut().slice_move(s![1.., 1..]);
            apply(cpu, t.view().slice(s![1.., ..]), &taus, Apply::ToIdentity, corner, room.lent());
        }
        (2..count).for_each(|row| t.column_mut(row - 2)[row..].fill(T::ZERO));
        triangularize(cpu, &mut t, z.as_mut())?;
        Some(Self { t, z, unit, order, scales })
    }

    fn values(&self) -> Vec<Complex64> {
        eigenvalues(&self.t).into_iter().map(|value| value * self.unit).collect()
    }

    /// Each eigenvector gets norm 1, and a complex one is rotated so that its largest element is real.
    fn eigenvectors(&self, cpu: Cpu, is_left: bool, vectors: ViewMut<T::Complex>, mut room: Room) {
        let Some(z) = self.z.as_ref().filter(|_| !vectors.is_empty()) else { return };
        // The left eigenvectors are the right ones of the adjoint, which in reverse order is upper triangular again.
        let (count, values) = (z.count, eigenvalues(&self.t));
        let place = |own: usize| if is_left { count - 1 - own } else { own };
        let [mut t, mut basis, x] = [(); 3].map(|()| room.columns::<T::Complex>(count, count));
        for (column, row) in itertools::iproduct!(0..count, 0..count) {
            let element =
                if is_left { self.t[(place(column), place(row))].conj() } else { self.t[(row, column)] };
            (t[(row, column)], basis[(row, column)]) =
                (Scalar::of(element.wide()), Scalar::of(z[(row, place(column))].wide()));
        }
        let is_mirrored = |own: usize| !T::IS_COMPLEX && values[own].im < 0.0;
        let parts = x.elements.chunks_mut(SHARE * t.stride).enumerate();
        cpu.share(count.pow(3), parts, |cpu, (part, columns)| {
            for (own, x) in
                (part * SHARE..).zip(columns.chunks_exact_mut(t.stride)).filter(|it| !is_mirrored(it.0))
            {
                let value = if is_left { values[own].conj() } else { values[own] };
                in_vectors!(cpu, substitute(&t, place(own), value, x));
            }
        });
        multiply(cpu, t.view_mut(), Update::Set, basis.view().into(), x.view().into());
        for (own, value) in values.iter().enumerate() {
            let (vector, conjugated) = (t.column(own - usize::from(is_mirrored(own))), is_mirrored(own));
            let unbalanced = basis.column_mut(own);
            for ((&x, &row), &factor) in vector.iter().zip(&self.order).zip(&self.scales) {
                let x = if conjugated { x.conj() } else { x };
                unbalanced[row] = x * Scalar::of(if is_left { 1.0 / factor } else { factor });
            }
            scale(unbalanced, Scalar::of(1.0 / norm(unbalanced)));
            if T::IS_COMPLEX || value.im != 0.0 {
                let square = |row: usize| unbalanced[row].wide().norm_sqr();
                let row = (0..count).fold(0, |best, row| if square(row) > square(best) { row } else { best });
                let largest = unbalanced[row].wide();
                scale(unbalanced, Scalar::of(largest.conj() / largest.norm()));
                unbalanced[row] = Scalar::of(largest.norm());
            }
        }
        copy_large(cpu, vectors, basis.view());
    }
}

/// Returns the eigenvalues.
pub(super) fn schur<T: Scalar>(
    cpu: Cpu,
    a: View<T>,
    [t, mut z]: [ViewMut<T>; 2],
    mut room: Room,
) -> Option<Vec<Complex64>> {
    let decomposed = Decomposed::new(cpu, a, false, true, &mut room)?;
    let (values, found) = (decomposed.values(), decomposed.z.as_ref()?.view());
    for (row, &to) in found.outer_iter().zip(&decomposed.order).take(z.nrows()) {
        z.row_mut(to).assign(&row);
    }
    scale(decomposed.t.elements, T::of(decomposed.unit));
    copy_large(cpu, t, decomposed.t.view());
    Some(values)
}

/// Returns the eigenvalues.
pub(super) fn eig<T: Scalar>(
    cpu: Cpu,
    a: View<T>,
    [left, right]: [ViewMut<T::Complex>; 2],
    mut room: Room,
) -> Option<Vec<Complex64>> {
    let decomposed = Decomposed::new(cpu, a, true, !left.is_empty() || !right.is_empty(), &mut room)?;
    decomposed.eigenvectors(cpu, true, left, room.lent());
    decomposed.eigenvectors(cpu, false, right, room);
    Some(decomposed.values())
}

/// Moves the eigenvalues that can be read off the diagonal to its ends. Returns the new order, and the range that is
/// left between them.
fn isolate<T: Scalar>(a: &mut Columns<T>) -> (Vec<usize>, std::ops::Range<usize>) {
    let (mut order, mut coupled): (Vec<usize>, _) = ((0..a.count).collect(), 0..a.count);
    loop {
        let is_alone = |own: usize, at: fn(usize, usize) -> (usize, usize)| {
            coupled.clone().all(|other| other == own || a[at(own, other)] == T::ZERO)
        };
        let row = coupled.clone().rev().find(|&own| is_alone(own, |own, other| (own, other)));
        let column = || coupled.clone().find(|&own| is_alone(own, |own, other| (other, own)));
        let Some(own) = row.or_else(column) else { return (order, coupled) };
        let end = if row.is_some() { coupled.next_back() } else { coupled.next() }.expect("it is among them");
        order.swap(own, end);
        a.swap_columns(own, end);
        a.elements.chunks_exact_mut(a.stride).for_each(|column| column.swap(own, end));
    }
}

/// Scales by powers of two until each of the `coupled` rows is about as long as its column.
fn balance<T: Scalar>(a: &mut Columns<T>, coupled: std::ops::Range<usize>) -> Vec<f64> {
    let (mut scales, mut has_changed, limit) = (vec![1.0; a.count], true, T::Real::LEAST_NORMAL.powf(-0.5));
    while std::mem::take(&mut has_changed) {
        for own in coupled.clone() {
            let row: Vec<T> = coupled.clone().map(|column| a[(own, column)]).collect();
            let (row, column) = (norm(&row), norm(&a.column(own)[coupled.clone()]));
            let wanted = ((row / column).log2() / 2.0).round().exp2();
            let factor = wanted.clamp(1.0 / limit / scales[own], limit / scales[own]);
            // The elements outside the coupled part grow too.
            let stays_finite = || {
                let across = (0..a.count).map(|column| size(a[(own, column)]) / factor);
                let down = a.column(own).iter().map(|&x| size(x) * factor);
                across.chain(down).all(|it| it < 1.0 / T::Real::LEAST_NORMAL)
            };
            if row.min(column) > 0.0
                && column * factor + row / factor < 0.95 * (column + row)
                && stays_finite()
            {
                (scales[own], has_changed) = (scales[own] * factor, true);
                scale(a.column_mut(own), T::of(factor));
                (0..a.count).for_each(|column| a[(own, column)] *= T::of(1.0 / factor));
            }
        }
    }
    scales
}

/// Writes the eigenvector of the Schur form `t` for the `value` at `own` into `x`, which is zeros.
#[inline(always)]
fn substitute<C: Scalar>(t: &Columns<C>, own: usize, value: Complex64, x: &mut [C]) {
    let is_block = |last: usize| (1..t.count).contains(&last) && t[(last, last - 1)] != C::ZERO;
    let shifted = |row: usize, column: usize| {
        t[(row, column)].wide() - if row == column { value } else { Complex64::ZERO }
    };
    // A repeated eigenvalue would divide by zero, so it is perturbed a little.
    let least = (C::Real::EPSILON * value.l1_norm()).max(C::Real::LEAST_NORMAL / C::Real::EPSILON);
    let nonzero = |x: Complex64| if x.l1_norm() < least { least.into() } else { x };
    let whole = own + 1 + usize::from(is_block(own + 1));
    let mut end = whole;
    while end > 0 {
        let (first, last) = (end - 1 - usize::from(is_block(end - 1)), end - 1);
        let (a, b, c, d) =
            (shifted(first, first), shifted(first, last), shifted(last, first), shifted(last, last));
        let (p, q) = (x[first].wide(), x[last].wide());
        let (dividends, divisor) = match (end == whole, first == last) {
            (true, true) => ([Complex64::ONE; 2], Complex64::ONE),
            (true, false) => ([b, -a], (a.l1_norm() + b.l1_norm()).into()),
            (false, true) => ([p; 2], nonzero(a)),
            (false, false) => {
                let unit = a.l1_norm() + b.l1_norm() + c.l1_norm();
                let [a, b, c, d] = [a, b, c, d].map(|x| x / unit);
                ([d * p - b * q, a * q - c * p], nonzero((a * d - b * c) * unit))
            }
        };
        // Where the quotient would be large, and might overflow, the vector so far is shrunk instead.
        let (largest, length) = (dividends[0].l1_norm().max(dividends[1].l1_norm()), divisor.norm());
        let unit = if largest * C::Real::EPSILON > length { largest } else { length };
        if unit != length {
            scale(&mut x[..whole], C::of(length / unit));
        }
        [x[first], x[last]] = dividends.map(|it| C::of(it / unit * (divisor.conj() / length)));
        for known in first..end {
            let factor = -x[known];
            add_scaled(&mut x[..first], factor, t.column(known));
        }
        end = first;
    }
}
