//! Turns a plan's kernels into native code: first MLIR's `llvm` dialect with explicit vectors, then LLVM.

mod cache;
mod complex;
mod control;
mod division;
mod elementwise;
mod emulate;
mod evaluate;
mod formula;
mod gather;
mod huge_angles;
mod instructions;
mod kernel;
mod link;
#[cfg_attr(not(feature = "jit"), path = "no_llvm.rs")]
mod llvm;
mod math;
mod matrices;
mod narrow_floats;
mod nest;
mod print;
mod sizes;
mod strided;
mod writer;

pub(crate) use cache::Objects;
pub(super) use control::REGISTER_BYTES;
use indexmap::IndexMap;
pub(crate) use link::Image;
pub(crate) use llvm::TargetMachine;

use self::control::Probe;
use self::emulate::Emulator;
use self::kernel::Scalar;
use self::writer::Writer;
use super::PlanBuilder;
use super::plan::Kernel;
use crate::common::*;
use crate::explain;
use tracelo_runtime::execute::{Activity, Code, Dispatch, SCRATCH_FUNCTION, STOP_FUNCTION, Work};
use tracelo_runtime::system::threads::try_map;

/// The functions that a plan needs, each distinct one once.
#[derive(Default)]
pub(crate) struct Source {
    /// Each function, and whether it [needs promotion](Printed::needs_promotion).
    functions: IndexMap<kernel::Function, bool, rustc_hash::FxBuildHasher>,
    /// The index in `functions` of each of the plan's kernels. A kernel that only runs inside a native loop has none.
    pub numbers: Vec<Option<usize>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Output {
    Ir,
    Assembly,
    Object,
}

/// A function in MLIR's syntax.
struct Printed {
    name: String,
    text: String,
    /// Whether it keeps arrays on the stack that belong in registers.
    #[cfg_attr(not(feature = "jit"), allow(dead_code, reason = "it is for LLVM"))]
    needs_promotion: bool,
}

impl Source {
    pub fn new(plan: &PlanBuilder) -> Self {
        Self::with_probes(plan, &FxHashMap::default())
    }

    /// Like [`Self::new`], but each native loop takes a probe after its buffers.
    pub fn probed(plan: &PlanBuilder) -> Self {
        Self::with_probes(plan, &plan.probed())
    }

    fn with_probes(plan: &PlanBuilder, probed: &FxHashMap<Activity, usize>) -> Self {
        let (mut functions, mut numbers) = (IndexMap::default(), vec![None; plan.kernels.len()]);
        for dispatch in plan.dispatches() {
            let Work::Generated(number) = dispatch.work else { continue };
            if numbers[number].is_some() {
                continue;
            }
            let kernel = &plan.kernels[number];
            let entry =
                functions.entry(explain::phase("write-kernels", || function(plan, kernel, dispatch, probed)));
            numbers[number] = Some(entry.index());
            entry.or_insert(!matches!(kernel, Kernel::Nest(_)));
        }
        Self { functions, numbers }
    }

    /// Adds another plan's functions, and returns that plan's [`numbers`](Self::numbers) in the merged list.
    pub fn merge(&mut self, other: Source) -> Vec<Option<usize>> {
        let added =
            other.functions.into_iter().map(|(function, it)| self.functions.insert_full(function, it).0);
        let added = added.collect_vec();
        other.numbers.into_iter().map(|number| number.map(|number| added[number])).collect()
    }

    /// Prints the functions under the names that `name` gives for the number and the text of each.
    fn printed(&self, name: impl Fn(usize, &str) -> String) -> Vec<Printed> {
        let print = |(number, (function, &needs_promotion)): (usize, (&kernel::Function, &bool))| {
            let text = function.to_string();
            let name = name(number, &text);
            Printed { text: format!("llvm.func @{name}{text}"), name, needs_promotion }
        };
        self.functions.iter().enumerate().map(print).collect()
    }

    /// Prints the functions under the names that a plan shows.
    fn for_reading(&self) -> Vec<Printed> {
        self.printed(|number, _| format!("kernel{number}"))
    }

