//! Reduces a matrix to tridiagonal, bidiagonal or Hessenberg form, by reflectors from both sides.
//!
//! Each step passes over the rest of the matrix once: it finishes the update of the step before, and takes the product
//! that its own will need. Vectors are zero where they do not apply, so that the loops run on whole chunks.

use super::cpu::{Cpu, in_vectors};
use super::householder::{reflect, reflector};
use super::matrix::{Aligned, Columns};
use super::scalar::{CHUNK, Real, Scalar, add_scaled, dot, norm, one_at_a_time, scale, total};

/// A pass is cut into parts of about this many elements, but into no more than `MOST_PARTS`.
const PART_ELEMENTS: usize = 1 << 14;
const MOST_PARTS: usize = 16;
/// An element of a pass takes as long as this many multiply-adds of a product.
const ELEMENT_WORK: usize = 8;

/// A real matrix that is zero but on and next to its diagonal.
pub(super) struct Band {
    pub diagonal: Vec<f64>,
    pub beside: Vec<f64>,
}

/// Passes over columns. How they are cut into parts, and so the order of each sum, does not depend on the threads.
struct Passes<T> {
    cpu: Cpu,
    width: usize,
    sums: Aligned<T>,
}

impl<T: Scalar> Passes<T> {
    fn new(cpu: Cpu, width: usize) -> Self {
        let width = width.next_multiple_of(CHUNK);
        Self { cpu, width, sums: Aligned::zeros(width) }
    }

    /// Gives `visit` runs of the columns from `first` on, each with its first column's number and a vector of zeros.
    /// Returns the sum of those vectors.
    fn run(
        &mut self,
        a: &mut Columns<T>,
        first: usize,
        is_triangle: bool,
        visit: impl Fn(usize, &mut [T], &mut [T]) + Sync,
    ) -> &mut [T] {
        let count = a.count - first;
        let elements = count * (a.rows - first) / (1 + usize::from(is_triangle));
        let parts = 1 << (elements / PART_ELEMENTS).clamp(1, MOST_PARTS).ilog2();
        let start = |part: usize| {
            let later = 1.0 - part as f64 / parts as f64;
            a.count - (count as f64 * if is_triangle { later.sqrt() } else { later }) as usize
        };
        if self.sums.len() < parts * self.width {
            self.sums = Aligned::zeros(parts * self.width);
        }
        let mut columns = &mut a.elements[first * a.stride..];
        let runs = self.sums.chunks_exact_mut(self.width).take(parts).enumerate().map(|(part, sum)| {
            let own = columns.split_off_mut(..(start(part + 1) - start(part)) * a.stride);
            (start(part), own.expect("its columns"), sum)
        });
        self.cpu.share(ELEMENT_WORK * elements, runs, |_, (first, columns, sum)| {
            sum.fill(T::ZERO);
            visit(first, columns, sum)
        });
        let (sum, others) = self.sums[..parts * self.width].split_at_mut(self.width);
        for other in others.chunks_exact(self.width) {
            in_vectors!(self.cpu, add_scaled(sum, T::ONE, other));
        }
        sum
    }
}

/// Sets `vector` to zeros, a one at `first`, and then `tail`.
fn spread<T: Scalar>(vector: &mut [T], first: usize, tail: &[T]) {
    vector[..first].fill(T::ZERO);
    vector[first] = T::ONE;
    vector[first + 1..][..tail.len()].copy_from_slice(tail);
}

/// Makes Hermitian the chunks on the diagonal, from their lower triangles, and clears what is above them.
pub(super) fn keep_lower<T: Scalar>(a: &mut Columns<T>) {
    for own in 0..a.count {
        let top = own / CHUNK * CHUNK;
        a.column_mut(own)[..top].fill(T::ZERO);
        (top..own).for_each(|row| a[(row, own)] = a[(own, row)].conj());
        a[(own, own)] = T::of(a[(own, own)].wide().re);
    }
}

