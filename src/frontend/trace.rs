//! The tracer: a stack of bodies under construction, in one context for each thread.
//!
//! Every public op runs inside [`lift`], which gives it the user's line and turns its failure into a poisoned
//! result. Outside any trace, `lift` opens one for just that op and runs it at once.

use std::cell::RefCell;
use std::hash::{Hash, Hasher};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use super::array::Tracer;
use super::callback::remember_failure;
use super::eager;
use super::fuser::emit_packed;
use super::sharding::varying::OpenMap;
use super::tree::weak_like;
use crate::frontend::common::*;
use crate::ir::*;
use crate::passes::{AxisSet, Variance};
use crate::runtime::device::Storage;

/// A captured array of more bytes than this becomes a hidden argument, so that compile time does not grow with it.
const LARGEST_CONSTANT_BYTES: usize = 4096;

thread_local! {
    static CONTEXT: RefCell<Context> = RefCell::default();
}

#[derive(Default)]
pub(super) struct Context {
    frames: Vec<Frame>,
    /// Whether what is being traced is part of one op that is about to run, and is not kept.
    eager: bool,
    /// The line of the user's call that is being served.
    site: Location,
    /// The first failure, which fails the whole trace even if its result is never used.
    error: Option<Error>,
    /// Tracers that a closure holds from an earlier trace, and what stands for each while it is traced again.
    aliases: Vec<((u64, Value), Array)>,
    pub open_map: Option<OpenMap>,
    /// How many derivatives have been traced whose communication follows from which arrays vary over the mesh.
    pub derivatives_across_devices: u64,
    /// The named axes of the `vmap`s that are being traced, innermost last.
    pub mapped_axes: Vec<super::vmap::MappedAxis>,
    /// The names of the values that the checkpoint being traced keeps.
    pub saved_names: Vec<String>,
    /// The custom functions whose rules are being traced.
    pub custom_rules: Vec<Location>,
    /// Whether a packed array is one leaf, and not a tree of its parts.
    pub has_whole_leaves: bool,
    /// How many calls of fusibles have been traced.
    pub fusible_calls: u64,
    /// What the trace that is to be compiled has assumed of its symbolic extents.
    pub assumptions: Option<super::assumptions::Assumptions>,
}

#[derive(Default)]
struct Frame {
    id: u64,
    builder: Builder,
    captures: Vec<Array>,
    imported: FxHashMap<Identity, Value>,
    /// The mesh axes along which each value varies. The list is empty outside a `shard_map`.
    varying: Vec<AxisSet>,
}

#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Traced(u64, Value),
    Constant(Literal),
    /// The frame's captures keep the address from being reused.
    Large(*const u8, TensorType),
}

/// A traced function. The body's parameters are its arguments, then the arrays that it captured.
#[derive(Clone)]
pub(crate) struct Closure {
    pub body: Arc<Body>,
    pub captures: Vec<Array>,
}

/// The payload with which a trace unwinds when it cannot go on.
struct Abandoned(Error);

/// A guard that restores the stack, also when the user's closure panics.
struct Scope {
    frames: usize,
    eager: bool,
    site: Location,
}

impl Scope {
    fn enter(change: impl FnOnce(&mut Context)) -> Self {
        with_context(|context| {
            let scope =
                Self { frames: context.frames.len(), eager: context.eager, site: context.site.clone() };
            change(context);
            scope
        })
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        with_context(|context| {
            context.frames.truncate(self.frames);
            (context.eager, context.site) = (self.eager, std::mem::take(&mut self.site));
            if self.frames == 0 {
                context.error = None;
            }
        });
    }
}

impl Frame {
    /// Adds a parameter that stands for `array`.
    fn param(&mut self, array: &Array) -> Result<Value> {
        let value = self.builder.param(array.ty()?.clone());
        if !array.varying_axes().is_empty() {
            self.varying.resize(value.index(), AxisSet::default());
            self.varying.push(array.varying_axes());
        }
        Ok(value)
    }
}

