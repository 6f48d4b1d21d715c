//! From a plan's kernels to native code: MLIR's `llvm` dialect with explicit vectors, then LLVM.

mod cache;
mod control;
mod elementwise;
mod emulate;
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

pub(super) use cache::Objects;
pub(super) use control::REGISTER_BYTES;
use indexmap::IndexMap;
pub(super) use llvm::Machine;
use rayon::prelude::*;

use self::emulate::Emulator;
use self::kernel::{I64, Scalar};
use self::llvm::{Jit, Output};
use self::writer::Writer;
use super::plan::Kernel;
use super::{PlanBuilder, ScalarFunction, Target};
use crate::common::*;
use crate::execute::{Code, KernelFn, Work};

/// The functions that a plan needs, each distinct one once.
pub(crate) struct Source<'a> {
    target: &'a Target,
    /// Each with whether it [needs promotion](Printed::needs_promotion).
    functions: IndexMap<kernel::Function, bool, rustc_hash::FxBuildHasher>,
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
        let (mut functions, mut numbers) = (IndexMap::default(), vec![None; plan.kernels.len()]);
        for stage in plan.stages() {
            let Work::Generated(number) = stage.work else { continue };
            let kernel = &plan.kernels[number];
            let entry = functions.entry(function(plan, kernel, stage.uses.len()));
            numbers[number] = Some(entry.index());
            entry.or_insert(!matches!(kernel, Kernel::Nest(_)));
        }
        Self { target: &plan.target, functions, numbers }
    }

    fn printed(&self) -> Vec<Printed> {
        let print = |(number, (function, &needs_promotion))| Printed {
            text: format!("llvm.func @kernel{number}{function}"),
            needs_promotion,
        };
        self.functions.iter().enumerate().map(print).collect()
    }

    pub fn mlir(&self) -> String {
        self.printed().into_iter().map(|function| function.text).join("\n")
    }

    pub fn llvm_ir(&self) -> Result<String> {
        self.text(Output::Ir)
    }

    pub fn assembly(&self) -> Result<String> {
        self.text(Output::Assembly)
    }

    fn text(&self, output: Output) -> Result<String> {
        let text = llvm::compile(&self.target.machine, &self.printed().iter().collect_vec(), output)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    pub fn emulated(self) -> Code {
        let has_fma = self.target.isa.has_fma();
        Code::Emulated(Box::new(Emulator::new(self.functions.into_keys(), self.numbers, has_fma)))
    }

    /// All that the object code depends on.
    fn identity(&self) -> String {
        format!("{:?}\n{}", self.target.machine, self.mlir())
    }

    /// What [`Start::saved`](super::Start::saved) takes.
    pub fn save(&self, objects: &Objects) -> Vec<u8> {
        cache::entry(&self.identity(), objects)
    }

    pub fn load(&self) -> Result<(Code, Objects)> {
        let scalar_entry = ScalarFunction::entry;
        if self.functions.is_empty() {
            return Ok((
                Code::Native { kernels: Vec::new(), scalar_entry, _owner: Box::new(()) },
                Vec::new(),
            ));
        }
        let compile = || {
            let object = |share: &Vec<_>| llvm::compile(&self.target.machine, share, Output::Object);
            shares(&self.printed()).par_iter().map(object).collect()
        };
        let objects =
            || cache::get_or_compile(self.target.start.saved.as_deref(), || self.identity(), compile);
        let (objects, jit) = rayon::join(objects, Jit::new);
        let (objects, jit) = (objects?, jit?);
        objects.iter().try_for_each(|object| jit.add(object))?;
        let addresses: Vec<usize> = (0..self.functions.len())
            .map(|number| jit.address(&format!("kernel{number}")))
            .collect::<Result<_>>()?;
        // SAFETY: every function was written with the signature of `KernelFn`, and `Code` keeps it loaded.
        let function = |number: usize| unsafe { std::mem::transmute::<usize, KernelFn>(addresses[number]) };
        let kernels = self.numbers.iter().map(|number| number.map(function)).collect();
        Ok((Code::Native { kernels, scalar_entry, _owner: Box::new(jit) }, objects))
    }
}

/// The functions, divided into one module for each thread that has enough to do.
fn shares(functions: &[Printed]) -> Vec<Vec<&Printed>> {
    let count = functions.len().div_ceil(2).max(2).min(functions.len());
    let mut shares = vec![(0, Vec::new()); rayon::current_num_threads().min(count)];
    for function in functions.iter().sorted_by_key(|function| std::cmp::Reverse(function.text.len())) {
        let lightest = shares.iter_mut().min_by_key(|share| share.0).expect("a share");
        // Setting a function up costs LLVM about as much as this many bytes of code.
        lightest.0 += function.text.len() + 3000;
        lightest.1.push(function);
    }
    shares.into_iter().map(|share| share.1).collect()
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
