//! The runtime's events, as handles.

use std::sync::LazyLock;

use tracelo::pjrt::abi::{self as api, Handle, Shared};
use tracelo::pjrt::server::Event;

use crate::error;
use crate::table::{Functions, borrowed, destroy, get, owned};

/// Most events have happened by the time that they are asked for. They all share this one, which is never freed.
static READY: LazyLock<Event> = LazyLock::new(Event::default);

pub fn ready() -> Handle {
    borrowed(&*READY)
}

pub fn handle(event: &Event) -> Handle {
    if let Some(Ok(())) = event.outcome() { ready() } else { owned(event.clone()) }
}

pub fn serve(table: &mut Functions) {
    // SAFETY: each function is given a live event. A callback comes with its argument, to be called once from any thread.
    unsafe {
        table.set(|it: &mut api::EventDestroy| {
            if it.event != ready() {
                destroy::<Event>(it.event)
            }
        });
        table.set(|it: &mut api::EventIsReady| {
            get::<Event>(it.event).demand();
            it.is_ready = get::<Event>(it.event).has_happened();
        });
        table.try_set(|it: &mut api::EventError| get::<Event>(it.event).outcome().unwrap_or(Ok(())));
        table.try_set(|it: &mut api::EventAwait| get::<Event>(it.event).wait());
        table.set(|it: &mut api::EventOnReady| {
            let Some(callback) = it.callback else { return };
            let argument = Shared(it.user_arg);
            get::<Event>(it.event).clone().listen(move |outcome| {
                let argument = argument;
                callback(outcome.err().map_or(std::ptr::null_mut(), error::handle), argument.0)
            });
        });
    }
}
