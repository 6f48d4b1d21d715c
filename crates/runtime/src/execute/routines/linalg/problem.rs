//! Hands one problem's operands and results, which have dense rows, to the algorithm of its routine.

use bytemuck::Pod;
use ndarray::s;
use num_complex::Complex64;

use super::cpu::{Cpu, in_vectors};
use super::householder::{self, Apply};
use super::matrix::{Room, View, ViewMut, conjugate, copy_large};
use super::product::Factor;
use super::scalar::Scalar;
use super::triangular::{self, Triangle};
use super::{Routine, banded, general, lu, reductions, spectral};
use crate::common::*;

pub(super) struct Problem<'a> {
    pub cpu: Cpu,
    pub inputs: SmallVec<[([usize; 2], &'a [u8]); 4]>,
    pub outputs: SmallVec<[([usize; 2], &'a mut [u8]); 6]>,
    /// How many of the outputs the algorithm has been handed.
    pub taken: usize,
}

impl<'a> Problem<'a> {
    fn vector<T: Pod>(&self, input: usize) -> &'a [T] {
        bytemuck::try_cast_slice(self.inputs[input].1).unwrap_or_default()
    }

    fn matrix<T: Pod>(&self, input: usize) -> View<'a, T> {
        View::from_shape(self.inputs[input].0, self.vector(input)).expect("it is aligned")
    }

    fn next_vector<T: Pod>(&mut self) -> &'a mut [T] {
        self.taken += 1;
        bytemuck::try_cast_slice_mut(std::mem::take(&mut self.outputs[self.taken - 1].1)).unwrap_or_default()
    }

    fn next_matrix<T: Pod>(&mut self) -> ViewMut<'a, T> {
        ViewMut::from_shape(self.outputs[self.taken].0, self.next_vector()).expect("it is aligned")
    }

    /// Takes the next result, and fills it with a copy of an input.
    fn next_copy<T: Scalar>(&mut self, input: usize) -> ViewMut<'a, T> {
        let (from, shape) = (self.vector::<T>(input), self.outputs[self.taken].0);
        let to = self.next_vector::<T>();
        if self.cpu.threads == 1 {
            let count = to.len();
            to.copy_from_slice(&from[..count]);
        }
        let mut result = ViewMut::from_shape(shape, to).expect("it is aligned");
        if self.cpu.threads > 1 && !result.is_empty() {
            copy_large(self.cpu, result.view_mut(), self.matrix(input));
        }
        result
    }

    /// Takes the results for the eigenvalues, which are two if the matrix is real, and returns the function that writes
    /// them.
    fn next_eigenvalues<T: Scalar>(&mut self) -> impl FnOnce(Option<Vec<Complex64>>) -> usize + use<'a, T> {
        let (first, imaginary) =
            (self.next_vector::<T>(), if T::IS_COMPLEX { &mut [][..] } else { self.next_vector::<T>() });
        |found| {
            let values =
                found.clone().unwrap_or_else(|| vec![Complex64::new(f64::NAN, f64::NAN); first.len()]);
            first.iter_mut().zip(&values).for_each(|(to, &value)| *to = T::of(value));
            imaginary.iter_mut().zip(&values).for_each(|(to, value)| *to = T::of(value.im));
            usize::from(found.is_none())
        }
    }

    pub(crate) fn solve<T: Scalar>(&mut self, routine: Routine, room: Room) {
        // What a routine does not compute, or leaves unfinished when it fails, must not show old memory.
        if matches!(
            routine,
            Routine::Eigh { .. } | Routine::Svd { .. } | Routine::Eig { .. } | Routine::Schur { .. }
        ) {
            for (result, (shape, bytes)) in self.outputs.iter_mut().enumerate() {
                bytes.fill(0);
                if !routine.computes(result, T::IS_COMPLEX) {
                    (*shape, *bytes) = ([0; 2], &mut []);
                }
            }
        }
        let info = self.results::<T>(routine, room);
        if let Some((_, bytes)) = self.outputs[self.taken..].last_mut() {
            bytes.copy_from_slice(&(info as i32).to_ne_bytes());
        }
    }

    /// Writes every result but `info`, and returns that. The matrix must not be empty.
    fn results<T: Scalar>(&mut self, routine: Routine, mut room: Room) -> usize {
        let (cpu, a) = (self.cpu, self.matrix::<T>(0));
        match routine {
            Routine::Cholesky { lower } => {
                // The upper factor of a matrix is the transposed lower factor of its transpose.
                let factor = self.next_copy::<T>(0);
                let (mut factor, a) =
                    if lower { (factor, a) } else { (factor.reversed_axes(), a.reversed_axes()) };
                let info = triangular::cholesky(cpu, factor.view_mut()).err();
                triangular::restore_upper(factor, a);
                return info.unwrap_or(0);
            }
            Routine::Lu => return lu::lu(cpu, self.next_copy::<T>(0), self.next_vector(), room),
            Routine::TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint } => {
                // `x a = b` is `a' x' = b'`.
                let (b, flips) = (self.next_copy(1), transposed == left_side);
                let a = Factor { view: if flips { a.reversed_axes() } else { a }, is_conjugated: adjoint };
                let triangle = Triangle { lower: lower != flips, unit_diagonal };
                triangular::solve(cpu, a, triangle, if left_side { b } else { b.reversed_axes() });
            }
            Routine::Qr | Routine::PivotedQr | Routine::Hessenberg => {
                let (result, mut a) = (self.next_matrix(), room.copy_of(cpu, a));
                if routine == Routine::PivotedQr {
                    let order = self.next_vector();
                    order.copy_from_slice(self.vector(1));
                    householder::pivoted_qr(cpu, &mut a, order, self.next_vector());
                } else if routine == Routine::Qr {
                    householder::qr(cpu, a.view_mut(), self.next_vector(), room);
                } else {
                    reductions::reduce_to_hessenberg(cpu, &mut a, self.next_vector());
                }
                copy_large(cpu, result, a.view());
            }
            Routine::HouseholderProduct => {
                let (v, mut q) = (room.copy_of(cpu, a), room.identity(a.nrows(), a.ncols()));
                householder::apply(cpu, v.view(), self.vector(1), Apply::ToIdentity, q.view_mut(), room);
                copy_large(cpu, self.next_matrix(), q.view());
            }
            Routine::ApplyHouseholder { left_side, adjoint } => {
                // `c q` is the adjoint of `q' c'`.
                let (c, result) = (self.matrix::<T>(2), self.next_matrix());
                let (c, result) =
                    if left_side { (c, result) } else { (c.reversed_axes(), result.reversed_axes()) };
                let (v, mut c) = (room.copy_of(cpu, a), room.copy_of(cpu, c));
                let how = if adjoint == left_side { Apply::Adjoint } else { Apply::Product };
                (!left_side).then(|| conjugate(c.view_mut()));
                householder::apply(cpu, v.view(), self.vector(1), how, c.view_mut(), room);
                (!left_side).then(|| conjugate(c.view_mut()));
                copy_large(cpu, result, c.view());
            }
            Routine::Eigh { lower, .. } => {
                let mut a = room.copy_of(cpu, if lower { a } else { a.reversed_axes() });
                (!lower).then(|| conjugate(a.view_mut()));
                let vectors = self.next_matrix();
                return usize::from(spectral::eigh(cpu, a, self.next_vector(), vectors, room).is_none());
            }
            Routine::Svd { .. } => {
                self.next_copy::<T>(0);
                let (values, vectors) = (self.next_vector(), [self.next_matrix(), self.next_matrix()]);
                return usize::from(spectral::svd(cpu, a, values, vectors, room).is_none());
            }
            Routine::Eig { .. } => {
                let write = self.next_eigenvalues::<T>();
                return write(general::eig(cpu, a, [self.next_matrix(), self.next_matrix()], room));
            }
            Routine::Schur { .. } => {
                let found = general::schur(cpu, a, [self.next_matrix(), self.next_matrix()], room);
                return self.next_eigenvalues::<T>()(found);
            }
            Routine::Tridiagonal { lower } => self.tridiagonal::<T>(lower, room),
            Routine::TridiagonalSolve { perturbed } => {
                let spare = room.columns::<T>(a.nrows(), if perturbed { 3 } else { 0 });
                let mut spare = spare.elements.chunks_exact_mut(spare.stride).map(|it| &mut it[..a.nrows()]);
                let mut band = [(); 3].map(|()| spare.next().unwrap_or_else(|| self.next_vector()));
                band.iter_mut().enumerate().for_each(|(input, to)| to.copy_from_slice(self.vector(input)));
                let x = self.next_vector();
                x.copy_from_slice(self.vector(3));
                return in_vectors!(cpu, banded::solve(band, x, perturbed)).err().unwrap_or(0);
            }
            Routine::SparseProduct => unreachable!("it has no batch"),
        }
        0
    }

    /// LAPACK reduces an upper triangle from its last column on, as a lower one in reverse order.
    fn tridiagonal<T: Scalar>(&mut self, lower: bool, mut room: Room) {
        let step = if lower { 1 } else { -1 };
        let mut result = self.next_copy::<T>(0).slice_move(s![..;step, ..;step]);
        let (mut a, band) =
            (room.copy_of(self.cpu, result.view()), [(); 2].map(|()| self.next_vector::<T::Real>()));
        reductions::keep_lower(&mut a);
        let taus = self.next_vector();
        let found = reductions::tridiagonalize(self.cpu, &mut a, taus);
        for own in 0..a.count {
            result.slice_mut(s![own.., own]).assign(&a.view().slice(s![own.., own]));
        }
        for (to, values) in band.into_iter().zip([found.diagonal, found.beside]) {
            to.iter_mut().zip(values).for_each(|(to, value)| *to = T::Real::of(value));
            (!lower).then(|| to.reverse());
        }
        (!lower).then(|| taus.reverse());
    }
}
