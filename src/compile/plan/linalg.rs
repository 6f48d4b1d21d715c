//! The dispatch of a factorization or a solve: generated code if its matrices are small, and else the built-in routine.

use super::Kernel;
use super::dispatches::Cut;
use super::methods::use_of;
use super::steps::BodyPlanner;
use crate::common::*;
use crate::explain;
use crate::ir::*;
use crate::machine::{MachineModel, linalg_call};
use tracelo_runtime::execute::routines::{Linalg, Part};
use tracelo_runtime::execute::{OpenRoutine, Work};

/// Loops of up to this many multiply-adds in all are written out. More would take LLVM too long.
const MOST_UNROLLED_WORK: usize = 256;

/// A routine as generated code, in which each lane of a vector has a matrix of its own.
#[derive(Debug)]
pub(crate) struct SmallMatrices {
    pub linalg: Linalg,
    pub lanes: usize,
    /// If this is set, the lanes are instead the right-hand sides of one triangular solve.
    pub has_rows_in_lanes: bool,
}

impl SmallMatrices {
    fn of(linalg: &Linalg, machine: &MachineModel) -> Option<Self> {
        let Part { dtype, shape: [rows, columns] } = linalg.inputs[0];
        let (widest, mut work) = (linalg.isa.vector_bytes() / dtype.real().size(), multiply_adds(linalg));
        let is_few = linalg.batch < machine.matrices_in_lanes;
        let lanes = if is_few { 1 } else { widest.min(linalg.batch.next_power_of_two()) };
        let mut has_rows_in_lanes = false;
        let has_code = match linalg.routine {
            Routine::TriangularSolve { left_side: true, .. }
                if lanes == 1 && dtype.is_float() && linalg.inputs[1].shape[1] > 1 =>
            {
                (has_rows_in_lanes, work) = (true, 4 * rows * rows);
                true
            }
            Routine::Cholesky { .. } | Routine::Lu | Routine::TriangularSolve { .. } => true,
            Routine::Qr | Routine::HouseholderProduct | Routine::Eigh { vectors: true, .. } => {
                dtype.is_float()
            }
            Routine::Svd { .. } => dtype.is_float() && rows == columns,
            _ => false,
        };
        let is_small =
            linalg.parts().flat_map(|part| part.shape).all(|extent| extent <= machine.order_in_lanes)
                && linalg.inputs.iter().all(|part| part.bytes() > 0)
                && (work
                    <= machine.factorization_start_cycles * machine.scalar_multiply_adds_per_cycle * lanes
                    || 2 * lanes > widest && linalg.batch >= lanes);
        let is_zeroed =
            |result: usize| !linalg.routine.computes(result, false) && linalg.outputs[result].bytes() > 0;
        let is_suited = has_code && is_small && !(0..linalg.outputs.len()).any(is_zeroed);
        is_suited.then(|| Self { linalg: linalg.clone(), lanes, has_rows_in_lanes })
    }

    pub fn rows(&self) -> usize {
        self.linalg.batch.div_ceil(self.lanes)
    }

    fn vector_work(&self) -> usize {
        multiply_adds(&self.linalg) / if self.has_rows_in_lanes { self.linalg.inputs[1].shape[1] } else { 1 }
    }

    pub fn is_unrolled(&self) -> bool {
        self.vector_work() * if self.linalg.inputs[0].dtype.is_complex() { 4 } else { 1 }
            <= MOST_UNROLLED_WORK
    }

    /// Returns how much of a native loop's allowance of code this takes. Its matrices count, since they are on the stack.
    pub fn code_size(&self) -> usize {
        let stack: usize = self.linalg.parts().map(|part| self.lanes * part.bytes()).sum();
        stack / 64 + if self.is_unrolled() { 2 * self.vector_work() } else { MOST_UNROLLED_WORK }
    }
}

impl BodyPlanner<'_> {
    pub(super) fn linalg(&mut self, inst: &Inst, routine: Routine) {
        let body = self.body;
        let [operands, results] =
            [&inst.operands, &inst.results].map(|all| all.iter().map(|&it| body.tensor(it)).collect_vec());
        let is_read = |result: usize| self.fusion.is_read(inst.results[result]);
        let mut linalg = linalg_call(routine, self.plan.target.isa, [&operands, &results], is_read);
        let sizes = &self.limits.needed(body, inst.results[0])[..routine.batch_rank(operands[0])];
        let problems: Size = sizes.iter().product();
        let outputs =
            linalg.outputs.iter().map(|part| self.plan.temporary(&problems * part.bytes())).collect_vec();
        let inputs = self.batches(inst, sizes);
        self.bind(&inst.results, &outputs);
        if outputs.iter().all(|&output| self.plan.bytes(output) == 0) {
            return;
        }
        let (batch, work, machine) = (linalg.batch, multiply_adds(&linalg), &self.plan.target.machine);
        let each = work / machine.multiply_adds_per_cycle + machine.factorization_start_cycles;
        let (work_kind, rows, cost, locality) = if problems.varies() {
            let routine = OpenRoutine::Linalg { linalg, batch: problems.formula() };
            (Work::Open(routine.into()), problems.clone(), &problems * each, problems)
        } else if let Some(matrices) = SmallMatrices::of(&linalg, machine) {
            let (name, lanes) = (routine.lapack_name(), matrices.lanes);
            explain::applied(&inst.location, format_args!("generated code for {name} with {lanes} lane(s)"));
            let (rows, cost) = (matrices.rows(), 2 * matrices.vector_work() + 50);
            let locality = if batch.is_multiple_of(lanes) { rows } else { 1 };
            self.plan.kernels.push(Kernel::Matrices(matrices));
            (Work::Generated(self.plan.kernels.len() - 1), rows.into(), (rows * cost).into(), locality.into())
        } else {
            // Threads that have a problem each need not wait for one another.
            let threads = self.plan.threads;
            let is_shared = !batch.is_multiple_of(threads) && batch < 4 * threads;
            linalg.threads = (is_shared && each > machine.parallel_cycles).then_some(threads);
            let rows = linalg.rows();
            (Work::Linalg(linalg.into()), rows.into(), problems * each, rows.into())
        };
        let grain =
            if let Work::Linalg(linalg) = &work_kind { linalg.systems_in_lanes().unwrap_or(1) } else { 1 };
        let inputs = inputs.into_iter().map(|buffer| use_of(buffer, false));
        let uses = inputs.chain(outputs.into_iter().map(|buffer| use_of(buffer, true))).collect_vec();
        let origin = self.routine_origin(inst, routine.lapack_name(), inst.results[0], &uses);
        let localities = vec![locality; uses.len()];
        self.push(work_kind, uses, Cut { rows, grain, cost, localities }, origin);
    }
}

/// Returns roughly how many multiply-adds one problem takes.
fn multiply_adds(linalg: &Linalg) -> usize {
    let ([rows, columns], last) = (linalg.inputs[0].shape, linalg.inputs[linalg.inputs.len() - 1].shape);
    let (depth, [height, width]) = match linalg.routine {
        Routine::TridiagonalSolve { .. } => (64, last),
        Routine::SparseProduct => (16, [rows, last[1] + 4]),
        Routine::TriangularSolve { .. } | Routine::ApplyHouseholder { .. } => (columns, last),
        Routine::Cholesky { .. } | Routine::Lu => (rows.min(columns), [rows, columns]),
        Routine::Eig { .. } | Routine::Schur { .. } => (64 * rows, [rows, columns]),
        _ => (8 * rows.min(columns), [rows, columns]),
    };
    (height * width).saturating_mul(depth)
}