impl Context {
    fn push(&mut self) {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        self.frames.push(Frame { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), ..Frame::default() });
    }

    /// Hashes what a trace depends on besides its arguments.
    pub fn hash_surroundings(&self, state: &mut impl Hasher) {
        self.open_map.iter().for_each(|map| map.hash(state));
        self.saved_names.iter().for_each(|name| name.hash(state));
        for axis in &self.mapped_axes {
            if let Repr::Traced(index) = &axis.index.repr {
                index.trace.hash(state);
            }
        }
    }

    fn top(&mut self) -> &mut Frame {
        let frame = self.frames.last_mut().expect("ops are emitted inside `lift`");
        frame.builder.location = self.site.clone();
        frame
    }

    fn is_constant(&self, tensor: &Tensor) -> bool {
        if self.eager {
            // Data stays out of the kernel cache's keys, but loop bounds must be known.
            self.frames.len() > 1 && tensor.shape().is_empty() && tensor.dtype().is_integer()
        } else {
            tensor.bytes().len() <= LARGEST_CONSTANT_BYTES
        }
    }

    /// Returns the value that stands for `array` in the innermost body.
    fn import(&mut self, array: &Array) -> Result<Value> {
        let alias = resolve(&self.aliases, array).cloned();
        let array = alias.as_ref().unwrap_or(array);
        let identity = match &array.repr {
            Repr::Packed(packed) => return Err(packed.has_no_data()),
            Repr::Poisoned(error) => return Err(error.clone()),
            Repr::Concrete(Storage::Host(tensor)) if self.is_constant(tensor) => {
                Identity::Constant(tensor.clone().into())
            }
            Repr::Concrete(Storage::Frozen(frozen)) if !self.eager => {
                Identity::Constant(frozen.literal.clone())
            }
            Repr::Concrete(storage) => Identity::Large(storage.identity()?, storage.ty().clone()),
            Repr::Traced(tracer) => {
                let depth = self.frames.iter().rev().position(|frame| frame.id == tracer.trace);
                if depth.ok_or_else(|| tracer.escaped())? == 0 {
                    return Ok(tracer.value);
                }
                Identity::Traced(tracer.trace, tracer.value)
            }
        };
        let frame = self.top();
        if let Some(&value) = frame.imported.get(&identity) {
            return Ok(value);
        }
        let value = match &identity {
            Identity::Constant(literal) => frame.builder.constant(literal.clone()),
            _ => frame.param(array).inspect(|_| frame.captures.push(array.clone()))?,
        };
        frame.imported.insert(identity, value);
        Ok(value)
    }

    fn export(&mut self, value: Value) -> Array {
        let Frame { id, builder, varying, .. } = self.top();
        let varying = varying.get(value.index()).copied().unwrap_or_default();
        let (ty, origin) = (builder.tensor(value).clone(), builder.location.clone());
        Repr::Traced(Tracer { trace: *id, value, ty, origin, varying }).into()
    }

    fn finish(&mut self, results: &[Array]) -> Result<Closure> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        let too_deep = || unsupported!("traced functions are nested more than {MAX_NESTING} deep");
        require!(self.frames.len() <= MAX_NESTING, too_deep());
        let results: Values = results.iter().map(|array| self.import(array)).try_collect()?;
        let Frame { builder, captures, .. } = self.top();
        let body = remove_dead_code(std::mem::take(builder).finish(&results));
        Ok(Closure { body: body.into(), captures: std::mem::take(captures) })
    }
}

/// Returns the alias that replaces `array`, if it has one.
fn resolve<'a>(aliases: &'a [((u64, Value), Array)], array: &Array) -> Option<&'a Array> {
    aliases.iter().fold(None, |found, (old, new)| match &found.unwrap_or(array).repr {
        Repr::Traced(tracer) if (tracer.trace, tracer.value) == *old => Some(new),
        _ => found,
    })
}

/// Lends out this thread's context. `access` must not call back into the tracer.
pub(super) fn with_context<T>(access: impl FnOnce(&mut Context) -> T) -> T {
    CONTEXT.with_borrow_mut(access)
}

