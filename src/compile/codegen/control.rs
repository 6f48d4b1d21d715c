//! Compiles a small loop of a plan into one native function, with its tiny arrays in registers.

use super::kernel::{I64, IntTest, Intrinsic, Opcode, Scalar};
use super::nest;
use super::writer::{Reg, Writer};
use crate::common::*;
use crate::compile::plan::{Kernel, NativeLoop, PlanBuilder};
use tracelo_runtime::execute::{BufferId, Loop, Step, Use, Work};

/// Arrays up to this size live on the stack, from where LLVM moves them into registers.
pub(crate) const REGISTER_BYTES: usize = 128;

/// The first row, and the last plus one.
pub(super) type Rows = (Reg, Reg);

/// Writes one kernel's code. `pointers` has the address of each buffer that its dispatch uses.
pub(super) fn emit(writer: &mut Writer, plan: &PlanBuilder, kernel: &Kernel, pointers: &[Reg], rows: Rows) {
    let NativeLoop { step, operands, locals } = match kernel {
        Kernel::Nest(schedule) => return nest::emit(writer, schedule, pointers, rows),
        Kernel::Matrices(matrices) => return super::matrices::emit(writer, matrices, pointers, rows),
        Kernel::Loop(native) => native,
    };
    let (budget, full) = (writer.stack(8), writer.int(plan.target.machine.unchecked_cycles as i64));
    writer.store(full, budget, None);
    let mut control = Control { plan, pointers: FxHashMap::default(), budget };
    control.pointers.extend(locals.iter().map(|&local| (local, writer.stack(plan.bytes(local)))));
    for (&(buffer, _), &pointer) in operands.iter().zip(pointers) {
        let bytes = plan.bytes(buffer);
        let allocation = if bytes <= REGISTER_BYTES { writer.stack(bytes) } else { pointer };
        if allocation != pointer {
            writer.copy(pointer, allocation, bytes as i64);
        }
        control.pointers.insert(buffer, allocation);
    }
    control.steps(writer, std::slice::from_ref(step));
    for (&(buffer, is_written), &pointer) in operands.iter().zip(pointers) {
        if is_written && control.pointers[&buffer] != pointer {
            writer.copy(control.pointers[&buffer], pointer, plan.bytes(buffer) as i64);
        }
    }
}

struct Control<'a> {
    plan: &'a PlanBuilder,
    pointers: FxHashMap<BufferId, Reg>,
    /// The address of the count of cycles that are left until the next check for cancellation. All loops share it.
    budget: Reg,
}

impl Control<'_> {
    fn steps(&self, writer: &mut Writer, steps: &[Step]) -> Vec<Reg> {
        for step in steps {
            match step {
                Step::Copy { from, to } => {
                    writer.copy(self.pointers[from], self.pointers[to], self.plan.bytes(*to) as i64)
                }
                Step::Group(group) => {
                    for dispatch in &group.dispatches {
                        let Work::Generated(kernel) = dispatch.work else {
                            unreachable!("native loops call no library")
                        };
                        let pointer = |used: &Use| {
                            let shift = writer.int(used.shift as i64);
                            writer.address(self.pointers[&used.buffer], shift, Scalar::Int(8))
                        };
                        let pointers: Vec<Reg> = dispatch.uses.iter().map(pointer).collect();
                        let rows = (writer.int(0), writer.int(dispatch.rows as i64));
                        emit(writer, self.plan, &self.plan.kernels[kernel], &pointers, rows);
                    }
                }
                Step::Loop(repeated) => drop(writer.repeat(&[], |writer, _| {
                    self.steps(writer, &repeated.condition);
                    let predicate = self.read(writer, repeated.predicate);
                    let mut goes_on = writer.icmp(IntTest::Ne, predicate, 0);
                    if !self.plan.is_brief(repeated) {
                        goes_on = self.unless_cancelled(writer, repeated, goes_on);
                    }
                    writer.when(goes_on, &[], |writer| self.steps(writer, &repeated.body));
                    (goes_on, Vec::new())
                })),
                Step::Branch { selector, branches } => {
                    let selector = self.read(writer, *selector);
                    let chosen = writer.intrinsic_with(Intrinsic::UMin, selector, branches.len() as i64 - 1);
                    for (number, branch) in branches.iter().enumerate() {
                        let is_taken = writer.icmp(IntTest::Eq, chosen, number as i64);
                        writer.when(is_taken, &[], |writer| self.steps(writer, branch));
                    }
                }
                Step::Waves(_) | Step::Call { .. } => unreachable!("native loops never leave their code"),
            }
        }
        Vec::new()
    }

    /// Charges an iteration to the budget, and checks for cancellation when that is spent. After a cancellation it stays
    /// spent, so that the loops around this one end too.
    fn unless_cancelled(&self, writer: &mut Writer, repeated: &Loop, goes_on: Reg) -> Reg {
        let before = writer.load(I64.times(1), self.budget, None, false);
        let left = writer.add(before, -(self.plan.unchecked_iteration_cycles(repeated) as i64));
        writer.store(left, self.budget, None);
        let is_spent = writer.icmp(IntTest::Slt, left, 0);
        writer.rarely(is_spent, &[goes_on], |writer| {
            let answer = writer.impure(Opcode::ShouldStop, &[], I64.times(1));
            let may_go_on = writer.icmp(IntTest::Eq, answer, 0);
            let (full, spent) = (writer.int(self.plan.target.machine.unchecked_cycles as i64), writer.int(0));
            let renewed = writer.select(may_go_on, full, spent);
            writer.store(renewed, self.budget, None);
            vec![writer.and(goes_on, may_go_on)]
        })[0]
    }

    fn read(&self, writer: &mut Writer, scalar: BufferId) -> Reg {
        let ty = Scalar::Int(8 * self.plan.bytes(scalar) as u8).times(1);
        writer.load(ty, self.pointers[&scalar], None, false)
    }
}
