//! Prints a plan, for `--stage plan`.

use std::fmt::Write;

use super::methods::DispatchMethods as _;
use super::{Kernel, PlanBuilder};
use crate::common::*;
use crate::ir::*;
use tracelo_runtime::error::printable;
use tracelo_runtime::execute::{Allocation, BufferId, Dispatch, Group, OpenRoutine, Step, Waves, Work};

/// `functions` gives the number of each kernel's generated function.
pub(crate) fn describe(plan: &PlanBuilder, functions: &[Option<usize>]) -> String {
    let mut printer = Printer { plan, functions, text: String::new(), depth: 0 };
    match plan.open {
        Some(_) => printer.line(format_args!("fitted to each call, peak {} bytes", plan.peak_bytes())),
        None => {
            printer.line(format_args!("arena {} bytes, peak {} bytes", plan.arena_bytes, plan.peak_bytes()))
        }
    }
    printer.steps(&plan.steps);
    printer.line(format_args!("return {}", printer.names(&plan.results.iter().map(|it| it.0).collect_vec())));
    printer.text
}

struct Printer<'a> {
    plan: &'a PlanBuilder,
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

    fn block(&mut self, title: fmt::Arguments, steps: &[Step]) {
        self.section(title, |printer| printer.steps(steps));
    }

    fn name(&self, buffer: BufferId) -> String {
        match self.plan.buffers[buffer.0].allocation {
            Allocation::Argument(position) | Allocation::Donated(position) => format!("arg{position}"),
            Allocation::Constant(_) => format!("const{}", buffer.0),
            Allocation::Result => format!("out{}", buffer.0),
            Allocation::Arena { offset } => format!("tmp{}@{offset}", buffer.0),
            Allocation::Iteration => format!("own{}", buffer.0),
            Allocation::Symbols => "symbols".into(),
            Allocation::Nowhere | Allocation::Measured => format!("local{}", buffer.0),
        }
    }

    fn names(&self, buffers: &[BufferId]) -> String {
        buffers.iter().map(|&buffer| self.name(buffer)).join(", ")
    }

    fn steps(&mut self, steps: &[Step]) {
        for step in steps {
            match step {
                Step::Group(group) => self.group(group),
                Step::Copy { from, to } => {
                    self.line(format_args!("{} = copy {}", self.name(*to), self.name(*from)))
                }
                Step::Loop(repeated) => {
                    self.block(format_args!("while {}", self.name(repeated.predicate)), &repeated.condition);
                    let order = if repeated.wavefront.is_some() { " in a wavefront" } else { "" };
                    self.section(format_args!("do{order}"), |printer| {
                        printer.steps(&repeated.body);
                        repeated.swaps.iter().for_each(|&(carry, next)| {
                            printer.line(format_args!("swap {}", printer.names(&[carry, next])))
                        });
                    });
                }
                Step::Waves(waves) => self.waves(waves),
                Step::Measure(it) => {
                    let symbol = &self.plan.known_symbols[it.symbol];
                    self.block(format_args!("with {symbol} = {}", self.name(it.count)), &it.steps)
                }
                Step::Branch { selector, branches } => {
                    for (number, branch) in branches.iter().enumerate() {
                        self.block(format_args!("case {} is {number}", self.name(*selector)), branch);
                    }
                }
                Step::Call { callee, inputs, outputs } => {
                    let (inputs, outputs, external) =
                        (self.names(inputs), self.names(outputs), &self.plan.externals[*callee]);
                    let how = if external.is_interpreted() { "interpreted" } else { "library" };
                    match &external.inst.op {
                        Op::Callback(_) => self.line(format_args!("host callback ({inputs}) -> ({outputs})")),
                        op => self.line(format_args!("{outputs} = {how} {}({inputs})", op.name())),
                    }
                }
            }
        }
    }

    fn waves(&mut self, Waves { waves, alone, shared, .. }: &Waves) {
        let iterations: usize = waves.iter().map(|wave| wave.alone.len()).sum();
        let threads = waves.iter().map(|wave| wave.threads).max().unwrap_or(1);
        let (counter, count) = (self.name(alone.counter), waves.len());
        let title = format_args!(
            "{iterations} iterations of {counter} in {count} wave(s), side by side on {threads} threads"
        );
        self.block(title, &alone.steps);
        if let Some(shared) = shared {
            let iterations: usize = waves.iter().map(|wave| wave.shared.len()).sum();
            let title =
                format_args!("and {iterations} left over of {}, one at a time", self.name(shared.counter));
            self.block(title, &shared.steps);
        }
    }

    fn group(&mut self, Group { dispatches, rows, block, threads, .. }: &Group) {
        if let ([dispatch], 1) = (&dispatches[..], threads) {
            return self.dispatch(dispatch);
        }
        let title = format_args!("{rows} rows in blocks of {block}, on {threads} of the threads");
        self.section(title, |printer| dispatches.iter().for_each(|dispatch| printer.dispatch(dispatch)));
    }

    fn dispatch(&mut self, dispatch: &Dispatch) {
        let buffers = |written: bool| {
            dispatch.uses.iter().filter(|used| used.written == written).map(|used| used.buffer).collect_vec()
        };
        let work = match &dispatch.work {
            Work::Generated(kernel) => self.functions[*kernel]
                .map_or("generated inline".into(), |number| format!("generated kernel{number}")),
            Work::Gemm(_) => "library gemm".into(),
            Work::Quantized(_) => "library quantized gemm".into(),
            Work::Linalg(_) => "library linalg".into(),
            Work::Depthwise(_) => "library depthwise".into(),
            Work::Winograd(_) => "library winograd".into(),
            Work::Transpose(_) => "library transpose".into(),
            Work::Rank(_) => "library sort".into(),
            Work::Fft(_) => "library fft".into(),
            Work::Open(routine) => match **routine {
                OpenRoutine::Gemm { .. } => "library gemm".into(),
                OpenRoutine::Quantized { .. } => "library quantized gemm".into(),
                OpenRoutine::Linalg { .. } => "library linalg".into(),
                OpenRoutine::Depthwise(_) => "library depthwise".into(),
                OpenRoutine::Transpose(_) => "library transpose".into(),
                OpenRoutine::Fft { .. } => "library fft".into(),
            },
        };
        let (outputs, inputs) = (self.names(&buffers(true)), self.names(&buffers(false)));
        let rows = dispatch
            .open
            .as_ref()
            .map(|it| Size::of_formula(&it.rows, &self.plan.known_symbols))
            .filter(Size::varies);
        let rows = rows.map_or(String::new(), |rows| format!(", in {} rows", printable(&rows.to_string())));
        self.section(format_args!("{outputs} = {work}({inputs}): {}{rows}", dispatch.summary()), |printer| {
            if let Work::Generated(kernel) = dispatch.work
                && let Kernel::Steps(native) = &printer.plan.kernels[kernel]
            {
                printer.steps(&native.steps);
            }
        });
    }
}
