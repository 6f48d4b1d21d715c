//! A closure that a program can call.

use super::{Environment, HostOutput, HostType, HostView, Payload};
use crate::common::*;
use crate::engine::Engine;
use crate::ir::*;
use tracelo_runtime::error::{HostResult, guarded};
use tracelo_runtime::execute::call_host;

type Untyped = dyn Fn(&Environment, &[HostView], &mut [HostOutput]) -> Result<()> + Send + Sync;

/// A Rust closure from a list of operands to a list of results, with a name and perhaps a way to save it.
/// Clones share the closure, which is dropped with the last of them.
#[derive(Clone, derive_more::Debug)]
#[debug("HostFunction({:?})", self.name())]
pub struct HostFunction(Arc<Parts>);

#[derive(Clone)]
struct Parts {
    name: Arc<str>,
    run: Arc<Untyped>,
    /// Compiles what the closure needs, when the program that calls it is compiled.
    prepare: Option<Arc<dyn Fn(Engine) -> Result<()> + Send + Sync>>,
    serializer: Option<Arc<Serializer>>,
}

/// A function that saves a closure, given the closure's name for its errors.
type Serializer = dyn Fn(&str) -> Result<Payload> + Send + Sync;

impl HostFunction {
    /// Sets the name that errors call it by. The default is the place where it was made.
    #[must_use]
    pub fn named(mut self, name: &str) -> Self {
        Arc::make_mut(&mut self.0).name = name.into();
        self
    }

    /// Sets how it is saved: as a registered name and a state, from which it is rebuilt on loading.
    #[must_use]
    pub fn with_serializer(
        mut self,
        serializer: impl Fn() -> HostResult<Payload> + Send + Sync + 'static,
    ) -> Self {
        let blamed = move |name: &str| {
            let what = format_args!("the serializer of the callback {name:?}");
            guarded(ErrorKind::Internal, what, || {
                serializer().map_err(|error| internal!("{what} failed: {error}").caused_by(error))
            })
        };
        Arc::make_mut(&mut self.0).serializer = Some(Arc::new(blamed));
        self
    }

    /// Like [`Self::with_serializer`] for Tracelo's own closures, whose errors are passed on as they are.
    pub(crate) fn with_own_serializer(
        mut self,
        serializer: impl Fn() -> Result<Payload> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).serializer = Some(Arc::new(move |_| serializer()));
        self
    }

    pub(crate) fn from_fn(
        name: &str,
        run: impl Fn(&Environment, &[HostView], &mut [HostOutput]) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self(Arc::new(Parts { name: name.into(), run: Arc::new(run), prepare: None, serializer: None }))
    }

    pub(crate) fn with_preparation(
        mut self,
        prepare: impl Fn(Engine) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Arc::make_mut(&mut self.0).prepare = Some(Arc::new(prepare));
        self
    }

    pub(crate) fn handle(&self) -> Handle {
        Handle::new(self.0.clone())
    }

    pub(crate) fn of(callback: &Callback) -> Option<Self> {
        callback.function.as_ref()?.share().map(Self)
    }

    pub(crate) fn name(&self) -> &str {
        &self.0.name
    }

    pub(crate) fn prepare(&self, engine: Engine) -> Result<()> {
        self.0.prepare.as_ref().map_or(Ok(()), |prepare| prepare(engine))
    }

    pub(crate) fn run(
        &self,
        env: &Environment,
        operands: &[HostView],
        results: &mut [HostOutput],
    ) -> Result<()> {
        self.0.run(env, operands, results)
    }

    pub(crate) fn payload(&self) -> Result<Payload> {
        let name = self.name();
        let serializer = self.0.serializer.as_ref().ok_or_else(|| {
            invalid!("the callback {name:?} has no serializer, so it cannot be saved; make it with `HostFunction::registered`")
        })?;
        serializer(name)
    }
}

impl Parts {
    /// The closure writes its results in place, where each is checked, so only a missing one is left to find.
    fn run(&self, env: &Environment, operands: &[HostView], results: &mut [HostOutput]) -> Result<()> {
        call_host(format_args!("the callback {:?}", self.name), || (self.run)(env, operands, results))?;
        let Some(HostOutput { position, ty, .. }) = results.iter().find(|result| !result.is_written) else {
            return Ok(());
        };
        Err(type_error!("result {position} of the callback should be {ty}, but is missing"))
    }
}

fn no_closure() -> Error {
    invalid!("this tracelo.callback has no closure; lower the module, and bind one to its channels")
}

/// Runs a `tracelo.callback` on row-major memory. An operand may also come as a tensor that shares that memory.
pub(crate) fn call<'a>(
    callback: &Callback,
    env: &Environment,
    operands: impl Iterator<Item = (Type, &'a [u8], Option<Tensor>)>,
    results: impl Iterator<Item = &'a mut [u8]>,
) -> Result<()> {
    let function: &Parts = callback.function.as_ref().and_then(Handle::get).ok_or_else(no_closure)?;
    let operands: SmallVec<[_; 4]> =
        operands.map(|(ty, bytes, shared)| (HostType::of(ty), bytes, shared)).collect();
    let views: SmallVec<[_; 4]> =
        operands.iter().map(|(ty, bytes, shared)| HostView { ty, bytes, shared: shared.as_ref() }).collect();
    let types: SmallVec<[_; 4]> = callback.results.iter().cloned().map(HostType::of).collect();
    let outputs = types.iter().zip(results).enumerate();
    let mut outputs: SmallVec<[_; 4]> =
        outputs.map(|(position, (ty, bytes))| HostOutput::new(ty, position, bytes)).collect();
    function.run(env, &views, &mut outputs)
}
