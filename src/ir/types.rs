//! The types of values.

use super::*;

pub(crate) type Types = SmallVec<[Type; 1]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, derive_more::Display, derive_more::From)]
pub(crate) enum Type {
    #[from]
    Tensor(TensorType),
    #[display("token")]
    Token,
    #[display("({})", _0.iter().format(", "))]
    Tuple(Arc<[Type]>),
    Open(Arc<OpenType>),
}

impl Type {
    pub fn as_tensor(&self) -> Option<&TensorType> {
        match self {
            Type::Tensor(tensor) => Some(tensor),
            Type::Token | Type::Tuple(_) | Type::Open(_) => None,
        }
    }

    /// The number of axes, which is zero for a token or a tuple.
    pub fn rank(&self) -> usize {
        if let Type::Open(ty) = self { ty.shape.len() } else { self.as_tensor().map_or(0, TensorType::rank) }
    }

    /// The tensors that a value of this type consists of.
    pub fn tensors(&self) -> Vec<&TensorType> {
        match self {
            Type::Tensor(tensor) => vec![tensor],
            Type::Token | Type::Open(_) => Vec::new(),
            Type::Tuple(parts) => parts.iter().flat_map(Type::tensors).collect(),
        }
    }
}
