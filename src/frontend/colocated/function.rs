//! Colocated functions, and their specializations.

use super::processes::Spread;
use super::spec::{check, placeholders, specs};
use crate::frontend::array::Tracer;
use crate::frontend::callback::forget_failure;
use crate::frontend::common::*;
use crate::frontend::queue::{in_turn, later};
use crate::frontend::tree::Signature;
use crate::host::HostResult;
use crate::runtime::device::{Placed, Storage};
use crate::runtime::queue::Lane;
use crate::sharding::Device;
use tracelo_runtime::error::guarded;

pub(super) type Code<In, Out> = Arc<dyn Fn(In) -> HostResult<Out> + Send + Sync>;

/// Code as a registered name and a state, with the function that restores the code that another process sends.
pub(super) struct Portable<In, Out> {
    pub bytes: Vec<u8>,
    pub restore: Box<Restore<In, Out>>,
}

type Restore<In, Out> = dyn Fn(&[u8]) -> Result<Code<In, Out>> + Send + Sync;
type SpecFunction<In, Out> = Arc<dyn Fn(&In) -> Result<Out> + Send + Sync>;

/// Wraps a closure as a [`Colocated`] function. Nothing runs until it is called.
///
/// ```
/// use tracelo::colocated::colocated;
/// # use tracelo::prelude::*;
/// let length = colocated("length", |x: Array| Ok(&x * x.size()));
/// let x = device_put(&Array::from([1, 2]), &Client::cpu(1).devices()[0]);
/// assert_eq!(length.call(x)?.to_vec::<i32>()?, [2, 4]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[track_caller]
pub fn colocated<In, Out>(
    name: &str,
    code: impl Fn(In) -> HostResult<Out> + Send + Sync + 'static,
) -> Colocated<In, Out> {
    Colocated::wrap(name, Arc::new(code))
}

/// Rust code from a tree of concrete arrays to a tree of committed ones. It is never traced.
///
/// Once the specs of its results are known, a call returns at once, and its results are ready when the code has run.
/// The calls of one thread run in order, and those of different threads may overlap.
#[derive(derive_more::Debug)]
#[debug("Colocated({label} at {location})")]
pub struct Colocated<In, Out> {
    code: Code<In, Out>,
    /// The function's name in error messages.
    label: Arc<str>,
    location: Location,
    pub(super) saved: Option<Vec<u8>>,
    pub(super) portable: Option<Arc<Portable<In, Out>>>,
    in_specs: Option<Arc<In>>,
    out_specs: Option<SpecFunction<In, Out>>,
    devices: Option<Arc<[Device]>>,
    specializations: Mutex<FxHashMap<Signature, Arc<Specialization<In, Out>>>>,
}

/// Placeholders for one kind of argument, and for its results once they are known.
struct Specialization<In, Out> {
    argument: In,
    results: Mutex<Option<Arc<Out>>>,
}

impl<In, Out> Colocated<In, Out> {
    #[track_caller]
    pub(super) fn wrap(name: &str, code: Code<In, Out>) -> Self {
        let (label, location) = (format!("the colocated function {name:?}").into(), Location::caller());
        let specializations = Mutex::default();
        Self {
            code,
            label,
            location,
            saved: None,
            portable: None,
            in_specs: None,
            out_specs: None,
            devices: None,
            specializations,
        }
    }

    /// How many kinds of argument it has been called with, by structure, shapes, dtypes and shardings.
    pub fn specializations(&self) -> usize {
        self.specializations.lock().len()
    }

    /// Returns the function specialized to `devices`. Its arguments may then list them in any order, or hold no arrays.
    pub fn specialize_devices(&self, devices: &[Device]) -> Result<Self> {
        Ok(Self { devices: Some(devices.into()), ..self.without("devices", self.devices.is_some())? })
    }

    /// Returns the function with the specs of its results declared, so that no call has to wait to learn them. `specs`
    /// takes and gives [placeholders](super::ArraySpec::placeholder), and runs once for each specialization.
    pub fn specialize_results(
        &self,
        specs: impl Fn(&In) -> Result<Out> + Send + Sync + 'static,
    ) -> Result<Self> {
        let copy = self.without("output specs", self.out_specs.is_some())?;
        Ok(Self { out_specs: Some(Arc::new(specs)), ..copy })
    }

    /// Returns a copy to specialize, or an error if `what` is specialized already.
    fn without(&self, what: &str, is_specialized: bool) -> Result<Self> {
        require!(!is_specialized, invalid!("{} has its {what} fixed already", self.label).at(&self.location));
        Ok(Self {
            code: self.code.clone(),
            label: self.label.clone(),
            location: self.location.clone(),
            saved: None,
            portable: self.portable.clone(),
            in_specs: self.in_specs.clone(),
            out_specs: self.out_specs.clone(),
            devices: self.devices.clone(),
            specializations: Mutex::default(),
        })
    }
}

impl<In: Tree + Send + Sync + 'static, Out: Tree + Send + Sync + 'static> Colocated<In, Out> {
    /// Returns the function specialized to arguments with the specs of `like`.
    pub fn specialize_arguments(&self, like: &In) -> Result<Self> {
        let in_specs = Some(placeholders(like)?.into());
        Ok(Self { in_specs, ..self.without("input specs", self.in_specs.is_some())? })
    }

