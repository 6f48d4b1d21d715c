//! Factorizations and solves, each in its operand's own precision, on the product's microkernels and the team's threads.

mod banded;
mod bisection;
mod cpu;
mod divide;
mod general;
mod householder;
mod lu;
mod matrix;
mod problem;
mod product;
mod reductions;
mod rotations;
mod routine;
mod scalar;
mod schur;
mod secular;
mod sparse;
mod spectral;
mod stopping;
mod substitution;
mod triangular;

use std::ops::Range;

use num_complex::{Complex32, Complex64};

pub use routine::Routine;

use self::cpu::Cpu;
use self::matrix::Room;
use self::problem::Problem;
use self::stopping::{stop_if_cancelled, stoppable};
use super::Isa;
use crate::common::*;
use crate::tensor::DType;

/// A routine for a batch of problems.
#[derive(Clone, Debug)]
pub struct Linalg {
    pub routine: Routine,
    pub isa: Isa,
    /// If this is given, that many threads share each problem in turn, and the whole batch is the dispatch's one row.
    pub threads: Option<usize>,
    pub batch: usize,
    pub inputs: Vec<Part>,
    pub outputs: Vec<Part>,
}

/// One problem's part of an array. A vector is a column. A result that is skipped has no rows and no columns.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub dtype: DType,
    pub shape: [usize; 2],
}

impl Part {
    pub fn bytes(&self) -> usize {
        self.dtype.size() * self.shape[0] * self.shape[1]
    }
}

impl Linalg {
    pub fn rows(&self) -> usize {
        if self.threads.is_some() { 1 } else { self.batch }
    }

