//! From a plan's kernels to native code: MLIR's `llvm` dialect with explicit vectors, then LLVM.

mod cache;
mod control;
mod elementwise;
mod error_function;
mod evaluate;
mod instructions;
mod llvm;
mod math;
mod nest;
mod run;
mod writer;

use rayon::prelude::*;
use rustc_hash::FxHashMap;

pub(crate) use control::REGISTER_BYTES;

use self::llvm::{Jit, Output};
use self::writer::{I64, Scalar, Writer};
use super::library::ScalarFunction;
use super::plan::{Kernel, Plan, Work};
use crate::error::Result;

/// A kernel takes its buffers, a range of rows, and the way back into the runtime.
type KernelFn = unsafe extern "C" fn(*const *mut u8, usize, usize, unsafe extern "C" fn(i64, *mut f64, i64));

/// The functions that a plan needs, each distinct one once.
pub(crate) struct Source {
    functions: Vec<Function>,
    /// For each of the plan's kernels, its function. One that only runs inside a native loop has none.
    pub numbers: Vec<Option<usize>>,
}

struct Function {
    text: String,
    /// Whether it keeps arrays on the stack that belong in registers.
    needs_promotion: bool,
}

/// Loaded native code.
pub(crate) struct Code {
    kernels: Vec<Option<KernelFn>>,
    _jit: Option<Jit>,
}

impl Source {
    pub fn new(plan: &Plan) -> Self {
        let mut source = Source { functions: Vec::new(), numbers: vec![None; plan.kernels.len()] };
        let mut numbers = FxHashMap::default();
        for stage in plan.stages() {
            let Work::Generated(kernel) = stage.work else { continue };
            let text = function_text(plan, &plan.kernels[kernel], stage.uses.len());
            let number = *numbers.entry(text).or_insert_with_key(|text| {
                let text = format!("llvm.func @kernel{}{text}", source.functions.len());
                source.functions.push(Function {
                    text,
                    needs_promotion: matches!(plan.kernels[kernel], Kernel::Loop(_)),
                });
                source.functions.len() - 1
            });
            source.numbers[kernel] = Some(number);
        }
        source
    }

    pub fn mlir(&self) -> String {
        self.functions.iter().map(|function| function.text.as_str()).collect::<Vec<_>>().join("\n")
    }

    pub fn llvm_ir(&self) -> Result<String> {
        self.text(Output::Ir)
    }

    pub fn assembly(&self) -> Result<String> {
        self.text(Output::Assembly)
    }

    fn text(&self, output: Output) -> Result<String> {
        Ok(String::from_utf8_lossy(&llvm::compile(&self.functions.iter().collect::<Vec<_>>(), output)?)
            .into_owned())
    }

    pub fn load(&self) -> Result<Code> {
        if self.functions.is_empty() {
            return Ok(Code { kernels: Vec::new(), _jit: None });
        }
        let compile = || self.shares().par_iter().map(|share| llvm::compile(share, Output::Object)).collect();
        let objects = cache::get_or_compile(|| self.mlir(), compile)?;
        let jit = Jit::new(&objects)?;
        let addresses: Vec<usize> = (0..self.functions.len())
            .map(|number| jit.address(&format!("kernel{number}")))
            .collect::<Result<_>>()?;
        // SAFETY: every function was written with the signature of `KernelFn`, and `Code` keeps it loaded.
        let function = |number: usize| unsafe { std::mem::transmute::<usize, KernelFn>(addresses[number]) };
        Ok(Code {
            kernels: self.numbers.iter().map(|number| number.map(function)).collect(),
            _jit: Some(jit),
        })
    }

    /// The functions, dealt into one module for each thread that has enough to do.
    fn shares(&self) -> Vec<Vec<&Function>> {
        let mut longest_first: Vec<&Function> = self.functions.iter().collect();
        longest_first.sort_by_key(|function| std::cmp::Reverse(function.text.len()));
        let mut shares =
            vec![(0, Vec::new()); rayon::current_num_threads().min(self.functions.len().div_ceil(2))];
        for function in longest_first {
            let lightest = shares.iter_mut().min_by_key(|share| share.0).expect("a share");
            // Setting a function up costs LLVM about as much as this many bytes of code.
            lightest.0 += function.text.len() + 3000;
            lightest.1.push(function);
        }
        shares.into_iter().map(|share| share.1).collect()
    }
}

fn function_text(plan: &Plan, kernel: &Kernel, buffer_count: usize) -> String {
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

impl Code {
    /// # Safety
    /// `pointers` are the buffers of a stage that runs `kernel`, `rows` is a non-empty range of its rows,
    /// and nothing else uses what those rows write.
    #[inline]
    pub unsafe fn run(&self, kernel: usize, pointers: &[*mut u8], rows: std::ops::Range<usize>) {
        let function = self.kernels[kernel].expect("every stage's kernel is compiled");
        // SAFETY: passed on from the caller.
        unsafe { function(pointers.as_ptr(), rows.start, rows.end, ScalarFunction::entry) }
    }
}
