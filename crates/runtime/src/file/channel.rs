//! The channels between a function and the host.

use serde::{Deserialize, Serialize};

use crate::common::*;
use crate::tensor::{DType, TensorType};

/// A numbered channel between a function and the host. `Display` says what it carries, and in which direction.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    pub(crate) id: u16,
    pub(crate) is_send: bool,
    pub(crate) ty: Option<TensorType>,
}

impl Channel {
    #[doc(hidden)]
    pub fn of(id: u16, is_send: bool, ty: Option<TensorType>) -> Self {
        Self { id, is_send, ty }
    }

    /// The channel's number.
    pub fn id(&self) -> u16 {
        self.id
    }

    /// Whether values go to the host. Otherwise they come from it.
    pub fn is_send(&self) -> bool {
        self.is_send
    }

    /// The shape and dtype of the channel's arrays, or `None` if it carries only a token.
    pub fn array_type(&self) -> Option<(&[usize], DType)> {
        self.ty.as_ref().map(|ty| (&ty.shape[..], ty.dtype))
    }
}

impl fmt::Display for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let carried = self.ty.as_ref().map_or("a token".into(), ToString::to_string);
        write!(f, "channel {} {} {carried}", self.id, if self.is_send { "sends" } else { "receives" })
    }
}