/// `a` must have been through [`keep_lower`]. The reflectors end up below the first subdiagonal.
pub(super) fn tridiagonalize<T: Scalar>(cpu: Cpu, a: &mut Columns<T>, taus: &mut [T]) -> Band {
    let (order, stride, end) = (a.count, a.stride, a.count.next_multiple_of(CHUNK));
    let mut passes = Passes::new(cpu, 2 * end);
    // What is still to be subtracted is `v w' + w v'`.
    let [mut v, mut w, mut u] = [(); 3].map(|()| Aligned::<T>::zeros(end));
    for step in 0..order {
        let column = &mut a.column_mut(step)[step..];
        in_vectors!(cpu, {
            add_scaled(column, -w[step].conj(), &v[step..]);
            add_scaled(column, -v[step].conj(), &w[step..]);
        });
        column[0] = T::of(column[0].wide().re);
        let Some(tau) = taus.get_mut(step) else { break };
        *tau = in_vectors!(cpu, reflector(&mut column[1..]));
        spread(&mut u, step + 1, &column[2..]);
        let sums = passes.run(a, step + 1, true, |first, columns, sums| {
            in_vectors!(cpu, {
                let ((product, mirrored), vectors) = (sums.split_at_mut(end), [&*v, &*w, &*u]);
                for (own, column) in (first..).zip(columns.chunks_exact_mut(stride)) {
                    mirrored[own] = update_hermitian(&mut column[..end], own, vectors, product);
                }
            })
        });
        let (product, mirrored) = sums.split_at_mut(end);
        in_vectors!(cpu, {
            add_scaled(product, T::ONE, mirrored);
            scale(product, *tau);
            let along = T::of(-0.5) * *tau * dot(product, &u);
            add_scaled(product, along, &u);
        });
        w.copy_from_slice(product);
        std::mem::swap(&mut v, &mut u);
    }
    let band = |offset: usize| (offset..order).map(|row| a[(row, row - offset)].wide().re).collect();
    Band { diagonal: band(0), beside: band(1) }
}

/// Subtracts a column of `v w' + w v'`. Adds the column's share to the product with `u`, and returns the share of the
/// row that mirrors it.
#[inline(always)]
fn update_hermitian<T: Scalar>(column: &mut [T], own: usize, [v, w, u]: [&[T]; 3], product: &mut [T]) -> T {
    let (of_v, of_w, top) = (w[own].conj(), v[own].conj(), own / CHUNK);
    // The chunk on the diagonal is there whole, so its mirror image is another column's.
    let (mut sums, mut weight) = ([T::ZERO; CHUNK], T::ZERO);
    let (v_chunks, w_chunks, u_chunks) = (chunks_from(v, top), chunks_from(w, top), chunks_from(u, top));
    let written = column.as_chunks_mut::<CHUNK>().0[top..]
        .iter_mut()
        .zip(&mut product.as_chunks_mut::<CHUNK>().0[top..]);
    let own_weight = u[own];
    for ((a, y), (v, (w, u))) in written.zip(v_chunks.iter().zip(w_chunks.iter().zip(u_chunks))) {
        let (mut new, mut sum) = (*a, *y);
        for lane in 0..CHUNK {
            new[lane] -= of_v * v[lane] + of_w * w[lane];
            sum[lane] += weight * new[lane];
            sums[lane] += new[lane].conj() * u[lane];
        }
        (*a, *y, weight) = (new, sum, own_weight);
    }
    total(sums)
}

#[inline(always)]
fn chunks_from<T>(x: &[T], first: usize) -> &[[T; CHUNK]] {
    &x.as_chunks().0[first..]
}

