//! The settings of a tree, kept so that they can be compared.

use crate::common::*;
use std::any::Any;
use std::ops::Deref;

/// The values that a [`Tree`](crate::Tree) holds besides its leaves. Two trees share a trace only if these values are
/// equal.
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
    /// Adds a field.
    pub fn push(&mut self, value: impl PartialEq + Send + Sync + 'static) {
        self.0.push(Arc::new(value));
    }

    /// Whether each field is known to equal that of `other`. A field that holds a NaN does not even equal itself.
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

/// The helpers that `#[derive(Tree)]` calls. A static field need only be `Clone + Hash`, so
/// `(&&&&Probe(field)).keep(fields)` lets method lookup pick the first impl whose bounds hold. A field that may borrow
/// is probed as `&&Probe(field)`, which skips the impls that keep a copy.
#[doc(hidden)]
pub mod probe {
    use super::{Deref, StaticFields};

    #[derive(Debug)]
    pub struct Probe<'a, T: ?Sized>(pub &'a T);

    pub trait Keep {
        fn keep(self, fields: &mut StaticFields);
    }

    impl<T: ToOwned<Owned: PartialEq + Send + Sync + 'static> + ?Sized> Keep for &&&&Probe<'_, T> {
        fn keep(self, fields: &mut StaticFields) {
            fields.push(self.0.to_owned());
        }
    }

    impl<T: Deref<Target: ToOwned<Owned: PartialEq + Send + Sync + 'static>>> Keep for &&&Probe<'_, T> {
        fn keep(self, fields: &mut StaticFields) {
            fields.push((**self.0).to_owned());
        }
    }

    /// A field that cannot be copied is compared in place, by [`Differs`]. This only records whether it holds a NaN.
    impl<T: PartialEq + ?Sized> Keep for &&Probe<'_, T> {
        fn keep(self, fields: &mut StaticFields) {
            if !T::eq(self.0, self.0) {
                fields.push(f32::NAN);
            }
        }
    }

    /// A field without `PartialEq` is told apart only by what it hashes, which the signature already keeps.
    impl<T: ?Sized> Keep for &Probe<'_, T> {
        fn keep(self, _: &mut StaticFields) {}
    }

    /// `(&&Probe(field)).differs(other)` says whether `==` is known to tell the two apart.
    pub trait Differs<T> {
        fn differs(self, other: &T) -> bool;
    }

    impl<T: PartialEq> Differs<T> for &&Probe<'_, T> {
        fn differs(self, other: &T) -> bool {
            !T::eq(self.0, other) && (T::eq(self.0, self.0) || T::eq(other, other))
        }
    }

    impl<T> Differs<T> for &Probe<'_, T> {
        fn differs(self, _: &T) -> bool {
            false
        }
    }
}