/// Runs code with a part of the context set to `value`, and restores that part, also if the code unwinds.
pub(super) fn with_setting<S, T>(part: fn(&mut Context) -> &mut S, value: S, code: impl FnOnce() -> T) -> T {
    let outer = with_context(|context| std::mem::replace(part(context), value));
    let _restore =
        scopeguard::guard(outer, |outer| drop(with_context(|it| std::mem::replace(part(it), outer))));
    code()
}

/// Runs a closure again, whose tracers have been replaced: each pair is an old array and its new one.
pub(crate) fn with_aliases<'a, T: Tree>(
    pairs: impl Iterator<Item = (&'a Array, &'a Array)>,
    code: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let mut aliases = with_context(|context| context.aliases.clone());
    for (old, new) in pairs {
        if let Repr::Traced(tracer) = &old.repr {
            aliases.push(((tracer.trace, tracer.value), new.clone()));
        }
    }
    let result = with_setting(|context| &mut context.aliases, aliases.clone(), code)?;
    Ok(result.map_leaves(|leaf| resolve(&aliases, leaf).unwrap_or(leaf).clone()))
}

/// Puts `during` before the message of the trace's first failure, or of `error` if there is none, and returns that
/// error.
pub(crate) fn explain(error: Error, during: &str) -> Error {
    with_context(|context| {
        let error = context.error.take().unwrap_or(error).at(&context.site).within(during);
        context.error.insert(error).clone()
    })
}

pub(crate) fn is_tracing() -> bool {
    CONTEXT.with_borrow(|context| !context.frames.is_empty())
}

/// Runs code as if nothing were being traced, as a callback must.
pub(crate) fn untraced<T>(code: impl FnOnce() -> T) -> T {
    if is_tracing() { with_setting(|context| context, Context::default(), code) } else { code() }
}

/// The line of the user's call that is being served.
pub(crate) fn site() -> Location {
    CONTEXT.with_borrow(|context| context.site.clone())
}

/// Records a failure, and gives the array that carries it.
pub(crate) fn poison(error: Error) -> Array {
    let error = with_context(|context| {
        let error = error.reworded(spelled).at(&context.site);
        if context.frames.is_empty() { error } else { context.error.get_or_insert(error).clone() }
    });
    Repr::Poisoned(error).into()
}

/// Fails from code that cannot return a `Result`. It unwinds to the enclosing [`lift`] or traced function, which fails
/// with `error`.
///
/// # Panics
///
/// With the error, if nothing is being traced.
#[track_caller]
pub fn abandon(error: Error) -> ! {
    if is_tracing() { resume_unwind(Box::new(Abandoned(error))) } else { panic!("{error}") }
}

/// Runs code, and turns a call of [`abandon`] in it into an error.
pub(crate) fn recover<T>(code: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(code)).unwrap_or_else(|payload| match payload.downcast::<Abandoned>() {
        Ok(abandoned) => Err(abandoned.0),
        Err(panic) => resume_unwind(panic),
    })
}

/// Runs the body of a library function as one op. Mark that function `#[track_caller]`.
///
/// An error that `op` returns gets the line of the function's caller, and poisons the result. So does asking a poisoned
/// argument for its shape or dtype, which therefore never panics here. Outside any trace, the body is traced and then
/// run as one compiled program, so it cannot read the data of the arrays that it computes.
#[track_caller]
pub fn lift<T: Tree>(op: impl FnOnce() -> Result<T>) -> T {
    lift_at(Location::caller(), op, T::filled_with)
}

/// [`lift`] for an op whose results have the structure of `like`.
#[track_caller]
pub(crate) fn lift_like<T: Tree>(like: &T, op: impl FnOnce() -> Result<Vec<Array>>) -> T {
    lift_at(Location::caller(), || Ok(with_leaves(like, op())), |poisoned| Some(filled(like, poisoned)))
}