    /// Returns how many tridiagonal systems are solved side by side in the lanes of vectors, unless each is solved alone.
    pub fn systems_in_lanes(&self) -> Option<usize> {
        let [order, width] = self.inputs[self.inputs.len() - 1].shape;
        let fit = self.routine == Routine::TridiagonalSolve { perturbed: false }
            && !self.inputs[0].dtype.is_complex()
            && self.batch >= banded::MANY
            && (1..banded::MANY).contains(&width)
            && order * (width + 3) <= banded::MOST_NUMBERS_IN_LANES;
        fit.then_some(scalar::CHUNK)
    }

    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.inputs.iter().chain(&self.outputs)
    }

    pub fn workspace_bytes(&self) -> usize {
        let (Part { dtype, shape: [rows, columns] }, size) = (self.inputs[0], self.inputs[0].dtype.size());
        let matrix = |rows: usize, columns: usize| Room::bytes(rows, columns, size);
        let copy = |part: &Part| matrix(part.shape[0], part.shape[1]);
        let (own, least) = (matrix(rows, columns), rows.min(columns));
        let has_vectors = self.outputs.iter().any(|it| it.shape[1] > 1);
        let longest = self.parts().flat_map(|part| part.shape).max().unwrap_or(0);
        // Reflectors that are applied one by one need no copies, however long they are.
        let reflected = if least < householder::FEW { least } else { longest };
        let reflecting = matrix(least.min(householder::BLOCK), reflected).saturating_mul(3);
        let (squares, others) = match self.routine {
            Routine::Cholesky { .. } | Routine::TriangularSolve { .. } | Routine::SparseProduct => return 0,
            Routine::Lu => return matrix(rows, columns.min(lu::PANEL)),
            Routine::TridiagonalSolve { perturbed } => return matrix(rows, if perturbed { 3 } else { 0 }),
            Routine::Qr | Routine::PivotedQr | Routine::Hessenberg | Routine::Tridiagonal { .. } => (0, 0),
            Routine::ApplyHouseholder { left_side: false, .. } => {
                (0, matrix(self.outputs[0].shape[1], self.outputs[0].shape[0]))
            }
            Routine::HouseholderProduct | Routine::ApplyHouseholder { .. } => (0, copy(&self.outputs[0])),
            Routine::Eigh { .. } => (3 * usize::from(has_vectors), 0),
            Routine::Svd { .. } => {
                (2 + 4 * usize::from(has_vectors), copy(&self.outputs[2]).max(copy(&self.outputs[3])))
            }
            Routine::Schur { .. } => (1, 0),
            Routine::Eig { .. } => (usize::from(has_vectors) * if dtype.is_complex() { 4 } else { 7 }, 0),
        };
        [own, reflecting, others]
            .into_iter()
            .fold(matrix(least, least).saturating_mul(squares), usize::saturating_add)
    }

    /// # Safety
    /// `pointers` are the inputs and then the outputs, and nothing else uses the workspace or the rows' results.
    pub(crate) unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>, workspace: *mut u8) {
        let problems = if self.threads.is_some() { 0..self.batch } else { rows };
        // SAFETY: passed on from the caller.
        if unsafe { substitution::run_single_vectors(self, pointers, problems.clone()) } {
            return;
        }
        let span = |(part, &pointer): (&Part, &*mut u8)| match part.bytes() * problems.len() {
            0 => std::ptr::slice_from_raw_parts_mut(std::ptr::dangling_mut::<u64>().cast(), 0),
            bytes => {
                std::ptr::slice_from_raw_parts_mut(pointer.wrapping_add(problems.start * part.bytes()), bytes)
            }
        };
        let mut spans = self.parts().zip(pointers).map(span);
        // SAFETY: passed on from the caller.
        unsafe {
            let inputs: SmallVec<[&[u8]; 4]> =
                spans.by_ref().take(self.inputs.len()).map(|span| &*span).collect();
            let mut outputs: SmallVec<[&mut [u8]; 6]> = spans.map(|span| &mut *span).collect();
            let workspace = match self.workspace_bytes() {
                0 => &mut [],
                bytes => std::slice::from_raw_parts_mut(workspace, bytes),
            };
            self.solve(problems.len(), &inputs, &mut outputs, workspace);
        }
    }

    /// Solves the first `problems` problems, which is all that the arrays hold. If the call is cancelled, the outputs
    /// are left unfinished.
    pub fn solve(&self, problems: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]], workspace: &mut [u8]) {
        stoppable(|| self.solve_each(problems, inputs, outputs, workspace));
    }

    fn solve_each(&self, problems: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]], workspace: &mut [u8]) {
        let (cpu, dtype) = (Cpu { isa: self.isa, threads: self.threads.unwrap_or(1) }, self.inputs[0].dtype);
        if self.inputs[0].bytes() == 0 {
            outputs.iter_mut().for_each(|output| output.fill(0));
            if let Routine::ApplyHouseholder { .. } = self.routine {
                outputs[0].copy_from_slice(inputs[2]);
            }
            return;
        } else if self.routine == Routine::SparseProduct {
            let (dtypes, columns) = ([dtype, self.inputs[1].dtype], self.outputs[0].shape[1]);
            return sparse::multiply(cpu, dtypes, inputs, columns, outputs[0]);
        } else if self.systems_in_lanes().is_some() && problems > 0 {
            let solve = if dtype == DType::F32 {
                banded::solve_in_lanes::<f32>
            } else {
                banded::solve_in_lanes::<f64>
            };
            return solve(cpu, self.inputs[0].shape[0], inputs, outputs);
        }
        for problem in 0..problems {
            stop_if_cancelled();
            let own = |part: &Part| problem * part.bytes()..(problem + 1) * part.bytes();
            let inputs =
                self.inputs.iter().zip(inputs).map(|(part, all)| (part.shape, &all[own(part)])).collect();
            let outputs =
                self.outputs.iter().zip(&mut *outputs).map(|(part, all)| (part.shape, &mut all[own(part)]));
            let (mut problem, room) =
                (Problem { cpu, inputs, outputs: outputs.collect(), taken: 0 }, Room(workspace));
            match dtype {
                DType::F32 => problem.solve::<f32>(self.routine, room),
                DType::F64 => problem.solve::<f64>(self.routine, room),
                DType::C64 => problem.solve::<Complex32>(self.routine, room),
                _ => problem.solve::<Complex64>(self.routine, room),
            }
        }
    }
}
