//! The data of an array, wherever it is.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{OnceLock, Weak};

use super::{Placed, Sharding};
use crate::common::*;
use crate::devices::Device;
use crate::ir::*;

#[derive(Clone)]
pub(crate) enum Storage {
    /// An array that was never placed. It is uncommitted, and whole on the default device.
    Host(Tensor),
    Placed(Arc<Placed>),
    /// Like `Host`, but a constant to compiled code.
    Frozen(Arc<Frozen>),
}

pub(crate) struct Frozen {
    pub literal: Literal,
    /// An id that is never reused, as an address may be.
    pub number: u64,
    /// The elements in row-major order, which are made when they are first read.
    host: OnceLock<Result<Tensor>>,
    dependents: Mutex<Vec<Weak<dyn Dependent>>>,
}

/// A holder of code that was compiled for a frozen array, and is of no use without it.
pub(crate) trait Dependent: Send + Sync {
    fn release(&self);
}

impl Frozen {
    pub fn new(literal: Literal) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        Self {
            literal,
            number: COUNT.fetch_add(1, Ordering::Relaxed),
            host: OnceLock::new(),
            dependents: Mutex::default(),
        }
    }

    /// Arranges for `dependent` to be released when this array is dropped.
    pub fn add_dependent(&self, dependent: Weak<dyn Dependent>) {
        let mut dependents = self.dependents.lock();
        dependents.retain(|earlier| earlier.strong_count() > 0);
        dependents.push(dependent);
    }
}

impl Drop for Frozen {
    fn drop(&mut self) {
        self.dependents.get_mut().iter().filter_map(Weak::upgrade).for_each(|dependent| dependent.release());
    }
}

impl Storage {
    pub fn ty(&self) -> &TensorType {
        match self {
            Self::Host(tensor) => tensor.ty(),
            Self::Placed(placed) => &placed.ty,
            Self::Frozen(frozen) => frozen.literal.ty(),
        }
    }

    pub fn as_placed(&self) -> Option<&Placed> {
        if let Self::Placed(placed) = self { Some(placed) } else { None }
    }

    pub fn into_placed(self) -> Arc<Placed> {
        if let Self::Placed(placed) = self {
            return placed;
        }
        let placed =
            Placed::new(self.ty().clone(), (&Device::default()).into(), self.into_host().map(|it| vec![it]));
        placed.committed_if(false).into()
    }

    /// The whole value in host memory, which is assembled once.
    pub fn host(&self) -> Result<&Tensor> {
        match self {
            Self::Host(tensor) => Ok(tensor),
            Self::Placed(placed) => placed.host(),
            Self::Frozen(it) => it.host.get_or_init(|| it.literal.to_tensor()).as_ref().map_err(Clone::clone),
        }
    }

    pub fn into_host(self) -> Result<Tensor> {
        match self {
            Self::Host(tensor) => Ok(tensor),
            Self::Placed(placed) => placed.gather(),
            Self::Frozen(frozen) => frozen.literal.to_tensor(),
        }
    }

    /// Returns the same data for a queued call to hold. Deleting the array does not reach this copy of the handle.
    pub fn snapshot(self) -> Self {
        if let Self::Placed(placed) = self { Self::Placed(placed.snapshot().into()) } else { self }
    }

    /// The sharding that it is committed to.
    pub fn commitment(&self) -> Option<&Sharding> {
        self.as_placed().filter(|placed| placed.committed).map(|placed| &placed.sharding)
    }

    /// Returns an address that only the array's clones share. This fails, without waiting, if the array cannot be an
    /// operand.
    pub fn identity(&self) -> Result<*const u8> {
        match self {
            Self::Host(tensor) => Ok(tensor.bytes().as_ptr()),
            Self::Frozen(frozen) => Ok(Arc::as_ptr(frozen).cast()),
            Self::Placed(placed) => placed.check_usable().map(|()| Arc::as_ptr(placed).cast()),
        }
    }
}
