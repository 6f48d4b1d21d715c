//! The one array type.

use super::callback::forget_failure;
use super::trace::{abandon, is_internal};
use crate::arguments::{self, Int};
use crate::common::*;
use crate::ir::*;
use crate::passes::AxisSet;
use crate::runtime::device::{Placed, Sharding, Storage};

/// An immutable n-dimensional array. Clones are cheap and share their memory.
///
/// An array is *concrete* (it holds data), *traced* (it stands for a value inside [`jit`](crate::jit) or a
/// transformation) or *poisoned*. An op that fails gives a poisoned array, which holds the error and the line
/// of the call. Whatever is computed from it is poisoned too, and the error comes out where a `Result` does:
/// from [`Jit::call`](crate::Jit::call), from [`check`](Self::check), or on reading data.
///
/// ```
/// # use tracelo::prelude::*;
/// let x = Array::from([[1f32, 2.0], [3.0, 4.0]]);
/// assert_eq!((x.matmul(&x.t()) - 5).sum(0).to_vec::<f32>()?, [6.0, 26.0]);
/// assert!(x.reshape(3).exp().check().is_err());
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone)]
pub struct Array {
    pub(super) repr: Repr,
    /// Whether it was made from plain Rust numbers alone, and so takes the dtype of what it is combined with.
    pub(super) weak: bool,
}

#[derive(Clone)]
pub(super) enum Repr {
    Concrete(Storage),
    Traced(Tracer),
    Poisoned(Error),
    Packed(Arc<super::fuser::Packed>),
}

#[derive(Clone)]
pub(super) struct Tracer {
    pub trace: u64,
    pub value: Value,
    pub ty: TensorType,
    pub origin: Location,
    /// The mesh axes along which it is each device's own, inside a `shard_map`.
    pub varying: AxisSet,
}

impl Tracer {
    /// The trace id of placeholders, which belong to no trace.
    const NO_TRACE: u64 = u64::MAX;

    pub fn placeholder(ty: TensorType, origin: Location) -> Self {
        let value = Builder::default().param(ty.clone());
        Self { trace: Self::NO_TRACE, value, ty, origin, varying: AxisSet::default() }
    }

    pub fn escaped(&self) -> Error {
        let (ty, origin) = (spelled(&self.ty.to_string()), &self.origin);
        if self.trace == Self::NO_TRACE {
            return invalid!("the {ty} is a placeholder, so it has a type but no data");
        }
        invalid!(
            "the traced {ty} made at {origin} is used outside its trace, which has ended or is on another thread; \
             return it from the traced function instead of storing it"
        )
    }
}

impl Array {
    /// The array, or the error that poisoned it.
    pub fn check(&self) -> Result<&Self> {
        self.ty().map(|_| self).map_err(forget_failure)
    }

    /// The extent of each axis.
    ///
    /// A poisoned array has no shape, and one with a symbolic extent has only [`extents`](Self::extents). Asking for it inside a
    /// traced function ends the trace, by unwinding, and the caller of the function gets the error.
    ///
    /// # Panics
    ///
    /// With that error, if nothing is being traced. For an array with data, `x.check()?.shape()` never panics.
    #[track_caller]
    pub fn shape(&self) -> &[usize] {
        let (ty, reader) = (self.known_type(), Location::caller());
        match is_symbolic(&ty.shape) {
            false => &ty.shape,
            true if is_internal(&reader) => {
                abandon(unsupported!("this function needs extents that are numbers, unlike {ty}"))
            }
            true => {
                let error = type_error!("the shape of {ty} is not plain numbers; use `extent` or `extents`");
                abandon(error.reworded(spelled).at(&reader))
            }
        }
    }

    /// The extent of each axis, which may be symbolic. A poisoned array behaves as in [`shape`](Self::shape).
    #[track_caller]
    pub fn extents(&self) -> Vec<Extent> {
        self.dims().iter().map(|&extent| extent.into()).collect()
    }

