//! The names that nearly every file of this crate uses.

pub(crate) use std::fmt;
pub(crate) use std::sync::Arc;

pub(crate) use itertools::Itertools;
pub(crate) use parking_lot::Mutex;
pub(crate) use rustc_hash::{FxHashMap, FxHashSet};
pub(crate) use smallvec::SmallVec;

pub(crate) use crate::dtype::DTypeFacts as _;
pub(crate) use crate::error::{Error, ErrorDetails as _, ErrorKind, Location, Result};
