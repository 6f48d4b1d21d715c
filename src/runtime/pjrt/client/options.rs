//! The options for creating a client: named values, and the store through which its hosts find each other.

use crate::common::*;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::api::{
    self, ClientCreate, Handle, KeyValueGet, KeyValuePut, KeyValueTryGet, MakeError, NamedValue, arguments,
};
use tracelo_runtime::error::HostResult;

/// The value of a client option. Each plugin documents its own, such as `cpu_device_count`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// A string.
    Text(String),
    /// An integer.
    Int(i64),
    /// A list of integers.
    Ints(Vec<i64>),
    /// A float.
    Float(f32),
    /// A flag.
    Bool(bool),
}

/// A store that all the processes of a multi-host job share. Tracelo has none of its own.
pub trait KeyValueStore: Send + Sync {
    /// Returns the value under `key` once some process has put it there, or `None` after `timeout`, which may be zero.
    fn get(&self, key: &[u8], timeout: Duration) -> HostResult<Option<Vec<u8>>>;
    /// Puts `value` under `key`.
    fn put(&self, key: &[u8], value: &[u8]) -> HostResult<()>;
}

/// Options for creating a [`Client`](super::Client).
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Options({values:?})")]
pub struct Options {
    values: Vec<(String, Value)>,
    store: Option<Arc<dyn KeyValueStore>>,
}

impl Options {
    /// Adds a named value.
    #[must_use]
    pub fn set(mut self, name: &str, value: Value) -> Self {
        self.values.push((name.into(), value));
        self
    }

    /// Gives a multi-host plugin the store through which its processes find each other.
    #[must_use]
    pub fn key_value_store(self, store: Arc<dyn KeyValueStore>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Converts the values to the API's form. The results point into `self`.
    pub(super) fn named_values(&self) -> Vec<NamedValue> {
        let named = |(name, value): &(String, Value)| {
            let (r#type, bits, count) = match value {
                Value::Text(text) => (api::STRING, text.as_ptr().expose_provenance() as u64, text.len()),
                Value::Int(number) => (api::INT64, *number as u64, 1),
                Value::Ints(list) => (api::INT64_LIST, list.as_ptr().expose_provenance() as u64, list.len()),
                Value::Float(number) => (api::FLOAT, number.to_bits().into(), 1),
                Value::Bool(flag) => (api::BOOL, (*flag).into(), 1),
            };
            NamedValue::new(name, r#type, bits, count)
        };
        self.values.iter().map(named).collect()
    }

    /// Returns the key-value callbacks. They point at `self`, which must not move for as long as the client lives.
    pub(super) fn callbacks(&self) -> ClientCreate {
        let Some(store) = &self.store else { return ClientCreate::default() };
        let store: Handle = std::ptr::from_ref(store).cast_mut().cast();
        arguments!(ClientCreate {
            kv_get_callback: Some(get),
            kv_get_user_arg: store,
            kv_put_callback: Some(put),
            kv_put_user_arg: store,
            kv_try_get_callback: Some(try_get),
            kv_try_get_user_arg: store
        })
    }
}

/// Runs the user's code, and gives the plugin an error for a failure, a missing key or a panic.
///
/// # Safety
/// `store` is from [`Options::callbacks`], and `make_error` is the plugin's.
unsafe fn serve(
    store: Handle,
    make_error: *const MakeError,
    action: impl FnOnce(&dyn KeyValueStore) -> HostResult<Option<()>>,
) -> Handle {
    // SAFETY: the client keeps its options alive.
    let store = unsafe { &**store.cast::<Arc<dyn KeyValueStore>>() };
    let (code, message): (c_int, String) = match catch_unwind(AssertUnwindSafe(|| action(store))) {
        Ok(Ok(Some(()))) => return std::ptr::null_mut(),
        Ok(Ok(None)) => (api::NOT_FOUND, "the key is not in the store".into()),
        Ok(Err(error)) => (api::INTERNAL, error.to_string()),
        Err(_) => (api::INTERNAL, "the key-value store panicked".into()),
    };
    // SAFETY: the plugin copies the message.
    unsafe { (*make_error)(code, message.as_ptr().cast(), message.len()) }
}

/// Lends bytes to the plugin. It gives back only their address, so their length is stored in front of them.
fn lend(value: &[u8]) -> *mut u8 {
    let block: Box<[u8]> = [&value.len().to_ne_bytes(), value].concat().into();
    Box::into_raw(block).cast::<u8>().wrapping_add(size_of::<usize>())
}

unsafe extern "C" fn take_back(value: *mut u8) {
    // SAFETY: the address is from `lend`, and the plugin returns it once.
    unsafe {
        let start = value.sub(size_of::<usize>());
        let size = size_of::<usize>() + start.cast::<usize>().read_unaligned();
        drop(Box::from_raw(std::ptr::slice_from_raw_parts_mut(start, size)));
    }
}

macro_rules! getter {
    ($name:ident, $arguments:ty, $timeout:expr) => {
        unsafe extern "C" fn $name(arguments: *mut $arguments) -> Handle {
            // SAFETY: the plugin passes a valid struct, with the user argument that it was given.
            unsafe {
                let arguments = &mut *arguments;
                serve(arguments.user_arg, arguments.callback_error, |store| {
                    let value = store.get(arguments.key.get(), $timeout(&*arguments))?;
                    Ok(value.map(|value| {
                        (arguments.value, arguments.value_size) = (lend(&value), value.len());
                        arguments.value_deleter_callback = Some(take_back);
                    }))
                })
            }
        }
    };
}

getter!(get, KeyValueGet, |it: &KeyValueGet| Duration::from_millis(it.timeout_in_ms.max(0) as u64));
getter!(try_get, KeyValueTryGet, |_| Duration::ZERO);

unsafe extern "C" fn put(arguments: *mut KeyValuePut) -> Handle {
    // SAFETY: as for the getters.
    unsafe {
        let KeyValuePut { ref key, ref value, callback_error, user_arg, .. } = *arguments;
        serve(user_arg, callback_error, |store| store.put(key.get(), value.get()).map(Some))
    }
}
