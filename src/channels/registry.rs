//! Code that travels as a registered name and serde state, never as a pointer.

use std::collections::BTreeMap;

use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::channels::cbor::{decode, encode};
use crate::common::*;
use tracelo_runtime::error::guarded;

/// A saved closure: the name under which its code is registered, and its state.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Payload {
    name: String,
    state: Vec<u8>,
}

impl Payload {
    /// Encodes the state as CBOR, which keeps every float exactly.
    pub fn new(name: &str, state: &impl Serialize) -> Result<Self> {
        Ok(Self { name: name.into(), state: encode(state)? })
    }

    /// The registered name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

type Restore<T> = Arc<dyn Fn(&Payload) -> Result<T> + Send + Sync>;

/// The ways to rebuild a `T` from a [`Payload`], by name.
pub(crate) struct Registry<T> {
    /// What messages call an entry.
    noun: &'static str,
    entries: RwLock<BTreeMap<String, Restore<T>>>,
}

impl<T> Registry<T> {
    pub const fn new(noun: &'static str) -> Self {
        Self { noun, entries: RwLock::new(BTreeMap::new()) }
    }

    pub fn register<State: DeserializeOwned>(
        &self,
        name: &str,
        restore: impl Fn(State) -> Result<T> + Send + Sync + 'static,
    ) -> Result<()> {
        let noun = self.noun;
        let entry: Restore<T> = Arc::new(move |Payload { name, state }| {
            restore(decode(&format!("the state of the {noun} {name:?}"), state)?)
        });
        let mut entries = self.entries.write();
        if entries.contains_key(name) {
            return Err(invalid!("a {noun} named {name:?} is already registered"));
        }
        entries.insert(name.into(), entry);
        Ok(())
    }

    /// No lock is held while the user's code runs.
    pub fn restore(&self, payload: &Payload) -> Result<T> {
        let (noun, name) = (self.noun, &payload.name);
        let entry = self.entries.read().get(name).cloned();
        let entry =
            entry.ok_or_else(|| invalid!("no {noun} named {name:?} is registered in this process"))?;
        guarded(ErrorKind::Callback, format_args!("restoring the {noun} {name:?}"), || entry(payload))
    }
}
