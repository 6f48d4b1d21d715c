//! The `plan` stage.

use std::fmt::{self, Write};

use super::{Group, Kernel, Plan, Stage, Step, Storage, Waves, Work};
use crate::runtime::nest::BufferId;

/// `functions` gives the number of each kernel's generated function.
pub(crate) fn describe(plan: &Plan, functions: &[Option<usize>]) -> String {
    let mut printer = Printer { plan, functions, text: String::new(), depth: 0 };
    printer.line(format_args!("arena {} bytes, peak {} bytes", plan.arena_bytes, plan.peak_bytes()));
    printer.steps(&plan.steps);
    printer.line(format_args!("return {}", printer.names(&plan.results)));
    printer.text
}

impl Stage {
    /// The result's type, and the ops without their dialects.
    pub fn summary(&self) -> String {
        let mut ops: Vec<(&str, usize)> = Vec::new();
        for op in self.origin.ops.iter().filter_map(|op| op.rsplit('.').next()) {
            match ops.iter_mut().find(|entry| entry.0 == op) {
                Some(entry) => entry.1 += 1,
                None => ops.push((op, 1)),
            }
        }
        let ops =
            ops.iter().map(|&(op, count)| if count == 1 { op.to_owned() } else { format!("{op}*{count}") });
        self.origin.result.iter().map(ToString::to_string).chain(ops).collect::<Vec<_>>().join(" ")
    }
}

struct Printer<'a> {
    plan: &'a Plan,
    functions: &'a [Option<usize>],
    text: String,
    depth: usize,
}

impl Printer<'_> {
    fn line(&mut self, line: fmt::Arguments) {
        let _ = writeln!(self.text, "{:1$}{line}", "", 2 * self.depth);
    }

    fn section(&mut self, title: fmt::Arguments, body: impl FnOnce(&mut Self)) {
        self.line(title);
        self.depth += 1;
        body(self);
        self.depth -= 1;
    }

    fn name(&self, buffer: BufferId) -> String {
        match self.plan.buffers[buffer.0].storage {
            Storage::Argument(position) | Storage::Donated(position) => format!("arg{position}"),
            Storage::Constant(_) => format!("const{}", buffer.0),
            Storage::Result => format!("out{}", buffer.0),
            Storage::Arena { offset } => format!("tmp{}@{offset}", buffer.0),
            Storage::Trip => format!("own{}", buffer.0),
            Storage::Nowhere => format!("local{}", buffer.0),
        }
    }

    fn names(&self, buffers: &[BufferId]) -> String {
        buffers.iter().map(|&buffer| self.name(buffer)).collect::<Vec<_>>().join(", ")
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Group(group) => self.group(group),
                Step::Copy { from, to } => {
                    self.line(format_args!("{} = copy {}", self.name(*to), self.name(*from)))
                }
                Step::Loop(repeated) => {
                    self.section(format_args!("while {}", self.name(repeated.predicate)), |printer| {
                        printer.steps(&repeated.condition)
                    });
                    self.section(format_args!("do"), |printer| {
                        printer.steps(&repeated.body);
                        repeated.swaps.iter().for_each(|&(carry, next)| {
                            printer.line(format_args!("swap {}", printer.names(&[carry, next])))
                        });
                    });
                }
                Step::Waves(waves) => self.waves(waves),
                Step::Branch { selector, branches } => {
                    for (number, branch) in branches.iter().enumerate() {
                        self.section(format_args!("case {} is {number}", self.name(*selector)), |printer| {
                            printer.steps(branch)
                        });
                    }
                }
                Step::Host(step) => {
                    let (inputs, outputs) = (self.names(&step.inputs), self.names(&step.outputs));
                    self.line(format_args!("host callback ({inputs}) -> ({outputs})"));
                }
                Step::Interpret(step) => {
                    let (outputs, inputs) = (self.names(&step.outputs), self.names(&step.inputs));
                    let how = if step.is_library_call() { "library" } else { "interpreted" };
                    self.line(format_args!("{outputs} = {how} {}({inputs})", step.inst.op.name()));
                }
            }
        }
    }

    fn waves(&mut self, Waves { waves, alone, shared, .. }: &Waves) {
        let trips: usize = waves.iter().map(|wave| wave.alone.len()).sum();
        let seats = waves.iter().map(|wave| wave.seats).max().unwrap_or(1);
        let (counter, count) = (self.name(alone.counter), waves.len());
        let title =
            format_args!("{trips} trips of {counter} in {count} wave(s), side by side on {seats} threads");
        self.section(title, |printer| printer.steps(&alone.steps));
        if let Some(shared) = shared {
            let trips: usize = waves.iter().map(|wave| wave.shared.len()).sum();
            let title = format_args!("and {trips} left over of {}, one at a time", self.name(shared.counter));
            self.section(title, |printer| printer.steps(&shared.steps));
        }
    }

    fn group(&mut self, group: &Group) {
        match &group.stages[..] {
            [stage] if group.seats == 1 => self.stage(stage),
            stages => {
                let title = format_args!(
                    "{} rows in blocks of {}, on {} of the threads",
                    group.rows, group.block, group.seats
                );
                self.section(title, |printer| stages.iter().for_each(|stage| printer.stage(stage)));
            }
        }
    }

    fn stage(&mut self, stage: &Stage) {
        let buffers = |written: bool| {
            stage
                .uses
                .iter()
                .filter(|used| used.written == written)
                .map(|used| used.buffer)
                .collect::<Vec<_>>()
        };
        let work = match &stage.work {
            Work::Generated(kernel) => self.functions[*kernel]
                .map_or("generated inline".into(), |number| format!("generated kernel{number}")),
            Work::Gemm(_) => "library gemm".into(),
            Work::Transpose(_) => "library transpose".into(),
            Work::Rank(_) => "library sort".into(),
            Work::Fft(_) => "library fft".into(),
        };
        let (outputs, inputs) = (self.names(&buffers(true)), self.names(&buffers(false)));
        self.section(format_args!("{outputs} = {work}({inputs}): {}", stage.summary()), |printer| {
            if let Work::Generated(kernel) = stage.work
                && let Kernel::Loop(native) = &printer.plan.kernels[kernel]
            {
                printer.steps(std::slice::from_ref(&native.step));
            }
        });
    }
}
