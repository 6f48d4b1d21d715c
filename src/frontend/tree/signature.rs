//! What tells one tree's type from another's.

use std::hash::{BuildHasher, Hash, Hasher};

use crate::frontend::StaticFields;
use crate::frontend::common::*;

/// A tree without its data.
#[derive(Clone, Default)]
pub(in crate::frontend) struct Signature {
    /// Every byte that the signature has been given as a [`Hasher`].
    bytes: SmallVec<[u8; 128]>,
    fields: StaticFields,
}

impl Signature {
    pub fn of_structure(tree: &impl Tree) -> Self {
        let mut signature = Self::default();
        tree.structure(&mut signature);
        tree.static_fields(&mut signature.fields);
        signature
    }

    /// Covers the structure, shapes and dtypes.
    pub fn of(tree: &impl Tree) -> Result<Self> {
        Self::with(tree, |ty, _, signature| ty.hash(signature))
    }

    /// Covers what [`Self::of`] does, and which frozen arrays the tree holds.
    pub fn for_calling(tree: &impl Tree) -> Result<Self> {
        Self::with(tree, |ty, leaf, signature| (ty, leaf.frozen_number()).hash(signature))
    }

    /// Covers what [`Self::for_calling`] does, but for the shapes.
    pub fn for_any_extents(tree: &impl Tree) -> Result<Self> {
        Self::with(tree, |ty, leaf, signature| (ty.dtype, leaf.frozen_number()).hash(signature))
    }

    /// Covers all that a trace depends on: what [`Self::for_calling`] does, which leaves are weak, how they vary over a
    /// mesh, and the sharding of each committed leaf.
    pub fn for_tracing(tree: &impl Tree) -> Result<Self> {
        Self::with(tree, |ty, leaf, signature| {
            (ty, leaf.weak, leaf.frozen_number(), leaf.varying_axes()).hash(signature);
            leaf.commitment().iter().for_each(|it| (usize::MAX, it).hash(signature))
        })
    }

    /// Compares as `==` does, except that a static field that holds a NaN is assumed to match.
    pub fn fits(&self, other: &Self) -> bool {
        self.bytes == other.bytes && self.fields.may_equal(&other.fields)
    }

    /// Fails if the tree has a static field that could differ from another's unnoticed.
    pub fn check_comparable(&self) -> Result<()> {
        require!(
            self.is_key(),
            type_error!(
                "a static field that holds a NaN equals nothing, not even itself; keep the number in a `tree::StaticFloat`"
            )
        );
        Ok(())
    }

    /// Whether the signature equals itself, as a cache's key must.
    pub fn is_key(&self) -> bool {
        self.fields.equals(&self.fields)
    }

    /// Turns the signature into the next key to try, when its own is taken by a tree whose [settings
    /// differ](Tree::settings_differ).
    pub fn advance(&mut self) {
        self.write_u8(0);
    }

    fn with(tree: &impl Tree, more: impl Fn(&TensorType, &Array, &mut Self)) -> Result<Self> {
        let (mut signature, mut poisoned) = (Self::of_structure(tree), None);
        tree.visit(&mut |leaf| match leaf.ty() {
            Ok(ty) => more(ty, leaf, &mut signature),
            Err(error) => drop(poisoned.get_or_insert(error)),
        });
        poisoned.map_or(Ok(signature), Err)
    }
}

impl PartialEq for Signature {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes && self.fields.equals(&other.fields)
    }
}

impl Eq for Signature {}

impl Hash for Signature {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bytes.hash(state);
    }
}

impl Hasher for Signature {
    fn write(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        rustc_hash::FxBuildHasher.hash_one(&self.bytes)
    }
}

/// Checks that two trees agree in structure, shapes and dtypes. The error begins with `rule`, and shows both trees'
/// types.
pub fn same_types<T: Tree>(rule: &str, expected: &T, actual: &T) -> Result<()> {
    if Signature::of(expected)?.fits(&Signature::of(actual)?) && !expected.settings_differ(actual) {
        return Ok(());
    }
    let (expected, actual) = (describe(&expected.leaves()), describe(&actual.leaves()));
    let difference = if expected == actual { "another structure".into() } else { format!("({actual})") };
    Err(type_error!("{rule}: expected ({expected}), but got {difference}"))
}
