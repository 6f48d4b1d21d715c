//! Factorizations of small matrices, with one matrix in each lane.
//!
//! The operands are transposed onto the stack, so that each element of a matrix is a vector. The algorithms are then the
//! textbook's scalar ones, with selections in place of branches.

mod elimination;
mod lanes;
mod number;
mod orthogonal;

use std::ops::Range;

use self::lanes::Matrix;
use super::control::Rows;
use super::formula::{Formula, Term};
use super::writer::{Reg, Writer};
use crate::compile::plan::SmallMatrices;
use crate::ir::Routine;

/// One row of the dispatch: as many problems as there are lanes.
#[derive(Clone, Copy)]
struct Problems<'a> {
    formula: &'a Formula,
    kernel: &'a SmallMatrices,
    /// The addresses of the inputs, then of the outputs.
    pointers: &'a [Reg],
    row: Term<'a>,
}

pub(super) fn emit(writer: &mut Writer, kernel: &SmallMatrices, pointers: &[Reg], rows: Rows) {
    let rows = if kernel.rows() == 1 { (writer.int(0), writer.int(1)) } else { rows };
    writer.count((rows.0, rows.1, 1), &[], |writer, row, _| {
        writer.formula(|formula| Problems { formula, kernel, pointers, row: formula.term(row) }.solve());
        Vec::new()
    });
}

impl<'a> Problems<'a> {
    fn solve(self) {
        let a = self.input(0);
        let results = match self.kernel.linalg.routine {
            Routine::Cholesky { lower } => {
                vec![a, elimination::cholesky(if lower { a } else { a.transposed() })]
            }
            Routine::Lu => [&[a][..], &elimination::lu(a)].concat(),
            routine @ Routine::TriangularSolve { .. } => vec![elimination::solve(routine, a, self.input(1))],
            Routine::Qr => vec![a, orthogonal::qr(a)],
            Routine::HouseholderProduct => vec![orthogonal::product(a, self.input(1))],
            Routine::Eigh { lower, .. } => orthogonal::eigh(if lower { a } else { a.transposed() }).into(),
            Routine::Svd { .. } => {
                self.write(0, a);
                return (1..).zip(orthogonal::svd(a)).for_each(|(output, result)| self.write(output, result));
            }
            routine => unreachable!("{routine:?} has no generated code"),
        };
        results.into_iter().enumerate().for_each(|(output, result)| self.write(output, result));
    }

    fn result(self, output: usize) -> Matrix<'a> {
        self.matrix(self.kernel.linalg.outputs[output])
    }

    fn up_to(self, end: usize) -> Range<Term<'a>> {
        self.formula.int(0)..self.formula.int(end)
    }

    /// Emits a loop that carries `state`. It is unrolled if the kernel is, and if its bounds are known.
    fn fold(
        self,
        range: Range<Term<'a>>,
        state: &[Term<'a>],
        body: impl Fn(Term<'a>, &[Term<'a>]) -> Vec<Term<'a>>,
    ) -> Vec<Term<'a>> {
        match range.start.known().zip(range.end.known()).filter(|_| self.kernel.is_unrolled()) {
            Some((start, end)) => {
                (start..end).fold(state.to_vec(), |state, at| body(self.formula.int(at as usize), &state))
            }
            None => self.formula.count(range, state, body),
        }
    }

    fn each(self, range: Range<Term<'a>>, body: impl Fn(Term<'a>)) {
        self.fold(range, &[], |at, _| {
            body(at);
            Vec::new()
        });
    }

    /// Emits `body` under a branch that skips it when no lane needs it. An unrolled kernel runs it unconditionally.
    fn if_any(self, condition: Term<'a>, body: impl FnOnce()) {
        if self.kernel.is_unrolled() {
            return body();
        }
        condition.then(&[], || {
            body();
            Vec::new()
        });
    }
}
