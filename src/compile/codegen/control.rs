//! Compiles small steps of a plan, such as a loop, into one native function, with its tiny arrays in registers.

use super::kernel::{I64, IntTest, Intrinsic, Opcode, Scalar};
use super::nest;
use super::writer::{Reg, Writer};
use crate::common::*;
use crate::compile::plan::{Kernel, NativeSteps, PlanBuilder};
use tracelo_runtime::execute::{Activity, BufferId, Loop, Step, Use, Work};

/// Arrays up to this size live on the stack, from where LLVM moves them into registers.
pub(crate) const REGISTER_BYTES: usize = 128;

/// The first row, and the last plus one.
pub(super) type Rows = (Reg, Reg);

/// What the loops in one function share, however they nest.
#[derive(Clone, Copy)]
struct Frame<'a> {
    plan: &'a PlanBuilder,
    /// The address of the count of cycles that are left until the next check for cancellation.
    budget: Reg,
    probe: Option<Probe<'a>>,
}

/// Where a loop that is being profiled notes what it does: see `runtime/profile/sampling.rs`.
#[derive(Clone, Copy)]
pub(super) struct Probe<'a> {
    pub address: Reg,
    pub numbers: &'a FxHashMap<Activity, usize>,
    /// The innermost native loop, which is charged for copies and conditions.
    pub owner: Activity,
}

/// Writes one kernel's code. `pointers` has the address of each buffer that its dispatch uses.
pub(super) fn emit(
    writer: &mut Writer,
    plan: &PlanBuilder,
    kernel: &Kernel,
    pointers: &[Reg],
    rows: Rows,
    probe: Option<Probe>,
) {
    let frame = |writer: &mut Writer| {
        let (budget, full) = (writer.stack(8), writer.int(plan.target.machine.unchecked_cycles as i64));
        writer.store(full, budget, None);
        Frame { plan, budget, probe }
    };
    emit_in(writer, frame, kernel, pointers, rows);
    probe.inspect(|probe| probe.mark(writer, 0));
}

/// `frame` is called only for steps.
fn emit_in<'a>(
    writer: &mut Writer,
    frame: impl FnOnce(&mut Writer) -> Frame<'a>,
    kernel: &Kernel,
    pointers: &[Reg],
    rows: Rows,
) {
    match kernel {
        Kernel::Nest(schedule) => nest::emit(writer, schedule, pointers, rows),
        Kernel::Matrices(matrices) => super::matrices::emit(writer, matrices, pointers, rows),
        Kernel::Steps(native) => {
            let frame = frame(writer);
            emit_steps(writer, frame, native, pointers)
        }
    }
}

fn emit_steps(
    writer: &mut Writer,
    frame: Frame,
    NativeSteps { steps, operands, locals }: &NativeSteps,
    pointers: &[Reg],
) {
    let (plan, mut control) = (frame.plan, Control { frame, pointers: FxHashMap::default() });
    frame.probe.inspect(|probe| probe.enter(writer, probe.owner));
    control.pointers.extend(locals.iter().map(|&local| (local, writer.stack(plan.bytes(local)))));
    for (&(buffer, _), &pointer) in operands.iter().zip(pointers) {
        let bytes = plan.bytes(buffer);
        let allocation = if bytes <= REGISTER_BYTES { writer.stack(bytes) } else { pointer };
        if allocation != pointer {
            writer.copy(pointer, allocation, bytes as i64);
        }
        control.pointers.insert(buffer, allocation);
    }
    control.steps(writer, steps);
    for (&(buffer, is_written), &pointer) in operands.iter().zip(pointers) {
        if is_written && control.pointers[&buffer] != pointer {
            writer.copy(control.pointers[&buffer], pointer, plan.bytes(buffer) as i64);
        }
    }
}

impl Probe<'_> {
    fn mark(&self, writer: &mut Writer, number: usize) {
        let number = writer.int(number as i64);
        writer.effect(Opcode::VolatileStore, &[number, self.address]);
    }

    /// Notes that a dispatch is running, and counts it.
    fn enter(&self, writer: &mut Writer, dispatch: Activity) {
        let number = self.numbers[&dispatch];
        self.mark(writer, number);
        let position = writer.int(number as i64);
        let address = writer.address(self.address, position, I64);
        let count = writer.load(I64.times(1), address, None, false);
        let count = writer.add(count, 1);
        writer.store(count, address, None);
    }
}

struct Control<'a> {
    frame: Frame<'a>,
    pointers: FxHashMap<BufferId, Reg>,
}

impl Control<'_> {
    fn steps(&self, writer: &mut Writer, steps: &[Step]) -> Vec<Reg> {
        for step in steps {
            if let Some(probe) = self.frame.probe.filter(|_| !matches!(step, Step::Group(_))) {
                probe.mark(writer, probe.numbers[&probe.owner]);
            }
            match step {
                Step::Copy { from, to } => {
                    writer.copy(self.pointers[from], self.pointers[to], self.frame.plan.bytes(*to) as i64)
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
                        let kernel = &self.frame.plan.kernels[kernel];
                        let probe =
                            self.frame.probe.map(|probe| Probe { owner: dispatch.activity(), ..probe });
                        if let Some(probe) = probe.filter(|_| !matches!(kernel, Kernel::Steps(_))) {
                            probe.enter(writer, probe.owner);
                        }
                        emit_in(writer, |_| Frame { probe, ..self.frame }, kernel, &pointers, rows);
                    }
                }
                Step::Loop(repeated) => drop(writer.repeat(&[], |writer, _| {
                    self.steps(writer, &repeated.condition);
                    let predicate = self.read(writer, repeated.predicate);
                    let mut goes_on = writer.icmp(IntTest::Ne, predicate, 0);
                    if !self.frame.plan.is_brief(repeated) {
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
                Step::Waves(_) | Step::Measure(_) | Step::Call { .. } => {
                    unreachable!("native loops never leave their code")
                }
            }
        }
        Vec::new()
    }

    /// Charges an iteration to the budget, and checks for cancellation when that is spent. After a cancellation it stays
    /// spent, so that the loops around this one end too.
    fn unless_cancelled(&self, writer: &mut Writer, repeated: &Loop, goes_on: Reg) -> Reg {
        let before = writer.load(I64.times(1), self.frame.budget, None, false);
        let left = writer.add(before, -(self.frame.plan.unchecked_iteration_cycles(repeated) as i64));
        writer.store(left, self.frame.budget, None);
        let is_spent = writer.icmp(IntTest::Slt, left, 0);
        writer.rarely(is_spent, &[goes_on], |writer| {
            let answer = writer.impure(Opcode::ShouldStop, &[], I64.times(1));
            let may_go_on = writer.icmp(IntTest::Eq, answer, 0);
            let (full, spent) =
                (writer.int(self.frame.plan.target.machine.unchecked_cycles as i64), writer.int(0));
            let renewed = writer.select(may_go_on, full, spent);
            writer.store(renewed, self.frame.budget, None);
            vec![writer.and(goes_on, may_go_on)]
        })[0]
    }

    fn read(&self, writer: &mut Writer, scalar: BufferId) -> Reg {
        let ty = Scalar::Int(8 * self.frame.plan.bytes(scalar) as u8).times(1);
        writer.load(ty, self.pointers[&scalar], None, false)
    }
}
