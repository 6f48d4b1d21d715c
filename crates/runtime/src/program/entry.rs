//! One function of a file, made ready for this machine.

use std::ops::RangeInclusive;
use std::sync::atomic::AtomicBool;

use super::host::Bindings;
use super::{Array, choose, to_tensor};
use crate::common::*;
use crate::execute::{Code, Executor, InstructionSet, Lend, Mailbox, Plan};
use crate::file::{Callee, Channel, EntryRecord, File, Loaded};
use crate::tensor::{DType, Tensor, TensorType};

/// A function of a [`Program`](super::Program), for inputs of one set of types or for all up to some bounds.
/// `Display` gives its signature.
///
/// Its inputs and results are flat lists of arrays: tuples are flattened, and so is each tree of a function from JAX.
#[derive(derive_more::Debug, derive_more::Display)]
#[debug("Entry({self})")]
#[display("{}", _0.record.signature())]
pub struct Entry(pub(super) Function);

impl Entry {
    /// The name by which the function is called.
    pub fn name(&self) -> &str {
        &self.0.record.name
    }

    /// The name of each input: the keys and positions on its path through the arguments, joined by dots, as in `1.keys`. The
    /// path leaves out the position of a dictionary that is the only positional argument.
    pub fn input_names(&self) -> &[String] {
        &self.0.names[0]
    }

    /// The name of each result, which is its path through the tree of results. A lone array is `0`.
    pub fn result_names(&self) -> &[String] {
        &self.0.names[1]
    }

    /// The name of each symbolic extent, and the values that it may have.
    pub fn bounds(&self) -> Vec<(&str, RangeInclusive<usize>)> {
        let symbols = self.0.record.shapes.iter().flat_map(|shapes| &shapes.symbols);
        symbols.map(|it| (&*it.name, it.least as usize..=it.most as usize)).collect()
    }

    /// The shape and dtype of each input. An extent that varies is given as the most that it can be.
    pub fn input_types(&self) -> Vec<(&[usize], DType)> {
        shapes_and_dtypes(&self.0.record.inputs)
    }

    /// The shape and dtype of each result, likewise.
    pub fn result_types(&self) -> Vec<(&[usize], DType)> {
        shapes_and_dtypes(&self.0.record.outputs)
    }

    /// The channels on which the function exchanges values with the host. Each needs a closure before a call.
    pub fn channels(&self) -> &[Channel] {
        &self.0.record.channels
    }

    /// The names of the function's callbacks, as [`Program::bind`](super::Program::bind) takes them.
    pub fn callbacks(&self) -> Vec<&str> {
        let record = &self.0.record;
        let names = record.callbacks.iter().map(|callback| &callback.name).chain(&record.needs);
        names.map(String::as_str).unique().collect()
    }

    /// The instruction set whose code was chosen, such as `"avx2"`.
    pub fn instruction_set(&self) -> &str {
        self.0.instructions.name()
    }

    /// The memory that a call allocates for its temporaries and results. If extents vary, that is for the latest call, or at the
    /// bounds before any.
    pub fn peak_bytes(&self) -> usize {
        self.0.plan.peak_bytes()
    }

    /// Runs the function on inputs that it was chosen for.
    pub(super) fn run(&self, inputs: Vec<Array>) -> Result<Vec<Array>> {
        let results =
            self.0.with_executor(|executor| executor.call(inputs.into_iter().map(to_tensor).collect()))?;
        Ok(results.into_iter().map(Array).collect())
    }

    /// Returns the position among the `given` ones of each input, if those have just the inputs' names.
    pub(super) fn order_of(&self, given: &[(&str, Array)]) -> Result<Vec<usize>> {
        let (name, wanted) = (self.name(), self.input_names());
        let mut positions = given.iter().map(|it| it.0).zip(0..).into_group_map();
        let found =
            wanted.iter().map(|input| (input, positions.remove(&**input).unwrap_or_default())).collect_vec();
        if let Some(stray) = positions.keys().min() {
            return Err(invalid!("{name:?} has no input {stray:?}; it takes {wanted:?}"));
        }
        let only = |(input, positions): (_, Vec<usize>)| match positions[..] {
            [position] => Ok(position),
            _ => Err(invalid!(
                "{name:?} needs the input {input:?} once, and it is given {} time(s)",
                positions.len()
            )),
        };
        found.into_iter().map(only).collect()
    }
}

pub(super) fn shapes_and_dtypes(types: &[TensorType]) -> Vec<(&[usize], DType)> {
    types.iter().map(|ty| (&ty.shape[..], ty.dtype)).collect()
}

/// An [`Entry`], as Tracelo's other crates see it.
pub struct Function {
    pub record: EntryRecord,
    pub plan: Plan,
    pub callees: Vec<Callee>,
    pub(super) file: File,
    pub(super) bindings: Bindings,
    names: [Vec<String>; 2],
    instructions: InstructionSet,
    code: Code,
    has_kept: AtomicBool,
}

impl Function {
    /// The function will use at most `threads` threads.
    pub fn load(file: &File, record: EntryRecord, threads: usize) -> Result<Self> {
        let Loaded { instructions, plan, callees, code } = file.load(&record, threads)?;
        let (file, bindings, names) = (file.clone(), Bindings::default(), record.names());
        Ok(Self { record, plan, callees, file, bindings, names, instructions, code, has_kept: false.into() })
    }

    /// Fails unless the function takes these inputs, and has all its closures.
    pub fn check(&self, inputs: &[Tensor]) -> Result<()> {
        let types: SmallVec<[_; 4]> = inputs.iter().map(Tensor::ty).collect();
        choose([&self.record].into_iter(), &types)?;
        self.check_bound()
    }

    /// Gives `run` the executor for one call, whose inputs should have passed [`Self::check`].
    pub fn with_executor<T>(&self, run: impl FnOnce(Executor) -> T) -> T {
        let mailbox = Mailbox::default();
        let call_out = |callee: usize, inputs: &[&[u8]], outputs: &mut [&mut [u8]], lend: Lend| {
            let callee = &self.callees[callee];
            self.call_out(callee, &mailbox, inputs, outputs, lend).map_err(|error| error.at(&callee.location))
        };
        // SAFETY: the checksum shows the plan and its code to be as the compiler wrote them, and this CPU can run them.
        run(unsafe { Executor::new(&self.plan, &self.code, &call_out, &self.has_kept) })
    }
}