    /// One of the [extents](Self::extents). A negative axis counts from the end, and one that is out of range acts as a
    /// poisoned array does.
    #[track_caller]
    pub fn extent(&self, axis: impl Int) -> Extent {
        let location = Location::caller();
        self.dims()[arguments::axis(axis, self.ndim()).unwrap_or_else(|error| abandon(error.at(&location)))]
            .into()
    }

    /// The shape, in which a symbolic extent is its handle. This is for code that only copies and equates extents.
    #[track_caller]
    pub(crate) fn dims(&self) -> &[usize] {
        &self.known_type().shape
    }

    /// The type of the elements. A poisoned array behaves as in [`shape`](Self::shape).
    #[track_caller]
    pub fn dtype(&self) -> DType {
        self.known_type().dtype
    }

    /// The number of axes. A poisoned array behaves as in [`shape`](Self::shape).
    #[track_caller]
    pub fn ndim(&self) -> usize {
        self.known_type().rank()
    }

    /// The number of elements. A poisoned array behaves as in [`shape`](Self::shape).
    #[track_caller]
    pub fn size(&self) -> usize {
        self.shape().iter().product()
    }

    #[track_caller]
    fn known_type(&self) -> &TensorType {
        match self.ty() {
            Ok(ty) => ty,
            Err(error) => abandon(error),
        }
    }

    pub(crate) fn ty(&self) -> Result<&TensorType> {
        match &self.repr {
            Repr::Concrete(storage) => Ok(storage.ty()),
            Repr::Traced(tracer) => Ok(&tracer.ty),
            Repr::Packed(packed) => packed.ty.as_ref().map_err(Error::clone),
            Repr::Poisoned(error) => Err(error.clone()),
        }
    }

    /// The data in host memory.
    #[track_caller]
    pub(crate) fn tensor(&self) -> Result<&Tensor> {
        self.storage()?.host().map_err(forget_failure)
    }

    #[track_caller]
    pub(super) fn placed(&self) -> Result<Arc<Placed>> {
        Ok(self.storage()?.clone().into_placed())
    }

    pub(super) fn as_storage(&self) -> Option<&Storage> {
        if let Repr::Concrete(storage) = &self.repr { Some(storage) } else { None }
    }

    /// The sharding that it is committed to.
    pub(super) fn commitment(&self) -> Option<&Sharding> {
        self.as_storage()?.commitment()
    }

    #[track_caller]
    fn storage(&self) -> Result<&Storage> {
        let error = match &self.repr {
            Repr::Concrete(storage) => return Ok(storage),
            Repr::Poisoned(error) => return Err(forget_failure(error.clone())),
            Repr::Packed(packed) => packed.has_no_data(),
            Repr::Traced(tracer) if tracer.trace == Tracer::NO_TRACE => tracer.escaped(),
            Repr::Traced(Tracer { ty, origin, .. }) => invalid!(
                "the {ty} made at {origin} is traced, so it has no data to read; return it from the traced \
                 function, or decide with `cond`, `while_loop` or `where_`"
            ),
        };
        Err(error.reworded(spelled).at(&Location::caller()))
    }

    /// The data of an argument to compiled code, which runs outside every trace.
    pub(super) fn into_argument(self) -> Result<Storage> {
        match self.repr {
            Repr::Concrete(storage) => Ok(storage),
            Repr::Traced(tracer) => Err(tracer.escaped()),
            Repr::Packed(packed) => Err(packed.has_no_data()),
            Repr::Poisoned(error) => Err(error),
        }
    }

    /// The data of an argument, in host memory.
    pub(super) fn into_tensor(self) -> Result<Tensor> {
        self.into_argument()?.into_host()
    }

    pub(super) fn from_tensor(tensor: Tensor) -> Self {
        Repr::Concrete(Storage::Host(tensor)).into()
    }

    pub(super) fn weak_if(self, weak: bool) -> Self {
        Self { weak, ..self }
    }
}

impl From<Repr> for Array {
    fn from(repr: Repr) -> Self {
        Self { repr, weak: false }
    }
}

impl From<Placed> for Array {
    fn from(placed: Placed) -> Self {
        Repr::Concrete(Storage::Placed(placed.into())).into()
    }
}
