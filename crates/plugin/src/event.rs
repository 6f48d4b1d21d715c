//! Events. No event fails, and the only one that is ever pending is the end of a loan of host memory.

use std::sync::Arc;

use parking_lot::{Condvar, Mutex};
use tracelo::pjrt::abi::{self as api, Handle, Shared};

use crate::table::{Functions, destroy, get, owned};

type Listener = (unsafe extern "C" fn(Handle, Handle), Shared<Handle>);

/// An event. One without a state was ready from the start.
struct Event(Option<Arc<State>>);

struct State {
    /// The callbacks that wait for the event, or `None` once it has happened.
    listeners: Mutex<Option<Vec<Listener>>>,
    happened: Condvar,
}

/// Makes its event happen when it is dropped.
pub struct Trigger(Arc<State>);

pub fn ready() -> Handle {
    owned(Event(None))
}

pub fn pending() -> (Handle, Trigger) {
    let state = Arc::new(State { listeners: Mutex::new(Some(Vec::new())), happened: Condvar::new() });
    (owned(Event(Some(state.clone()))), Trigger(state))
}

fn notify((callback, argument): Listener) {
    // SAFETY: the caller gave the callback and its argument together, to be called once from any thread.
    unsafe { callback(std::ptr::null_mut(), argument.0) }
}

impl Drop for Trigger {
    fn drop(&mut self) {
        let listeners = self.0.listeners.lock().take();
        self.0.happened.notify_all();
        listeners.into_iter().flatten().for_each(notify);
    }
}

impl Event {
    fn listen(&self, listener: Listener) {
        if let Some(state) = &self.0
            && let Some(listeners) = &mut *state.listeners.lock()
        {
            return listeners.push(listener);
        }
        notify(listener);
    }

    fn wait(&self) {
        if let Some(state) = &self.0 {
            state.happened.wait_while(&mut state.listeners.lock(), |listeners| listeners.is_some());
        }
    }
}

pub fn serve(table: &mut Functions) {
    // SAFETY: each function is given a live event.
    unsafe {
        table.set(|it: &mut api::EventDestroy| destroy::<Event>(it.event));
        table.set(|it: &mut api::EventIsReady| {
            it.is_ready =
                get::<Event>(it.event).0.as_ref().is_none_or(|state| state.listeners.lock().is_none())
        });
        table.set(|_: &mut api::EventError| {});
        table.set(|it: &mut api::EventAwait| get::<Event>(it.event).wait());
        table.set(|it: &mut api::EventOnReady| {
            it.callback.inspect(|&callback| get::<Event>(it.event).listen((callback, Shared(it.user_arg))));
        });
    }
}
