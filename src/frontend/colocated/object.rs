//! State that stays with the devices from call to call.

use std::any::Any;
use std::sync::OnceLock;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::function::{Code, Portable};
use super::saved::{registered, restore};
use super::{Colocated, colocated};
use crate::channels::Registry;
use crate::common::*;
use crate::host::HostResult;
use crate::sharding::Client;
use tracelo_runtime::error::guarded;

type Constructor<T> = Box<dyn FnOnce() -> HostResult<T> + Send>;

static OBJECTS: Registry<Box<dyn Any>> = Registry::new("colocated object");

/// Gives a constructor a name, by which [`ColocatedObject::registered`] finds it.
pub fn register_object<State: DeserializeOwned + Send + 'static, T: 'static>(
    name: &str,
    construct: impl Fn(State) -> HostResult<T> + Send + Sync + 'static,
) -> Result<()> {
    let construct = Arc::new(construct);
    OBJECTS.register(name, move |state: State| {
        let construct = construct.clone();
        Ok(Box::<Constructor<T>>::new(Box::new(move || construct(state))))
    })
}

/// A handle to one hidden `T` in each process that runs its methods. The first call of a [method](Self::method) builds
/// it.
///
/// The instance is dropped with the last of the handle's clones, its methods and their pending calls.
#[derive(derive_more::Debug)]
#[debug("ColocatedObject({})", std::any::type_name::<T>())]
pub struct ColocatedObject<T>(Arc<Shared<T>>);

struct Shared<T> {
    constructor: Mutex<Option<Constructor<T>>>,
    /// A registered constructor's name and state.
    saved: Option<(Vec<u8>, Client)>,
    instance: OnceLock<Result<T>>,
}

impl<T: 'static> Shared<T> {
    /// Builds the instance on first use. `sent` is the first process's saved constructor, which takes the place of our
    /// own.
    fn instance(&self, sent: Option<&[u8]>) -> Result<&T> {
        let build = || {
            let (name, own) = (std::any::type_name::<T>(), self.constructor.lock().take());
            let construct = match sent.zip(self.saved.as_ref()) {
                Some((sent, (_, client))) => restore(&OBJECTS, sent, client)?.0,
                None => own.expect("an instance is built once"),
            };
            let failed = |cause| error!(Callback, "constructing {name} failed: {cause}").caused_by(cause);
            guarded(ErrorKind::Callback, format_args!("constructing {name}"), || construct().map_err(failed))
        };
        self.instance.get_or_init(build).as_ref().map_err(Error::clone)
    }
}

impl<T: Send + Sync + 'static> ColocatedObject<T> {
    /// Stores the constructor without running it. If it fails later, every call fails in the same way.
    pub fn new(construct: impl FnOnce() -> HostResult<T> + Send + 'static) -> Self {
        Self::with(Box::new(construct), None)
    }

    /// The object that the constructor [registered](register_object) as `name` builds from `state`. With several
    /// processes, the first process's state is sent to those that hold the shards.
    pub fn registered(name: &str, state: &impl Serialize, client: &Client) -> Result<Self> {
        let bytes = registered(name, state)?;
        Ok(Self::with(restore(&OBJECTS, &bytes, client)?.0, Some((bytes, client.clone()))))
    }

    fn with(constructor: Constructor<T>, saved: Option<(Vec<u8>, Client)>) -> Self {
        Self(Arc::new(Shared { constructor: Some(constructor).into(), saved, instance: OnceLock::new() }))
    }

    /// A colocated function on the instance. Calls from different threads may overlap, so what changes in `T` needs a
    /// lock or an atomic.
    #[track_caller]
    pub fn method<In, Out>(
        &self,
        name: &str,
        code: impl Fn(&T, In) -> HostResult<Out> + Send + Sync + 'static,
    ) -> Colocated<In, Out> {
        let (shared, code) = (self.0.clone(), Arc::new(code));
        let bound = move |sent: Option<Vec<u8>>| {
            let (shared, code) = (shared.clone(), code.clone());
            move |argument| code(shared.instance(sent.as_deref())?, argument)
        };
        let mut method = colocated(name, bound(None));
        method.portable = self.0.saved.as_ref().map(|(bytes, _)| {
            let restore =
                move |sent: &[u8]| -> Result<Code<In, Out>> { Ok(Arc::new(bound(Some(sent.into())))) };
            Arc::new(Portable { bytes: bytes.clone(), restore: Box::new(restore) })
        });
        method
    }
}

impl<T> Clone for ColocatedObject<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