/// Returns `f` as one op, whose errors get the line at which this was called.
#[track_caller]
pub(crate) fn lifted<In, Out: Tree>(f: impl Fn(&In) -> Out) -> impl Fn(&In) -> Out {
    let location = Location::caller();
    move |x| lift_at(location.clone(), || Ok(f(x)), Out::filled_with)
}

/// [`lift`] for the user's line `location`. If there is no result to poison, `stand_in` makes one.
pub(crate) fn lift_at<T: Tree>(
    location: Location,
    op: impl FnOnce() -> Result<T>,
    stand_in: impl FnOnce(&Array) -> Option<T>,
) -> T {
    let mut op = Some(op);
    match run_op(location, &mut || op.take().expect("an op runs once")()) {
        Ok(result) => result,
        Err(poisoned) => match stand_in(&poisoned) {
            Some(result) => result,
            None => abandon(poisoned.ty().expect_err("it is poisoned")),
        },
    }
}

/// Returns the op's result, or the poisoned array. `op` is a trait object so that this is compiled once for each type
/// of result, and not once for each op.
fn run_op<T: Tree>(location: Location, op: &mut dyn FnMut() -> Result<T>) -> Result<T, Array> {
    // An op may compute constants while it is traced.
    let _floats = tracelo_runtime::system::StandardFloats::enter();
    let scope = enter_op(location);
    let result = recover(op).map_err(poison)?;
    Ok(if scope.frames > 0 { result } else { with_leaves(&result, run_pending(scope, result.leaves())) })
}

fn enter_op(location: Location) -> Scope {
    Scope::enter(|context| {
        if context.frames.is_empty() || !is_internal(&location) {
            context.site = location;
        }
        if context.frames.is_empty() {
            context.eager = true;
            context.push();
        }
    })
}

/// Closes the frame of an eager op and computes its results.
fn run_pending(scope: Scope, results: Vec<Array>) -> Result<Vec<Array>> {
    let (closure, location) = (with_context(|context| context.finish(&results)), site());
    drop(scope);
    let is_for_effects = results.is_empty() || closure.as_ref().is_ok_and(|it| it.body.has_effects());
    let untraced = || invalid!("an op on a symbolic extent has no values outside a traced function");
    let closure = closure.and_then(|it| if it.body.is_symbolic() { Err(untraced()) } else { Ok(it) });
    let computed = closure.and_then(eager::run).map_err(|error| error.at(&location));
    if is_for_effects && let Err(error) = &computed {
        remember_failure(error);
    }
    Ok(computed?.into_iter().zip(results).map(|(array, traced)| array.weak_if(traced.weak)).collect())
}

/// Traces `function` on new values of the types of `arguments`. The function runs even if some are poisoned, so
/// that there is always a result whose structure can carry the error.
pub(crate) fn trace<In: Tree, Out: Tree>(
    arguments: &In,
    function: impl FnOnce(In) -> Out,
) -> (Out, Result<Closure>) {
    let _scope = Scope::enter(Context::push);
    let parameters = arguments.map_leaves(|argument| {
        with_context(|context| context.top().param(argument).map(|value| context.export(value)))
            .unwrap_or_else(poison)
    });
    let result = function(parameters);
    let leaves = result.leaves();
    (result, with_context(|context| context.finish(&leaves)))
}

/// [`trace`] for a function that is being transformed. Weak arguments stay weak, as they would in a direct call.
pub(crate) fn trace_call<In: Tree, Out: Tree>(
    arguments: &In,
    function: impl FnOnce(In) -> Out,
) -> (Out, Result<Closure>) {
    trace(arguments, |parameters| function(weak_like(arguments, &parameters)))
}

/// [`trace_call`] for a function that the user's line `location` asks to compile.
pub(crate) fn trace_at<In: Tree, Out: Tree>(
    location: &Location,
    arguments: &In,
    function: impl FnOnce(In) -> Out,
) -> Result<(Out, Closure)> {
    let _scope = Scope::enter(|context| (context.eager, context.site) = (false, location.clone()));
    let traced = recover(|| Ok(trace_call(arguments, function)));
    traced
        .and_then(|(result, closure)| Ok((result, closure?)))
        .map_err(|error| error.reworded(spelled).at(location))
}

