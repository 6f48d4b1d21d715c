//! From a plan's kernels to native code: MLIR's `llvm` dialect with explicit vectors, then LLVM.

mod cache;
mod control;
mod elementwise;
mod evaluate;
mod formula;
mod functions;
mod instructions;
mod kernel;
mod llvm;
mod math;
mod matrices;
mod nest;
mod print;
mod strided;
mod writer;

pub(super) use control::REGISTER_BYTES;
pub(super) use llvm::Machine;
use rayon::prelude::*;

use self::kernel::{I64, Scalar};
use self::llvm::{Jit, Output};
use self::writer::Writer;
use super::plan::Kernel;
use super::{PlanBuilder, ScalarFunction};
use crate::common::*;
use crate::execute::{Code, KernelFn, Work};

/// The functions that a plan needs, each distinct one once.
pub(crate) struct Source<'a> {
    machine: &'a Machine,
    functions: Vec<Printed>,
    /// For each of the plan's kernels, its function. One that only runs inside a native loop has none.
    pub numbers: Vec<Option<usize>>,
}

/// A function in MLIR's syntax.
struct Printed {
    text: String,
    /// Whether it keeps arrays on the stack that belong in registers.
    needs_promotion: bool,
}

impl<'a> Source<'a> {
    pub fn new(plan: &'a PlanBuilder) -> Self {
        let (mut functions, mut numbers, mut known) =
            (Vec::new(), vec![None; plan.kernels.len()], FxHashMap::default());
        for stage in plan.stages() {
            let Work::Generated(kernel) = stage.work else { continue };
            let number = known
                .entry(function(plan, &plan.kernels[kernel], stage.uses.len()))
                .or_insert_with_key(|it| {
                    let text = format!("llvm.func @kernel{}{it}", functions.len());
                    functions.push(Printed {
                        text,
                        needs_promotion: !matches!(plan.kernels[kernel], Kernel::Nest(_)),
                    });
                    functions.len() - 1
                });
            numbers[kernel] = Some(*number);
        }
        Self { machine: &plan.target.machine, functions, numbers }
    }

    pub fn mlir(&self) -> String {
        self.functions.iter().map(|function| function.text.as_str()).join("\n")
    }

    pub fn llvm_ir(&self) -> Result<String> {
        self.text(Output::Ir)
    }

    pub fn assembly(&self) -> Result<String> {
        self.text(Output::Assembly)
    }

    fn text(&self, output: Output) -> Result<String> {
        let text = llvm::compile(self.machine, &self.functions.iter().collect_vec(), output)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    pub fn load(&self) -> Result<Code> {
        let scalar_entry = ScalarFunction::entry;
        if self.functions.is_empty() {
            return Ok(Code { kernels: Vec::new(), scalar_entry, _owner: Box::new(()) });
        }
        let compile = || {
            self.shares().par_iter().map(|share| llvm::compile(self.machine, share, Output::Object)).collect()
        };
        let objects = || cache::get_or_compile(|| format!("{:?}\n{}", self.machine, self.mlir()), compile);
        let (objects, jit) = rayon::join(objects, Jit::new);
        let jit = jit?;
        objects?.iter().try_for_each(|object| jit.add(object))?;
        let addresses: Vec<usize> = (0..self.functions.len())
            .map(|number| jit.address(&format!("kernel{number}")))
            .collect::<Result<_>>()?;
        // SAFETY: every function was written with the signature of `KernelFn`, and `Code` keeps it loaded.
        let function = |number: usize| unsafe { std::mem::transmute::<usize, KernelFn>(addresses[number]) };
        let kernels = self.numbers.iter().map(|number| number.map(function)).collect();
        Ok(Code { kernels, scalar_entry, _owner: Box::new(jit) })
    }

    /// The functions, divided into one module for each thread that has enough to do.
    fn shares(&self) -> Vec<Vec<&Printed>> {
        let mut longest_first: Vec<&Printed> = self.functions.iter().collect();
        longest_first.sort_by_key(|function| std::cmp::Reverse(function.text.len()));
        let count = self.functions.len().div_ceil(2).max(2).min(self.functions.len());
        let mut shares = vec![(0, Vec::new()); rayon::current_num_threads().min(count)];
        for function in longest_first {
            let lightest = shares.iter_mut().min_by_key(|share| share.0).expect("a share");
            // Setting a function up costs LLVM about as much as this many bytes of code.
            lightest.0 += function.text.len() + 3000;
            lightest.1.push(function);
        }
        shares.into_iter().map(|share| share.1).collect()
    }
}

fn function(plan: &PlanBuilder, kernel: &Kernel, buffer_count: usize) -> kernel::Function {
    let (mut writer, [table, first_row, end_row, entry]) =
        Writer::new([Scalar::Pointer, I64, I64, Scalar::Pointer]);
    let pointer = |position: usize| {
        let position = writer.int(position as i64);
        let slot = writer.address(table, position, Scalar::Pointer);
        writer.load(Scalar::Pointer.times(1), slot, None, true)
    };
    let pointers: Vec<_> = (0..buffer_count).map(pointer).collect();
    control::emit(&mut writer, plan, kernel, &pointers, entry, (first_row, end_row));
    writer.finish()
}
