//! The names that nearly every file of this crate uses.

pub use std::fmt;
pub use std::sync::Arc;

pub use itertools::Itertools;
pub use parking_lot::Mutex;
pub use rustc_hash::FxHashMap;
pub use smallvec::SmallVec;

pub use crate::dtype::DTypeFacts as _;
pub use crate::error::{Error, ErrorDetails as _, ErrorKind, Location, Result};