/// Writes instructions into the innermost body. `write` must not call back into the tracer.
pub(crate) fn build<'a>(
    operands: impl IntoIterator<Item = &'a Array>,
    write: impl FnOnce(&mut Builder, &[Value]) -> Result<Values>,
) -> Result<Vec<Array>> {
    with_context(|context| {
        let operands: Values = operands.into_iter().map(|array| context.import(array)).try_collect()?;
        let manual = context.open_map.as_ref().map(OpenMap::manual_axes);
        let Frame { builder, varying, .. } = context.top();
        let first = builder.insts.len();
        let results = write(builder, &operands)?;
        if let Some(manual) = manual {
            varying.resize(builder.value_count(), AxisSet::default());
            Variance::new(manual).extend(builder, first, varying);
        }
        Ok(results.into_iter().map(|result| context.export(result)).collect())
    })
}

/// [`build`] for one result.
pub(crate) fn build_one<'a>(
    operands: impl IntoIterator<Item = &'a Array>,
    write: impl FnOnce(&mut Builder, &[Value]) -> Result<Value>,
) -> Result<Array> {
    Ok(build(operands, |builder, operands| Ok(Values::from_elem(write(builder, operands)?, 1)))?.remove(0))
}

pub(crate) fn emit_with<'a>(
    op: Op,
    operands: impl IntoIterator<Item = &'a Array>,
    closures: &'a [Closure],
) -> Result<Vec<Array>> {
    let operands: SmallVec<[&Array; 4]> = operands.into_iter().collect();
    if operands.iter().any(|operand| operand.packed().is_some()) {
        return emit_packed(op, operands.into_iter().cloned().collect(), closures);
    }
    let captures = closures.iter().flat_map(|closure| &closure.captures);
    let (name, mut margins) = (op.name(), Vec::new());
    let results = build(operands.iter().copied().chain(captures), |builder, inputs| {
        let captured: usize = closures.iter().map(|closure| closure.captures.len()).sum();
        let (operands, rest) = inputs.split_at(inputs.len() - captured);
        let mut rest = rest.iter().copied();
        let region = |closure: &Closure| Region {
            body: closure.body.clone(),
            captures: rest.by_ref().take(closure.captures.len()).collect(),
        };
        let results = builder.try_emit(op, operands, closures.iter().map(region).collect())?;
        if let Some(inst) = builder.insts.last().filter(|_| builder.is_symbolic()) {
            margins = builder.margins(inst);
        }
        Ok(results)
    })?;
    let misfit = || {
        let operands = describe(&operands.iter().copied().cloned().collect_vec());
        invalid!("{name} cannot make ({}) of ({operands})", describe(&results))
    };
    margins.into_iter().try_for_each(|margin| assume(margin, misfit))?;
    Ok(results)
}

/// Emits an op with one result and no regions.
pub(crate) fn emit<const N: usize>(op: Op, operands: [&Array; N]) -> Result<Array> {
    Ok(emit_with(op, operands, &[])?.remove(0))
}

impl Closure {
    /// Wraps a body that captures nothing.
    pub fn closed(body: impl Into<Arc<Body>>) -> Self {
        Self { body: body.into(), captures: Vec::new() }
    }

    /// Applies `body`, which has this closure's captures as its last parameters, in the innermost trace.
    pub fn inline(&self, body: &Body, arguments: &[Array]) -> Result<Vec<Array>> {
        build(arguments.iter().chain(&self.captures), |builder, inputs| Ok(builder.inline(body, inputs)))
    }
}

/// Whether the place is in Tracelo's own frontend or library.
pub(super) fn is_internal(location: &Location) -> bool {
    let source = &file!()[..file!().len() - "frontend/trace.rs".len()];
    let Location::Rust(place) = location else { return false };
    let rest = place.file().strip_prefix(source);
    rest.is_some_and(|rest| rest.starts_with("frontend") || rest.starts_with("library"))
}
