//! The names that a module's producer gives to its ops, which are kept in their locations.

use crate::common::*;

pub(crate) trait OpNames {
    fn op_name(&self) -> Option<&str>;
    /// Gives a known place the name of its op, in place of any that it had.
    fn named(self, name: &str) -> Self;
    /// Returns this location as that of an op which is inlined at `call_site`. JAX names an op within its function only.
    fn inlined_at(&self, call_site: &Self) -> Self;
}

impl OpNames for Location {
    fn op_name(&self) -> Option<&str> {
        if let Self::Named(named) = self { Some(&named.1) } else { None }
    }

    fn named(self, name: &str) -> Self {
        match self {
            Self::Unknown => self,
            Self::Named(named) => named.0.clone().named(name),
            place => Self::Named(Arc::new((place, name.into()))),
        }
    }

    fn inlined_at(&self, call_site: &Self) -> Self {
        match (call_site.op_name(), self.op_name()) {
            _ if *self == Self::Unknown => call_site.clone(),
            // The ops in a region have the path of the op that holds it already.
            (Some(outer), Some(own)) if outer.split('/').next() != own.split('/').next() => {
                self.clone().named(&format!("{outer}/{own}"))
            }
            _ => self.clone(),
        }
    }
}
