//! The link for a build without MPI. Starting it returns an error.

use super::message::Message;
use crate::common::*;

pub(super) enum Link {}

impl Link {
    pub fn start(_: extern "C" fn()) -> Result<(Self, usize, usize)> {
        Err(unsupported!(
            "an MPI launcher started this process, but Tracelo was built without its feature `mpi`"
        ))
    }

    pub fn send(&self, _: usize, _: &[u8], _: &[Tensor], _: impl FnMut()) {
        match *self {}
    }

    pub fn receive(&self, _: impl FnMut(usize, Result<Message>)) {
        match *self {}
    }

    pub fn stop(&self, _: bool) {
        match *self {}
    }
}
