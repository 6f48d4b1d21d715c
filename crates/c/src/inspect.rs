//! `tracelo_entry` and `tracelo_channel`. Each struct keeps the memory that it owns after the fields that C sees.

use std::ffi::{CString, c_char};

use itertools::Itertools;
use tracelo_runtime::{Channel, Entry};

use crate::array::CArray;
use crate::c_string;

#[repr(C)]
pub struct CChannel {
    id: u16,
    is_send: bool,
    ty: Option<Box<CArray>>,
}

#[repr(C)]
pub struct CEntry {
    name: *const c_char,
    instruction_set: *const c_char,
    peak_bytes: usize,
    inputs: List<CArray>,
    results: List<CArray>,
    channels: List<Box<CChannel>>,
    callbacks: List<*const c_char>,
    _texts: Vec<CString>,
}

/// An owned array as C sees it: a count and a pointer.
#[repr(C)]
struct List<T> {
    count: usize,
    items: *mut T,
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let items = Box::into_raw(items.into_iter().collect::<Box<[T]>>());
        Self { count: items.len(), items: items.cast() }
    }
}

impl<T> Drop for List<T> {
    fn drop(&mut self) {
        // SAFETY: these are the parts of the box that it was made of.
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(self.items, self.count)) });
    }
}

impl CEntry {
    pub(crate) fn of(entry: &Entry) -> Self {
        let texts = [entry.name(), entry.instruction_set()].into_iter().chain(entry.callbacks());
        let texts = texts.map(c_string).collect_vec();
        let channel = |it: &Channel| {
            Box::new(CChannel {
                id: it.id(),
                is_send: it.is_send(),
                ty: it.array_type().map(|ty| CArray::of_type(ty).into()),
            })
        };
        Self {
            name: texts[0].as_ptr(),
            instruction_set: texts[1].as_ptr(),
            peak_bytes: entry.peak_bytes(),
            inputs: entry.input_types().into_iter().map(CArray::of_type).collect(),
            results: entry.result_types().into_iter().map(CArray::of_type).collect(),
            channels: entry.channels().iter().map(channel).collect(),
            callbacks: texts[2..].iter().map(|text| text.as_ptr()).collect(),
            _texts: texts,
        }
    }
}
