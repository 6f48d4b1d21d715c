//! A float as a setting.

use std::hash::{Hash, Hasher};

/// An `f64` that can be a `#[tree(static)]` field. It is compared and hashed by its bits.
#[derive(Clone, Copy, Debug, derive_more::From)]
pub struct StaticFloat(pub f64);

impl PartialEq for StaticFloat {
    fn eq(&self, other: &Self) -> bool {
        self.0.to_bits() == other.0.to_bits()
    }
}

impl Eq for StaticFloat {}

impl Hash for StaticFloat {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_bits().hash(state);
    }
}
