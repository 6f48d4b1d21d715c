//! The devices that a program is bound to, which the IR carries only as handles.

use super::Device;
use crate::common::*;
use crate::ir::{Callback, Handle, LogicalMesh};

impl LogicalMesh {
    #[must_use]
    pub fn bound_to(self, devices: Arc<[Device]>) -> Self {
        Self { binding: Some(Handle::of_value(devices)), ..self }
    }

    /// The device at each position.
    pub fn devices(&self) -> Option<&Arc<[Device]>> {
        self.binding.as_ref()?.get()
    }
}

impl Callback {
    pub fn device(&self) -> Option<&Device> {
        self.device.as_ref()?.get()
    }
}
