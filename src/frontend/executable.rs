//! A module's function, compiled, over arrays.

use std::fmt;
use std::time::Duration;

use super::trace::invalid;
use super::{Array, dump, zeros};
use crate::ir::{TensorType, Type};
use crate::runtime::interpreter::Datum;
use crate::runtime::{self, Engine, Listing};
use crate::{LoadedCallback, Module, Result};

/// How [`Executable::compile`] compiles. The default is `@main`, as native code, on all cores.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CompileOptions {
    /// The name of the function.
    pub entry: String,
    /// What runs it.
    pub engine: Engine,
    /// The most threads that a call may use.
    pub threads: Option<usize>,
    /// The positions of the parameters whose memory a call may reuse, if nothing else holds their arrays.
    pub donated: Vec<usize>,
    /// The closures for the host channels, infeeds and outfeeds of a module that was read. A traced one has its own.
    pub callbacks: Vec<LoadedCallback>,
}

impl Default for CompileOptions {
    fn default() -> Self {
        Self {
            entry: "main".into(),
            engine: Engine::default(),
            threads: None,
            donated: Vec::new(),
            callbacks: Vec::new(),
        }
    }
}

/// A form that a program takes on its way to machine code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stage {
    /// MLIR as traced, with the `tracelo.*` ops still in it.
    Traced,
    /// What any StableHLO consumer accepts.
    StableHlo,
    /// The runtime's steps and buffers.
    Plan,
    /// The generated code, as MLIR.
    Kernels,
    /// The generated code, as LLVM IR.
    Llvm,
    /// The generated code, as assembly.
    Asm,
}

/// A function of a [`Module`], ready to run on any number of threads at once.
///
/// Its inputs and results are the arrays among the function's parameters and results: tuples are flattened, and
/// tokens are supplied and dropped.
pub struct Executable {
    traced: Module,
    lowered: Module,
    code: runtime::Executable,
    input_count: usize,
}

impl Executable {
    /// Compiles a function of the module. With `TRACELO_DUMP=DIR` set, it also writes every stage there.
    pub fn compile(module: &Module, options: &CompileOptions) -> Result<Self> {
        Self::from_stages(module.clone(), module.to_stablehlo()?, options)
    }

    pub(super) fn from_stages(traced: Module, lowered: Module, options: &CompileOptions) -> Result<Self> {
        let dump = dump::Folder::from_environment(&options.entry);
        dump.write_modules(&traced, &lowered)?;
        let CompileOptions { entry, engine, threads, donated, mut callbacks } = options.clone();
        callbacks.extend(lowered.callbacks()?);
        let params = traced.entry(&entry)?.body.params.len();
        if let Some(position) = donated.iter().find(|&&position| position >= params) {
            return Err(invalid(format!(
                "cannot donate parameter {position} of a function that has {params}"
            )));
        }
        // Lowering may have put a token first.
        let hidden = vec![false; lowered.entry(&entry)?.body.params.len() - params];
        let donated =
            hidden.into_iter().chain((0..params).map(|position| donated.contains(&position))).collect();
        let code = runtime::Executable::compile(
            &lowered,
            &runtime::CompileOptions { entry, engine, threads, donated, callbacks },
        )?;
        let executable = Self { traced, lowered, input_count: tensor_types(&code.param_types).len(), code };
        if engine == Engine::Jit {
            dump.write_code(&executable)?;
        }
        Ok(executable)
    }

    /// Runs the function.
    pub fn call(&self, inputs: Vec<Array>) -> Result<Vec<Array>> {
        fn flatten(datum: Datum, arrays: &mut Vec<Array>) {
            match datum {
                Datum::Tensor(tensor) => arrays.push(Array::from_tensor(tensor)),
                Datum::Token => {}
                Datum::Tuple(parts) => parts.into_iter().for_each(|part| flatten(part, arrays)),
            }
        }
        let mut arrays = Vec::new();
        self.code.run(self.arguments(inputs)?)?.into_iter().for_each(|result| flatten(result, &mut arrays));
        Ok(arrays)
    }

    fn arguments(&self, inputs: Vec<Array>) -> Result<Vec<Datum>> {
        fn assemble(types: &[Type], inputs: &mut impl Iterator<Item = Array>) -> Result<Vec<Datum>> {
            let datum = |ty: &Type| match ty {
                Type::Tensor(_) => {
                    inputs.next().expect("the inputs were counted").into_argument().map(Datum::Tensor)
                }
                Type::Token => Ok(Datum::Token),
                Type::Tuple(parts) => assemble(parts, inputs).map(Datum::Tuple),
            };
            types.iter().map(datum).collect()
        }
        if inputs.len() != self.input_count {
            return Err(invalid(format!(
                "the function takes {} input(s), but was given {}",
                self.input_count,
                inputs.len()
            )));
        }
        assemble(&self.code.param_types, &mut inputs.into_iter())
    }

    /// Zeros of the inputs' shapes and dtypes.
    pub fn zero_inputs(&self) -> Vec<Array> {
        tensor_types(&self.code.param_types).into_iter().map(|ty| zeros(&ty.shape[..], ty.dtype)).collect()
    }

    /// The memory that a call allocates for its temporaries and results. The interpreter does not know.
    pub fn peak_bytes(&self) -> Option<usize> {
        self.code.peak_bytes()
    }

    /// How many of the plan's steps fall back on the interpreter.
    pub fn interpreted_steps(&self) -> usize {
        self.code.interpreted_steps()
    }

    /// The program at a stage, as text.
    pub fn dump(&self, stage: Stage) -> Result<String> {
        match stage {
            Stage::Traced => self.traced.to_text(Default::default()),
            Stage::StableHlo => self.lowered.to_text(Default::default()),
            Stage::Plan => self.code.dump(Listing::Plan),
            Stage::Kernels => self.code.dump(Listing::Kernels),
            Stage::Llvm => self.code.dump(Listing::Llvm),
            Stage::Asm => self.code.dump(Listing::Asm),
        }
    }

    /// Runs the function for about `duration`, and gives a table of where the time goes.
    pub fn profile(&self, inputs: Vec<Array>, duration: Duration) -> Result<String> {
        self.code.profile(&self.arguments(inputs)?, duration)
    }
}

fn tensor_types(types: &[Type]) -> Vec<&TensorType> {
    let leaves = types.iter().map(|ty| match ty {
        Type::Tensor(tensor) => vec![tensor],
        Type::Token => Vec::new(),
        Type::Tuple(parts) => tensor_types(parts),
    });
    leaves.flatten().collect()
}

impl fmt::Debug for Executable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Executable").field("inputs", &self.input_count).finish_non_exhaustive()
    }
}
