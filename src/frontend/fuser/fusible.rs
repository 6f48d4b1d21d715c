//! Calling a kernel: it traces to one op, which holds enough to trace it again with fusions.

use super::dtype::with_whole_leaves;
use super::kernel::{Groups, Kernel};
use super::packing::{as_value, parts_of};
use super::trees::Sealed;
use super::{Fusion, Fusions, OutputFusion, OutputFusions};
use crate::frontend::common::*;
use crate::frontend::trace::{explain, recover, site};
use crate::ir::{self, Body, Handle, Op};

/// Runs the body on arguments of a structure, from a fusion for each physical operand and for each group.
type TypedBody<Arrays, Out> =
    dyn Fn(&Arrays, Vec<Fusion>, Vec<Option<OutputFusion>>) -> Result<(Out, Groups)> + Send + Sync;

/// Makes a kernel of `body`, which takes a tree of [`Fusion`]s and a tree of `Option<OutputFusion>`.
///
/// The type of the second argument is the output prefix: see [`OutputFusions`]. Outside [`fuse`](super::fuse) the
/// inputs are just the caller's arrays, and every output fusion is `None`.
///
/// ```
/// use tracelo::fuser::{Fusion, OutputFusion, fuse, fusible, tiles};
/// use tracelo::prelude::*;
///
/// let double = fusible(|x: Fusion, output: Option<OutputFusion>| {
///     tiles(x.shape(), 2, |tile| {
///         let y = 2 * x.tile(tile);
///         output.map_or(y.clone(), |output| output.tile(&y, tile))
///     })
/// });
/// let f = fuse(|x: &Array| double.call(&(x + 1)) * 10);
/// assert_eq!(f(&arange(0..3)).to_vec::<i32>()?, [20, 40, 60]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn fusible<In: Fusions, Outputs: OutputFusions<Out>, Out: Tree>(
    body: impl Fn(In, Outputs) -> Out + Send + Sync + 'static,
) -> Fusible<In::Arrays, Out> {
    let run = move |structure: &In::Arrays, inputs: Vec<Fusion>, outputs: Vec<Option<OutputFusion>>| {
        let (mut inputs, mut outputs, mut groups) = (inputs.into_iter(), outputs.into_iter(), Groups::new());
        let inputs = In::from_arrays(structure, &mut |like| Fusion::assemble(like, &mut inputs), Sealed);
        let results = body(inputs, Outputs::from_groups(&mut || outputs.next().flatten(), Sealed));
        Outputs::split(&results, &mut groups)?;
        Ok((results, groups))
    };
    Fusible { name: Location::caller().to_string().into(), run: Arc::new(run) }
}

/// A kernel: see [`fusible`].
#[derive(derive_more::Debug)]
#[debug("Fusible({name:?})")]
pub struct Fusible<In, Out> {
    name: Arc<str>,
    run: Arc<TypedBody<In, Out>>,
}

pub(in crate::frontend) fn note_call() {
    with_context(|context| context.fusible_calls += 1);
}

/// Runs `trace`, and also returns whether it called a fusible. Its result does not show a call that was dropped as
/// dead.
pub(in crate::frontend) fn noting_calls<T>(trace: impl FnOnce() -> T) -> (T, bool) {
    let calls = || with_context(|context| context.fusible_calls);
    let before = calls();
    (trace(), calls() != before)
}

impl<In: Tree + Send + Sync + 'static, Out: Tree + 'static> Fusible<In, Out> {
    /// Sets the name in errors and modules. The default is the place where it was made.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Applies the kernel. An error poisons the result, as in [`Jit::apply`](crate::Jit::apply).
    #[track_caller]
    pub fn call(&self, arguments: &In) -> Out {
        lift(|| {
            let leaves = with_whole_leaves(|| arguments.leaves());
            let operands = leaves.iter().map(as_value).collect::<Result<Vec<_>>>()?;
            let symbolic =
                || unsupported!("a fusible needs extents that are numbers, unlike ({})", describe(&operands));
            require!(!operands.iter().any(|it| is_symbolic(it.dims())), symbolic());
            let (structure, mut traced) = (filled(arguments, &false.into()), None);
            let mut body = |operands: Vec<Array>| {
                let parts = leaves.iter().zip(&operands).map(|(like, operand)| parts_of(operand, like));
                let inputs =
                    parts.collect::<Result<Vec<_>>>()?.concat().into_iter().map(Fusion::given).collect();
                Ok(traced.insert((self.run)(&structure, inputs, Vec::new())?).0.leaves())
            };
            let closure =
                recover(|| trace(&operands, |it| body(it).unwrap_or_else(|error| vec![poison(error)])).1);
            let closure = closure.map_err(|error| {
                explain(error, &format!("in the fusible {:?}, called at {}", self.name, site()))
            });
            let Some((results, groups)) = traced else {
                return Err(closure.err().expect("the body has failed"));
            };
            let emit = |closure: Closure| {
                let run = self.run.clone();
                let kernel = Kernel {
                    maps: Vec::new(),
                    run: Arc::new(move |inputs, outputs| Ok(run(&structure, inputs, outputs)?.1)),
                    captures: closure.captures.clone(),
                    group_sizes: groups.iter().map(|group| group.leaves().len()).collect(),
                };
                note_call();
                emit_fusible(self.name.clone(), Handle::new(Arc::new(kernel)), closure, &operands)
            };
            Ok(with_leaves(&results, closure.and_then(emit)))
        })
    }
}

/// Emits a `tracelo.fusible` whose body is `closure`. What that captures goes before the `operands`.
pub(super) fn emit_fusible(
    name: Arc<str>,
    kernel: Handle,
    closure: Closure,
    operands: &[Array],
) -> Result<Vec<Array>> {
    let (mut body, captured) = (Body::clone(&closure.body), closure.captures.len());
    body.params.rotate_right(captured);
    let op = ir::Fusible { name, captured, maps: Vec::new(), kernel: Some(kernel) };
    emit_with(Op::Fusible(op.into()), closure.captures.iter().chain(operands), &[Closure::closed(body)])
}

impl<In, Out> Clone for Fusible<In, Out> {
    fn clone(&self) -> Self {
        Self { name: self.name.clone(), run: self.run.clone() }
    }
}
