//! Runs a traced function on several real threads at once, from inside a compiled program.

use std::sync::OnceLock;

use super::Callback;
use super::saved::SavedModule;
use crate::frontend::common::*;
use crate::host::{HostFunction, HostOutput, HostView, Payload};
use crate::ir::*;
use crate::{CompileOptions, Engine, Executable, Module};
use tracelo_runtime::error::guarded;
use tracelo_runtime::system::cancellation::{Cancellation, Cancelled, Steering as _};

/// The token that each thread of a [`thread_map`] starts with.
pub const THREAD_TOKEN: i32 = 1337;
/// The token that a program conventionally gives its outermost [`thread_map`].
pub const TOP_LEVEL_TOKEN: i32 = 42;

/// With many more threads than this, the system can end the process instead of refusing a thread.
const MOST_THREADS: usize = 4096;

/// Runs `f(thread_id, token, args)` on `threads` threads that are all live at once, whatever the number of cores,
/// and gives `token` back when all have finished. The id and the tokens are `i32` scalars.
///
/// `f` is traced once and compiled with the caller. What it returns is discarded, so it acts through callbacks;
/// with one thread it is simply called, and its token returned. [`ThreadMap`] has the options.
#[track_caller]
pub fn thread_map<Args: Tree>(
    f: impl FnOnce(&Array, &Array, &Args) -> Array,
    threads: usize,
    token: impl Operand,
    args: &Args,
) -> Array {
    ThreadMap::new(threads).run(f, token, args)
}

type Hook = dyn Fn(&Error, Option<i64>, i32) + Send + Sync;

/// A [`thread_map`] with options.
#[derive(Clone, derive_more::Debug)]
#[debug("ThreadMap {{ threads: {threads:?}, .. }}")]
pub struct ThreadMap {
    threads: usize,
    ordered: bool,
    device: Option<Array>,
    hook: Option<Arc<Hook>>,
}

impl ThreadMap {
    /// From 1 to 4096 threads.
    pub fn new(threads: usize) -> Self {
        Self { threads, ordered: false, device: None, hook: None }
    }

    /// Makes the whole map an ordered io callback of its caller's.
    #[must_use]
    pub fn ordered(self) -> Self {
        Self { ordered: true, ..self }
    }

    /// Sets the integer scalar, traced or not, that the hook gets as its device id.
    #[must_use]
    pub fn device(self, id: impl Operand) -> Self {
        Self { device: Some(id.into_array()), ..self }
    }

    /// Sets a hook that runs once if a thread fails, after all are joined, with the root cause, the device id and
    /// the caller's token.
    #[must_use]
    pub fn on_error(self, hook: impl Fn(&Error, Option<i64>, i32) + Send + Sync + 'static) -> Self {
        Self { hook: Some(Arc::new(hook)), ..self }
    }

    /// Runs `f` as [`thread_map`] does.
    ///
    /// A failure is that of the first thread whose error is not caused by [`Cancelled`]. It has its own source and
    /// location, and tells its [`thread`](Error::thread) and the [`others`](Error::others).
    #[track_caller]
    pub fn run<Args: Tree>(
        &self,
        f: impl FnOnce(&Array, &Array, &Args) -> Array,
        token: impl Operand,
        args: &Args,
    ) -> Array {
        lift(|| {
            let (token, threads) = (token.into_array().weak_if(false), self.threads);
            let misfit = || invalid!("`thread_map` needs 1 to {MOST_THREADS} threads, not {threads}");
            require!((1..=MOST_THREADS).contains(&threads), misfit());
            let misfit = |ty| type_error!("the token of `thread_map` must be an i32 scalar, not {ty}");
            require!(*token.ty()? == TensorType::scalar(DType::I32), misfit(token.ty()?));
            let arguments = (Array::from(0), token.clone(), copy(args));
            let closure = trace(&arguments, |(id, token, args)| f(&id, &token, &args)).1?;
            if self.threads == 1 {
                return Ok(closure.inline(&closure.body, &arguments.leaves())?.remove(0));
            }
            let mut operands = vec![token.clone()];
            if let Some(device) = &self.device {
                if !device.ty()?.dtype.is_integer() || device.ndim() != 0 {
                    return Err(type_error!("a device id must be an integer scalar, not {}", device.ty()?));
                }
                operands.push(cast(device, DType::I64)?);
            }
            let mut body = Body::clone(&closure.body);
            body.results.clear();
            let launcher = Launcher {
                threads,
                has_device: self.device.is_some(),
                hook: self.hook.clone(),
                module: Module::from_program(Program::with_main(body)),
                executable: OnceLock::new(),
            };
            let callback =
                Callback::<Vec<Array>, Array> { ordered: self.ordered, ..launcher.into_function().into() };
            let operands = [operands, args.leaves(), closure.captures].concat();
            Ok(callback.emit(CallbackKind::Io, &[token], &operands)?.remove(0))
        })
    }
}

/// The closure of the callback. Its operands are the token, perhaps the device id, and then the body's inputs.
struct Launcher {
    threads: usize,
    has_device: bool,
    hook: Option<Arc<Hook>>,
    module: Module,
    executable: OnceLock<Result<Executable>>,
}

