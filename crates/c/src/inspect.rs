//! `tracelo_entry` and its parts. Each struct keeps the memory that it owns after the fields that C sees.

use std::ffi::{CString, c_char};

use std::ops::RangeInclusive;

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
pub struct CBound {
    name: *const c_char,
    least: usize,
    most: usize,
    _name: CString,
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
    input_names: *const *const c_char,
    result_names: *const *const c_char,
    bounds: List<Box<CBound>>,
    _names: Vec<*const c_char>,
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
        let first_name = texts.clone().count();
        let names = entry.input_names().iter().chain(entry.result_names()).map(String::as_str);
        let texts = texts.chain(names).map(c_string).collect_vec();
        let names = texts[first_name..].iter().map(|text| text.as_ptr()).collect_vec();
        let bound = |(name, range): (&str, RangeInclusive<usize>)| {
            let name = c_string(name);
            Box::new(CBound { name: name.as_ptr(), least: *range.start(), most: *range.end(), _name: name })
        };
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
            callbacks: texts[2..first_name].iter().map(|text| text.as_ptr()).collect(),
            input_names: names.as_ptr(),
            result_names: names[entry.input_names().len()..].as_ptr(),
            bounds: entry.bounds().into_iter().map(bound).collect(),
            _names: names,
            _texts: texts,
        }
    }
}
