//! The names that nearly every file uses: collections, errors and the types of arrays. It defines nothing.

pub use std::fmt;
pub use std::sync::Arc;

pub use itertools::Itertools;
pub use parking_lot::Mutex;
pub use rustc_hash::{FxHashMap, FxHashSet};
pub use smallvec::SmallVec;
pub use tracelo_runtime::dtype::DTypeFacts as _;
pub use tracelo_runtime::error::{Error, ErrorDetails as _, ErrorKind, Location, Result};
pub use tracelo_runtime::tensor::{DType, Dims, Kind, Tensor, TensorType};

pub(crate) use crate::extent::{Extent, Size, is_symbolic, spelled, traceable};
pub(crate) use crate::tensor::{DTypeLookup as _, TensorMethods as _, TensorTypeMethods as _};
