//! The results of work that may not have run yet.

use std::sync::OnceLock;

use super::task::Interest;
use super::{Abandon, Event, Trigger};
use crate::common::*;

/// A value that exists once an event has happened. As long as it or a clone of it lives, the work behind it is wanted.
pub struct Eventual<T> {
    /// This stays unset if the event fails. It is apart from the event, so that holding one keeps no memory alive.
    value: Arc<OnceLock<T>>,
    event: Event,
    interest: Option<Arc<Interest>>,
}

/// The other end of a task's results. If it is dropped unkept, they fail as cancelled.
pub struct Promise<T> {
    values: Vec<Arc<OnceLock<T>>>,
    trigger: Trigger,
}

impl<T> Clone for Eventual<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), event: self.event.clone(), interest: self.interest.clone() }
    }
}

impl<T> Eventual<T> {
    pub fn ready(value: T) -> Self {
        Self { value: Arc::new(value.into()), event: Event::default(), interest: None }
    }

    pub fn failed(error: Error) -> Self {
        Self { value: Arc::default(), event: Event::failed(error), interest: None }
    }

    pub fn event(&self) -> &Event {
        &self.event
    }

    /// The value, if it is there by now.
    pub fn get(&self) -> Option<&T> {
        self.value.get().filter(|_| self.event.has_happened())
    }

    pub fn wait(&self) -> Result<&T> {
        self.event.wait()?;
        self.value.get().ok_or_else(|| internal!("a call gave too few results"))
    }

    /// Waits for a value that has no clones, and takes it.
    pub fn into_inner(self) -> Result<T> {
        self.wait()?;
        Ok(Arc::into_inner(self.value)
            .and_then(OnceLock::into_inner)
            .expect("it is there, and has no clones"))
    }

    /// Whether it awaits work that is [abandoned at once](Abandon::AtOnce) when nothing wants it.
    pub fn is_far_off(&self) -> bool {
        !self.event.has_happened() && self.interest.as_ref().is_some_and(|it| it.abandon() == Abandon::AtOnce)
    }
}

impl<T> Promise<T> {
    pub(super) fn new(count: usize, trigger: Trigger) -> Self {
        Self { values: (0..count).map(|_| Arc::default()).collect(), trigger }
    }

    /// Returns a function that makes the results, once their task exists.
    pub(super) fn results(&self) -> impl FnOnce(&Event, Arc<Interest>) -> Vec<Eventual<T>> + use<T> {
        let values = self.values.clone();
        move |event, interest| {
            let result = |value| Eventual { value, event: event.clone(), interest: Some(interest.clone()) };
            values.into_iter().map(result).collect()
        }
    }

    /// Gives the results their values, or all of them the error.
    pub fn keep(self, outcome: Result<Vec<T>>) {
        // The promise lets go of the values first, so that whoever sees the event may be their only owner, and reuse them.
        let places = self.values.into_iter();
        let outcome =
            outcome.map(|values| places.zip(values).for_each(|(place, value)| _ = place.set(value)));
        self.trigger.fire(outcome);
    }
}