    /// Runs the code. An `Err` or a panic in it comes out here if the call waits, and else from its results or from
    /// [`effects_barrier`](crate::host::effects_barrier).
    ///
    /// A call waits if it has to learn the specs of its results, or if they hold no array that could carry an error.
    pub fn call(&self, argument: In) -> Result<Out> {
        self.start(argument).map_err(|error| forget_failure(error.at(&self.location)))
    }

    fn start(&self, argument: In) -> Result<Out> {
        let devices = self.check_argument(&argument)?;
        let specialization = self.specialization(&argument)?;
        let known = || specialization.results.lock();
        let expected = match (&mut *known(), &self.out_specs) {
            (unknown @ None, Some(specs)) => {
                let what = format_args!("the output specs of {}", self.label);
                let declared =
                    guarded(ErrorKind::Callback, what, || placeholders(&specs(&specialization.argument)?))?;
                Some(unknown.insert(declared.into()).clone())
            }
            (known, _) => known.clone(),
        };
        let (code, label, location) = (self.code.clone(), self.label.clone(), self.location.clone());
        let (checked, portable) = (expected.clone(), self.portable.clone());
        let (spread, argument) = (Spread::of(&devices, portable.is_some())?, argument.map_leaves(held));
        let job = move || {
            let (expected, own) = (checked.as_deref(), portable.as_ref().map(|it| &it.bytes[..]));
            let here = |sent: Option<&[u8]>| match portable.as_ref().zip(sent.filter(|_| sent != own)) {
                Some((portable, sent)) => run(&label, (portable.restore)(sent)?, argument, expected),
                None => run(&label, code, argument, expected),
            };
            let outcome =
                if let Some(spread) = spread { spread.run(&label, own, expected, here) } else { here(None) };
            outcome.map_err(|error| error.at(&location))
        };
        if let Some(expected) = expected.filter(|expected| !expected.leaves().is_empty()) {
            let types =
                specs(&*expected)?.into_iter().map(|spec| (spec.ty, Some(spec.sharding))).collect_vec();
            let results = later(Lane::Colocated, &types, || {
                job()?.leaves().into_iter().map(Array::into_argument).collect()
            })?;
            return Ok(with_leaves(&*expected, Ok(results)));
        }
        let results = in_turn(Lane::Colocated, job)?;
        known().get_or_insert(placeholders(&results)?.into());
        Ok(results)
    }

    /// Checks the argument, and returns the devices of the call.
    fn check_argument(&self, argument: &In) -> Result<Vec<Device>> {
        let label = &self.label;
        for leaf in argument.leaves() {
            if let Repr::Traced(Tracer { ty, origin, .. }) = &leaf.repr {
                return Err(invalid!("{label} cannot take the traced {ty} made at {origin}"));
            }
        }
        if let Some(fixed) = &self.in_specs {
            check(&format!("the arguments of {label}"), &**fixed, argument)?;
        }
        let specs = specs(argument)?;
        let mut lists = specs.iter().map(|spec| spec.sharding.devices());
        let own = self.devices.as_deref().or_else(|| lists.next());
        let own = own.ok_or_else(|| {
            invalid!("{label} has no array to take its devices from; use `specialize_devices`")
        })?;
        let is_reordered =
            |list: &[Device]| list.len() == own.len() && list.iter().all(|device| own.contains(device));
        match lists.find(|&list| list != own && !(self.devices.is_some() && is_reordered(list))) {
            Some(other) => Err(invalid!("{label} runs on {own:?}, but an argument is on {other:?}")),
            None => Ok(own.into()),
        }
    }

    fn specialization(&self, argument: &In) -> Result<Arc<Specialization<In, Out>>> {
        let argument = placeholders(argument)?;
        let mut all = self.specializations.lock();
        let mut signature = Signature::for_tracing(&argument)?;
        while all.get(&signature).is_some_and(|known| known.argument.settings_differ(&argument)) {
            signature.advance();
        }
        let entry = all.entry(signature);
        Ok(entry.or_insert_with(|| Specialization { argument, results: Mutex::default() }.into()).clone())
    }
}

/// Runs the code once its arguments are ready, and commits its results.
fn run<In: Tree, Out: Tree>(
    label: &str,
    code: Code<In, Out>,
    argument: In,
    expected: Option<&Out>,
) -> Result<Out> {
    guarded(ErrorKind::Callback, format_args!("{label}"), move || {
        argument.leaves().iter().try_for_each(|leaf| leaf.block_until_ready().map(drop))?;
        let failed = |cause| error!(Callback, "{label} failed: {cause}").caused_by(cause);
        let results = code(argument).map_err(failed)?;
        expected
            .iter()
            .try_for_each(|&expected| check(&format!("the results of {label}"), expected, &results))?;
        let commit = |leaf: &Array| {
            let placed = leaf.placed()?;
            Ok(Placed::new(placed.ty.clone(), placed.sharding.clone(), Ok(placed.buffers()?)).into())
        };
        Ok(with_leaves(&results, Ok(results.leaves().iter().map(commit).collect::<Result<_>>()?)))
    })
}

/// Returns a handle to an argument that stays valid if the caller goes on to delete the array.
fn held(array: &Array) -> Array {
    let held =
        |storage: &Storage| Array::from(Repr::Concrete(storage.clone().snapshot())).weak_if(array.weak);
    array.as_storage().map_or(array.clone(), held)
}
