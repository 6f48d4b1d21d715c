//! The settings of a tree, kept so that they can be compared.

use crate::common::*;
use std::any::Any;
use std::cell::RefCell;
use std::ops::Deref;
use std::sync::Weak;

thread_local! {
    /// The settings that cannot leave this thread. Each is kept while something holds the ticket that stands for it.
    static THREAD_BOUND: RefCell<Vec<Kept>> = RefCell::default();
}

/// A setting, after the ticket that stands for it.
type Kept = (Weak<()>, Box<dyn Any>);

/// Stands for a setting that stays on its thread. Equal ones there share a ticket.
struct Ticket(Arc<()>);

impl PartialEq for Ticket {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Stands for a setting that holds a borrow, so that no copy can be kept. Like a NaN, it equals nothing.
struct Borrowing;

impl PartialEq for Borrowing {
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

/// The values that a [`Tree`](crate::Tree) holds besides its leaves. Two trees share a trace only if theirs are equal.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("StaticFields({})", _0.len())]
pub struct StaticFields(Vec<Arc<dyn Field>>);

trait Field: Any + Send + Sync {
    fn equals(&self, other: &dyn Field) -> bool;
}

impl<T: PartialEq + Any + Send + Sync> Field for T {
    fn equals(&self, other: &dyn Field) -> bool {
        (other as &dyn Any).downcast_ref() == Some(self)
    }
}

impl StaticFields {
    /// Adds one.
    pub fn push(&mut self, value: impl PartialEq + Send + Sync + 'static) {
        self.0.push(Arc::new(value));
    }

    /// Adds one that is not `Send + Sync`. It equals only those of this thread.
    fn push_thread_bound<T: PartialEq + 'static>(&mut self, value: T) {
        if !value.eq(&value) {
            return self.push(f32::NAN);
        }
        // The table is taken out, since comparing and dropping run the user's code.
        let mut table = THREAD_BOUND.take();
        table.retain(|(ticket, _)| ticket.strong_count() > 0);
        let known = table.iter().find(|(_, kept)| kept.downcast_ref() == Some(&value));
        let ticket = known.and_then(|(ticket, _)| ticket.upgrade()).unwrap_or_else(|| {
            let ticket = Arc::new(());
            table.push((Arc::downgrade(&ticket), Box::new(value)));
            ticket
        });
        THREAD_BOUND.with_borrow_mut(|added| added.append(&mut table));
        self.push(Ticket(ticket));
    }

    /// Whether one of them could not be kept.
    pub(super) fn has_borrow(&self) -> bool {
        self.0.iter().any(|field| (&**field as &dyn Any).is::<Borrowing>())
    }

    /// Whether each field is known to equal the other's. One that holds a NaN does not even equal itself.
    pub(super) fn equals(&self, other: &Self) -> bool {
        self.all(other, |a, b| a.equals(b))
    }

    /// Whether no field is known to differ from the other's.
    pub(super) fn may_equal(&self, other: &Self) -> bool {
        self.all(other, |a, b| a.equals(b) || !(a.equals(a) || b.equals(b)))
    }

    fn all(&self, other: &Self, holds: fn(&dyn Field, &dyn Field) -> bool) -> bool {
        self.0.len() == other.0.len() && self.0.iter().zip(&other.0).all(|(a, b)| holds(&**a, &**b))
    }
}

/// What `#[derive(Tree)]` calls. A static field need only be `Clone + Hash`, so `(&&&&&Probe(field)).keep(fields)` lets
/// method lookup pick the first of the impls whose bounds hold. With `&&Probe(field)`, which is for a field that may borrow,
/// it starts at those that keep no copy.
#[doc(hidden)]
pub mod probe {
    use super::{Borrowing, Deref, StaticFields};

    #[derive(Debug)]
    pub struct Probe<'a, T: ?Sized>(pub &'a T);

    pub trait Keep {
        fn keep(self, fields: &mut StaticFields);
    }

    impl<T: ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized> Keep for &&&&&Probe<'_, T> {
        fn keep(self, fields: &mut StaticFields) {
            fields.push(self.0.to_owned());
        }
    }

    impl<T: ToOwned<Owned: PartialEq + 'static> + ?Sized> Keep for &&&&Probe<'_, T> {
        fn keep(self, fields: &mut StaticFields) {
            fields.push_thread_bound(self.0.to_owned());
        }
    }

    impl<T: Deref<Target: ToOwned<Owned: PartialEq + Send + Sync + 'static>>> Keep for &&&Probe<'_, T> {
        fn keep(self, fields: &mut StaticFields) {
            fields.push((**self.0).to_owned());
        }
    }

    /// Values that `==` tells apart may hash the same, so without a copy no trace is known to fit.
    impl<T: PartialEq + ?Sized> Keep for &&Probe<'_, T> {
        fn keep(self, fields: &mut StaticFields) {
            if size_of_val(self.0) > 0 {
                fields.push(Borrowing);
            }
        }
    }

    /// All that such a field hashes is kept, and nothing else tells two apart.
    impl<T: ?Sized> Keep for &Probe<'_, T> {
        fn keep(self, _: &mut StaticFields) {}
    }
}