/// The registered name under which a map is saved, with a [`SavedLauncher`] as its state.
pub(super) const NAME: &str = "tracelo.thread_map";

/// These names are a file format: they never change.
#[derive(serde::Serialize, serde::Deserialize)]
pub(super) struct SavedLauncher {
    threads: usize,
    has_device: bool,
    body: SavedModule,
}

pub(super) fn restore(SavedLauncher { threads, has_device, body }: SavedLauncher) -> Result<HostFunction> {
    require!((1..=MOST_THREADS).contains(&threads), malformed!("a saved `thread_map` has {threads} threads"));
    let module = Module::from_program(body.restore("thread_map")?);
    Ok(Launcher { threads, has_device, hook: None, module, executable: OnceLock::new() }.into_function())
}

impl Launcher {
    fn payload(&self) -> Result<Payload> {
        let has_hook =
            || invalid!("a `thread_map` with an error hook cannot be saved, since that is a closure");
        require!(self.hook.is_none(), has_hook());
        let body = SavedModule::of(&self.module, &[])?;
        Payload::new(NAME, &SavedLauncher { threads: self.threads, has_device: self.has_device, body })
    }

    fn into_function(self) -> HostFunction {
        let own = Arc::new(self);
        let (saved, prepared) = (own.clone(), own.clone());
        HostFunction::from_fn("thread_map", move |_, operands, results| own.call(operands, &mut results[0]))
            .with_own_serializer(move || saved.payload())
            .with_preparation(move |engine| prepared.compiled(engine).map(drop))
    }

    fn compiled(&self, engine: Engine) -> Result<&Executable> {
        let compile = || Executable::compile(&self.module, &CompileOptions { engine, ..Default::default() });
        self.executable.get_or_init(compile).as_ref().map_err(Error::clone)
    }

    fn call(&self, operands: &[HostView], result: &mut HostOutput) -> Result<()> {
        let parts = operands.split_at_checked(1 + usize::from(self.has_device));
        let (own, shared) = parts
            .filter(|it| it.0.iter().all(|it| it.ty().byte_size() > 0))
            .ok_or_else(|| malformed!("a `thread_map` lacks its token"))?;
        let token = own[0].as_slice::<i32>()?[0];
        let device = own.get(1).map(HostView::as_slice::<i64>).transpose()?.map(|id| id[0]);
        let shared = shared.iter().map(HostView::to_array).collect::<Result<Vec<_>>>()?;
        // The body is compiled already, except in an eager call.
        let Some(error) = root_cause(self.launch(self.compiled(Engine::Jit)?, &shared)) else {
            return result.set(&token.into());
        };
        let Some(hook) = &self.hook else { return Err(error) };
        let report = || {
            untraced(|| hook(&error, device, token));
            Ok(())
        };
        match guarded(ErrorKind::Callback, format_args!("the error hook of `thread_map`"), report) {
            Ok(()) => Err(error),
            Err(panic) => Err(panic.with_others(vec![error])),
        }
    }

    /// Runs and joins every thread, and gives their failures in the order in which they came.
    fn launch(&self, executable: &Executable, shared: &[Array]) -> Vec<Error> {
        let signal = Cancellation::new().within(&Cancellation::current());
        let (failures, all_started) = (Mutex::new(Vec::new()), OnceLock::new());
        let fail = |id: usize, error: Error| {
            failures.lock().push(error.in_thread(id));
            signal.advise();
        };
        let work = |id: usize| {
            // A body that began while a thread was missing could wait for that one forever.
            if *all_started.wait() {
                let inputs = [&[(id as i32).into(), THREAD_TOKEN.into()], shared].concat();
                let outcome = guarded(ErrorKind::Internal, format_args!("the body"), || {
                    signal.scope(|| executable.call(inputs))
                });
                outcome.err().into_iter().for_each(|error| fail(id, error));
            }
        };
        std::thread::scope(|scope| {
            let start = |id: usize| {
                let builder = std::thread::Builder::new().name("thread_map".into());
                let refused = |error| error!(Io, "cannot start: {error}").caused_by(error);
                builder.spawn_scoped(scope, move || work(id)).map_err(|error| fail(id, refused(error))).ok()
            };
            let started: Vec<_> = (0..self.threads).map_while(start).collect();
            all_started.get_or_init(|| started.len() == self.threads);
            // Joining waits until the threads are gone, which the end of the scope does not.
            started.into_iter().for_each(|thread| drop(thread.join()));
        });
        failures.into_inner()
    }
}

fn root_cause(mut failures: Vec<Error>) -> Option<Error> {
    let is_primary = |error: &Error| {
        let mut causes = std::iter::successors(Some::<&dyn std::error::Error>(error), |cause| cause.source());
        !causes.any(|cause| cause.is::<Cancelled>())
    };
    let root = failures.iter().position(is_primary).or((!failures.is_empty()).then_some(0))?;
    Some(failures.remove(root).with_others(failures))
}