    fn for_linking(&self) -> Vec<Printed> {
        explain::phase("print-kernels", || self.printed(|_, text| cache::name_of(text)))
    }

    pub fn mlir(&self) -> String {
        module(&self.for_reading().iter().collect_vec())
    }

    pub fn llvm_ir(&self, machine: &TargetMachine) -> Result<String> {
        self.text(machine, Output::Ir)
    }

    pub fn assembly(&self, machine: &TargetMachine) -> Result<String> {
        self.text(machine, Output::Assembly)
    }

    fn text(&self, machine: &TargetMachine, output: Output) -> Result<String> {
        let text = llvm::compile(machine, &self.for_reading().iter().collect_vec(), output)?;
        Ok(String::from_utf8_lossy(&text).into_owned())
    }

    pub fn emulated(self, has_fma: bool) -> Code {
        Code::Emulated(Box::new(Emulator::new(self, has_fma)))
    }

    /// Serializes the compiled objects, in the form that [`Start::saved`](super::Start::saved) takes.
    pub fn save(&self, machine: &TargetMachine, objects: &Objects) -> Vec<u8> {
        cache::entry(&identity(machine, &self.for_linking()), objects)
    }

    /// Compiles and links the functions. `saved` is output of [`Self::save`], which is reused only if it was made for
    /// the same functions and machine.
    pub fn compile(&self, machine: &TargetMachine, saved: Option<&[u8]>) -> Result<(Image, Objects)> {
        if self.functions.is_empty() {
            return Ok(Default::default());
        }
        let printed = self.for_linking();
        let compile = |functions: &[&Printed]| llvm::compile(machine, functions, Output::Object);
        let objects = || match (
            saved.and_then(|it| cache::restored(&identity(machine, &printed), it)),
            cache::folder(),
        ) {
            (Some(objects), _) => Ok(objects),
            (None, None) => try_map(shares(&printed), |share| compile(&share)),
            (None, Some(folder)) => {
                let of_function = |function: &Printed| {
                    let source = identity(machine, std::slice::from_ref(function));
                    cache::get_or_compile(&folder, &source, || compile(&[function]))
                };
                Ok(try_map(printed.iter().collect_vec(), of_function)?.concat())
            }
        };
        let objects = explain::phase("llvm", objects)?;
        let names = printed.into_iter().map(|function| function.name);
        Ok((explain::phase("link", || link::link(&objects, names))?, objects))
    }
}

/// Prints a module: the functions in order, then the declarations of the runtime's functions that they call.
fn module(functions: &[&Printed]) -> String {
    let mut text = functions.iter().map(|function| &function.text).join("\n");
    for (name, signature) in [(SCRATCH_FUNCTION, "(i64) -> !llvm.ptr"), (STOP_FUNCTION, "() -> i64")] {
        if text.contains(name) {
            text += &format!("\nllvm.func @{name}{signature}\n");
        }
    }
    text
}

/// Returns everything that the object code depends on, as a key for the cache.
fn identity(machine: &TargetMachine, functions: &[Printed]) -> String {
    format!("{machine:?}\n{}", functions.iter().map(|function| &function.text).format("\n"))
}

/// Divides the functions into modules of similar size, one for each thread that would have enough to do.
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

fn function(
    plan: &PlanBuilder,
    kernel: &Kernel,
    dispatch: &Dispatch,
    probed: &FxHashMap<Activity, usize>,
) -> kernel::Function {
    let (mut writer, [table, first_row, end_row]) = Writer::new();
    let pointer = |position: usize| {
        let position = writer.int(position as i64);
        let slot = writer.address(table, position, Scalar::Pointer);
        writer.load(Scalar::Pointer.times(1), slot, None, true)
    };
    let (owner, is_probed) = (dispatch.activity(), probed.contains_key(&dispatch.activity()));
    let mut pointers: Vec<_> = (0..dispatch.uses.len() + usize::from(is_probed)).map(pointer).collect();
    let probe = pointers.pop_if(|_| is_probed).map(|address| Probe { address, numbers: probed, owner });
    control::emit(&mut writer, plan, kernel, &pointers, (first_row, end_row), probe);
    writer.finish()
}
