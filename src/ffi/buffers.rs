//! Gives a handler its arrays as XLA would: aligned to a cache line, and with narrow elements packed into bytes.
//!
//! Nearly all of a plan's buffers are like that already, and are handed over as they are. The others go through a copy.

use crate::common::*;
use tracelo_runtime::tensor::{Buffer, tidy_raw_bytes};

pub(super) const ALIGNMENT: usize = 64;

/// How a handler's elements differ from ours, each of which has at least a byte to itself.
#[derive(Clone, Copy)]
pub(super) struct Elements {
    pub dtype: DType,
    /// Whether elements of 2 or 4 bits share a byte, the first of them in its lowest bits.
    pub is_packed: bool,
}

/// The copy of an array that a handler gets instead of the array.
pub(super) struct StandIn(Buffer);

impl Elements {
    fn per_byte(self) -> usize {
        if self.is_packed && self.dtype != DType::Bool { (8 / self.dtype.bits()).max(1) } else { 1 }
    }

    fn is_narrow(self) -> bool {
        self.dtype.bits() < 8 && self.dtype != DType::Bool
    }

    /// Returns a stand-in for `bytes`, if they need one. It has their contents if those are `read`.
    pub fn stand_in(self, bytes: &[u8], is_read: bool) -> Result<Option<StandIn>> {
        if bytes.as_ptr().addr().is_multiple_of(ALIGNMENT) && !self.is_narrow() {
            return Ok(None);
        }
        // A packed array keeps its full length, which is what the header's `size_bytes` reports. A buffer this long is
        // never inline, and so is aligned.
        let mut copy = Buffer::zeroed(bytes.len().max(ALIGNMENT))?;
        if is_read && self.is_narrow() {
            let bits = self.dtype.bits();
            for (byte, elements) in copy.bytes_mut().iter_mut().zip(bytes.chunks(self.per_byte())) {
                *byte =
                    elements.iter().rev().fold(0, |packed, element| packed << bits | element & !(!0 << bits));
            }
        } else if is_read {
            copy.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        }
        Ok(Some(StandIn(copy)))
    }

    /// Makes `bytes` the array that the handler has written, there or to their stand-in.
    pub fn receive(self, bytes: &mut [u8], stand_in: Option<&StandIn>) {
        match stand_in {
            Some(StandIn(copy)) if self.per_byte() > 1 => {
                for (elements, packed) in bytes.chunks_mut(self.per_byte()).zip(copy.bytes()) {
                    elements
                        .iter_mut()
                        .enumerate()
                        .for_each(|(at, it)| *it = packed >> (at * self.dtype.bits()));
                }
            }
            Some(StandIn(copy)) => bytes.copy_from_slice(&copy.bytes()[..bytes.len()]),
            None => {}
        }
        tidy_raw_bytes(self.dtype, bytes);
    }
}

impl StandIn {
    pub fn address(&mut self) -> *mut u8 {
        self.0.bytes_mut().as_mut_ptr()
    }
}
