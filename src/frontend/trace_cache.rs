//! The traces that a jitted function keeps: the most recently used, and only while their frozen arguments live.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::RwLock;

use super::tree::Signature;
use crate::frontend::common::*;
use crate::runtime::device::{Dependent, Storage};

/// A trace has two parts: its `Code`, which may hold much memory, and the `Shell` of its trees. They are kept apart
/// because any thread may drop a frozen array and with it the code, while a shell need not be `Send`.
pub(super) struct TraceCache<Code, Shell> {
    entries: RwLock<FxHashMap<Signature, Entry<Code, Shell>>>,
    clock: AtomicU64,
}

struct Entry<Code, Shell> {
    code: Arc<Slot<Code>>,
    shell: Arc<Shell>,
    last_used: AtomicU64,
}

/// The holder of a trace's code, which is emptied when a frozen array that the code uses is dropped.
struct Slot<Code>(Mutex<Option<Arc<Code>>>);

impl<Code: Send + Sync> Dependent for Slot<Code> {
    fn release(&self) {
        // The code may hold frozen arrays of its own, so it is dropped without the lock.
        let code = self.0.lock().take();
        drop(code);
    }
}

impl<Code, Shell> Default for TraceCache<Code, Shell> {
    fn default() -> Self {
        Self { entries: RwLock::default(), clock: AtomicU64::new(0) }
    }
}

impl<Code: Send + Sync + 'static, Shell> TraceCache<Code, Shell> {
    pub fn get(&self, signature: &Signature) -> Option<(Arc<Code>, Arc<Shell>)> {
        self.touch(self.entries.read().get(signature)?)
    }

    /// Keeps a trace for the `arguments`, and evicts the least recently used one beyond `capacity`. If another thread
    /// has already inserted a trace for this signature, that trace is returned instead.
    pub fn insert(
        &self,
        signature: Signature,
        arguments: &[Array],
        (code, shell): (Arc<Code>, Arc<Shell>),
        capacity: usize,
    ) -> (Arc<Code>, Arc<Shell>) {
        let mut entries = self.entries.write();
        if let Some(earlier) = entries.get(&signature).and_then(|entry| self.touch(entry)) {
            return earlier;
        }
        let slot = Arc::new(Slot(Some(code.clone()).into()));
        for storage in arguments.iter().filter_map(Array::as_storage) {
            if let Storage::Frozen(frozen) = storage {
                frozen.add_dependent(Arc::downgrade(&slot) as _);
            }
        }
        let last_used = self.clock.fetch_add(1, Relaxed).into();
        entries.insert(signature, Entry { code: slot, shell: shell.clone(), last_used });
        entries.retain(|_, entry| entry.code.0.lock().is_some());
        if entries.len() > capacity {
            let oldest = entries.values().map(|entry| entry.last_used.load(Relaxed)).min();
            entries.retain(|_, entry| Some(entry.last_used.load(Relaxed)) != oldest);
        }
        (code, shell)
    }

    fn touch(&self, entry: &Entry<Code, Shell>) -> Option<(Arc<Code>, Arc<Shell>)> {
        entry.last_used.store(self.clock.fetch_add(1, Relaxed), Relaxed);
        Some((entry.code.0.lock().clone()?, entry.shell.clone()))
    }
}
