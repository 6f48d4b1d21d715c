//! Arrays without their data.

use crate::frontend::common::*;
use crate::frontend::tree::same_structure;
use crate::runtime::device::Placed;
use crate::sharding::Sharding;
use tracelo_runtime::tensor::addressable;

/// The shape, dtype and sharding of an array.
#[derive(Clone, PartialEq, Eq, Hash, derive_more::Debug)]
#[debug("{ty} with {sharding:?}")]
pub struct ArraySpec {
    pub(super) ty: TensorType,
    pub(super) sharding: Sharding,
}

impl ArraySpec {
    /// Fails if the sharding does not fit the shape.
    pub fn new(shape: impl Shape, dtype: DType, sharding: &Sharding) -> Result<Self> {
        let ty = addressable(TensorType::new(dtype, &shape.extents()?))?;
        sharding.indices(&ty.shape)?;
        Ok(Self { ty, sharding: sharding.clone() })
    }

    /// The spec of a concrete array, which need not be ready.
    #[track_caller]
    pub fn of(array: &Array) -> Result<Self> {
        Ok(Self { sharding: array.sharding()?, ty: array.ty()?.clone() })
    }

    /// An array that has this spec and no data. Trees of these describe arguments and results, also to
    /// [`Jit::lower`](crate::Jit::lower) and [`Jit::compile`](crate::Jit::compile).
    pub fn placeholder(&self) -> Array {
        let no_data = Err(invalid!("the placeholder {self:?} has no data"));
        Placed::new(self.ty.clone(), self.sharding.clone(), no_data).into()
    }

    fn admits(&self, other: &Self) -> bool {
        self.ty == other.ty && self.sharding.is_equivalent_to(&other.sharding, self.ty.rank())
    }
}

pub(super) fn specs(tree: &impl Tree) -> Result<Vec<ArraySpec>> {
    tree.leaves().iter().map(ArraySpec::of).collect()
}

pub(super) fn placeholders<T: Tree>(tree: &T) -> Result<T> {
    Ok(with_leaves(tree, Ok(specs(tree)?.iter().map(ArraySpec::placeholder).collect())))
}

pub(super) fn check<T: Tree>(what: &str, expected: &T, actual: &T) -> Result<()> {
    let (wanted, given) = (specs(expected)?, specs(actual)?);
    let same_structure = same_structure(expected, actual);
    if same_structure && wanted.iter().zip(&given).all(|(wanted, given)| wanted.admits(given)) {
        return Ok(());
    }
    let remark = if same_structure { "" } else { ", in another structure" };
    Err(invalid!("{what} should be {wanted:?}, but are {given:?}{remark}"))
}
