//! A call's attributes, laid out as a handler reads them.

use std::any::Any;
use std::ffi::c_void;

use super::header::{self, ByteSpan, data_type};
use crate::common::*;

pub(crate) type Dictionary = Vec<(String, Attribute)>;

pub(crate) enum Attribute {
    Scalar(Tensor),
    /// The elements in row-major order. A handler is not told their shape.
    Array(Tensor),
    String(Vec<u8>),
    Dictionary(Dictionary),
}

/// An `XLA_FFI_Attrs`, with all that it points to.
pub(super) struct LaidOut {
    top: header::Attributes,
    _parts: Parts,
}

// SAFETY: nothing is written once it has been laid out, and the parts are plain data or tensors.
unsafe impl Send for LaidOut {}
// SAFETY: as above.
unsafe impl Sync for LaidOut {}

#[derive(Default)]
struct Parts(Vec<Box<dyn Any>>);

impl LaidOut {
    pub fn new(entries: Dictionary) -> Result<Self> {
        let mut parts = Parts::default();
        Ok(Self { top: parts.dictionary(entries)?, _parts: parts })
    }

    pub fn get(&self) -> header::Attributes {
        header::Attributes { ..self.top }
    }
}

impl Parts {
    /// Keeps the items at a fixed address, and returns that.
    fn keep<T: 'static>(&mut self, items: impl Into<Vec<T>>) -> *const T {
        let items = items.into();
        let start = items.as_ptr();
        self.0.push(Box::new(items));
        start
    }

    /// The bytes are followed by a zero, as XLA's are, for handlers that take them for a C string.
    fn string(&mut self, bytes: &[u8]) -> *const ByteSpan {
        let ptr = self.keep([bytes, &[0]].concat());
        self.keep([ByteSpan { ptr, len: bytes.len() }])
    }

    fn elements(&mut self, tensor: Tensor) -> *const u8 {
        // SAFETY: the tensor has just been put there.
        unsafe { &*self.keep([tensor]) }.bytes().as_ptr()
    }

    fn dictionary(&mut self, mut entries: Dictionary) -> Result<header::Attributes> {
        // Handlers find an attribute by bisection.
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        let (mut types, mut names, mut values) = (Vec::new(), Vec::new(), Vec::<*const c_void>::new());
        for (name, attribute) in entries {
            let (kind, value) = match attribute {
                Attribute::Scalar(it) => {
                    let scalar = header::Scalar { dtype: data_type(it.dtype())?, value: self.elements(it) };
                    (header::SCALAR, self.keep([scalar]).cast())
                }
                Attribute::Array(it) => {
                    let (dtype, size) = (data_type(it.dtype())?, it.ty().len());
                    let array = header::Array { dtype, size, data: self.elements(it) };
                    (header::ARRAY, self.keep([array]).cast())
                }
                Attribute::String(bytes) => (header::STRING, self.string(&bytes).cast()),
                Attribute::Dictionary(entries) => {
                    let inner = self.dictionary(entries)?;
                    (header::DICTIONARY, self.keep([inner]).cast())
                }
            };
            types.push(kind);
            names.push(self.string(name.as_bytes()));
            values.push(value);
        }
        let size = types.len() as i64;
        let (types, names, attrs) = (self.keep(types), self.keep(names), self.keep(values));
        Ok(header::Attributes { size, types, names, attrs, ..Default::default() })
    }
}