/// The matrix must be normalized, and not wide. The left reflectors end up below its diagonal, and the right ones below
/// the first subdiagonal of `right`.
pub(super) fn bidiagonalize<T: Scalar>(
    cpu: Cpu,
    a: &mut Columns<T>,
    right: &mut Columns<T>,
    [left_taus, right_taus]: [&mut [T]; 2],
) -> Band {
    let (count, stride, end) = (a.count, a.stride, a.rows.next_multiple_of(CHUNK));
    let mut passes = Passes::new(cpu, end + count);
    // What is still to be subtracted is `z v'`.
    let ([mut z, mut v, mut u], mut beside) = ([(); 3].map(|()| Aligned::<T>::zeros(end)), Vec::new());
    for step in 0..count {
        let (column, top) = (&mut a.column_mut(step)[step..], step / CHUNK * CHUNK);
        let tau = in_vectors!(cpu, {
            add_scaled(column, -v[step].conj(), &z[step..]);
            reflector(column)
        });
        left_taus[step] = tau;
        if step + 1 == count {
            break;
        }
        spread(&mut u, step, &column[1..]);
        // The next reflector is a multiple of the row but for its first element, so its product can be started.
        let sums = passes.run(a, step + 1, false, |first, columns, sums| {
            let (product, row) = sums.split_at_mut(end);
            in_vectors!(cpu, {
                let (z, u, product) = (&z[top..], &u[top..], &mut product[top..]);
                // The columns go four at a time, so that none waits for its own sum.
                for (first, columns) in (first..).step_by(4).zip(columns.chunks_mut(4 * stride)) {
                    let mut weights = [T::ZERO; 4];
                    for ((own, column), weight) in
                        (first..).zip(columns.chunks_exact_mut(stride)).zip(&mut weights)
                    {
                        *weight = -tau.conj() * update_and_dot(&mut column[top..end], -v[own].conj(), z, u);
                        row[own] = (column[step] + *weight).conj();
                    }
                    for ((own, column), weight) in
                        (first..).zip(columns.chunks_exact_mut(stride)).zip(weights)
                    {
                        let share = if own > step + 1 { row[own] } else { T::ZERO };
                        update_and_add(&mut column[top..end], weight, u, share, product);
                    }
                }
            })
        });
        let ((product, row), next) = (sums.split_at_mut(end), step + 1);
        let reflected = &mut right.column_mut(step)[next..];
        reflected.copy_from_slice(&row[next..count]);
        // The squares of so small a row underflow, and it is negligible beside the matrix.
        if in_vectors!(cpu, norm(reflected)) < T::Real::LEAST_NORMAL.sqrt() {
            reflected.fill(T::ZERO);
        }
        let tau = in_vectors!(cpu, reflector(reflected));
        right_taus[step] = tau;
        beside.push(reflected[0].wide().re);
        spread(&mut v, next, &reflected[1..]);
        z.fill(T::ZERO);
        if tau != T::ZERO {
            let factor = (row[next] - reflected[0]).divider()(tau);
            in_vectors!(cpu, {
                add_scaled(&mut z[next..], tau, &a.column(next)[next..]);
                add_scaled(&mut z[next..], factor, &product[next..]);
            });
        }
    }
    Band { diagonal: (0..count).map(|own| a[(own, own)].wide().re).collect(), beside }
}

/// Computes `column += factor * x`, and returns `u' column`.
#[inline(always)]
fn update_and_dot<T: Scalar>(column: &mut [T], factor: T, x: &[T], u: &[T]) -> T {
    let mut sums = [T::ZERO; CHUNK];
    let read = x.as_chunks::<CHUNK>().0.iter().zip(u.as_chunks::<CHUNK>().0);
    for (a, (x, u)) in column.as_chunks_mut::<CHUNK>().0.iter_mut().zip(read) {
        let mut new = *a;
        for lane in 0..CHUNK {
            new[lane] += factor * x[lane];
            sums[lane] += u[lane].conj() * new[lane];
        }
        *a = new;
    }
    total(sums)
}

/// `column += factor * x`, and then `sum += share * column`.
#[inline(always)]
fn update_and_add<T: Scalar>(column: &mut [T], factor: T, x: &[T], share: T, sum: &mut [T]) {
    let others = chunks_from(x, 0).iter().zip(sum.as_chunks_mut::<CHUNK>().0);
    for (a, (x, sum)) in column.as_chunks_mut::<CHUNK>().0.iter_mut().zip(others) {
        let (mut new, mut total) = (*a, *sum);
        for lane in 0..CHUNK {
            new[lane] += factor * x[lane];
            total[lane] += share * new[lane];
        }
        (*a, *sum) = (new, total);
        one_at_a_time();
    }
}

/// The reflectors end up below the first subdiagonal.
pub(super) fn reduce_to_hessenberg<T: Scalar>(cpu: Cpu, a: &mut Columns<T>, taus: &mut [T]) {
    let (order, stride) = (a.count, a.stride);
    let (mut passes, mut v) = (Passes::new(cpu, order), vec![T::ZERO; order]);
    for (step, tau) in taus.iter_mut().enumerate() {
        let (next, column) = (step + 1, a.column_mut(step));
        *tau = in_vectors!(cpu, reflector(&mut column[next..]));
        if *tau == T::ZERO {
            continue;
        }
        spread(&mut v, next, &column[next + 1..]);
        let product = passes.run(a, next, false, |first, columns, product| {
            in_vectors!(cpu, {
                for (&weight, column) in v[first..].iter().zip(columns.chunks_exact(stride)) {
                    add_scaled(product, weight, column);
                }
            })
        });
        let (product, tau) = (product[..order].to_vec(), *tau);
        passes.run(a, next, false, |first, columns, _| {
            in_vectors!(cpu, {
                for (&weight, column) in v[first..].iter().zip(columns.chunks_exact_mut(stride)) {
                    add_scaled(column, -tau * weight.conj(), &product);
                    reflect(&mut column[next..order], tau.conj(), &v[next + 1..]);
                }
            })
        });
    }
}
