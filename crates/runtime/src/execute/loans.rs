//! A call's memory, and lending parts of it to a callback as arrays.
//!
//! A callback may keep such an array. It then keeps the whole allocation, and the call goes on in a copy of that.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::common::*;
use crate::tensor::{Buffer, DType, Lent, Tensor, TensorType};

/// Copying fewer bytes than this is faster than lending them.
const LENT_FROM_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Memory {
    /// The arguments that are not donated.
    pub arguments: SmallVec<[Option<Tensor>; 4]>,
    /// The memory that the steps write: results and donated arguments in the order of their buffers' ids, then the
    /// arena.
    pub owned: SmallVec<[(usize, Option<Buffer>); 5]>,
}

/// The loans of one callback.
pub(super) struct Loans<'a> {
    memory: &'a mut Memory,
    /// Whether the function's callbacks have ever kept an array. From then on they get copies.
    has_kept: &'a AtomicBool,
    /// Allocations that have left [`Memory::owned`], with their positions there.
    out: SmallVec<[(usize, Arc<Buffer>); 2]>,
}

struct Loan {
    start: *const u8,
    len: usize,
    _owner: Arc<Buffer>,
}

// SAFETY: a loan only reads bytes that nothing writes while it lives.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl Lent for Loan {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the bytes are in the owner. No step writes them during the callback, or the owner at all if the loan outlives that.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl<'a> Loans<'a> {
    pub(crate) fn new(memory: &'a mut Memory, has_kept: &'a AtomicBool) -> Self {
        Self { memory, has_kept, out: SmallVec::new() }
    }

    /// Returns these bytes of the call's memory as a tensor, or `None` if a copy is better.
    pub(crate) fn lend(&mut self, bytes: &[u8]) -> Option<Tensor> {
        let is_these = |tensor: &&Tensor| std::ptr::eq(tensor.bytes(), bytes);
        if let Some(argument) = self.memory.arguments.iter().flatten().find(is_these) {
            return Some(argument.clone());
        } else if bytes.len() < LENT_FROM_BYTES || self.has_kept.load(Relaxed) {
            return None;
        }
        let holds = |buffer: &Buffer| buffer.addresses().contains(&bytes.as_ptr().addr());
        if let Some(position) = self.memory.owned.iter().position(|entry| entry.1.as_ref().is_some_and(holds))
        {
            self.out.push((position, Arc::new(self.memory.owned[position].1.take()?)));
        }
        let owner = self.out.iter().find(|entry| holds(&entry.1))?.1.clone();
        let loan = Loan { start: bytes.as_ptr(), len: bytes.len(), _owner: owner };
        Some(Tensor::new(TensorType::new(DType::U8, &[bytes.len()]), Buffer::lent(loan)))
    }

    /// Takes the allocations back. One that the callback has kept is replaced by a copy, and `addresses` are moved into
    /// that.
    pub(crate) fn recall(self, addresses: &mut [*mut u8]) -> Result<()> {
        for (position, owner) in self.out {
            self.memory.owned[position].1 = Some(match Arc::try_unwrap(owner) {
                Ok(returned) => returned,
                Err(kept) => {
                    self.has_kept.store(true, Relaxed);
                    let (old, mut copy) = (kept.addresses(), Buffer::copy_of(kept.bytes())?);
                    let new = copy.bytes_mut().as_mut_ptr();
                    for address in addresses.iter_mut().filter(|address| old.contains(&address.addr())) {
                        *address = new.wrapping_add(address.addr() - old.start);
                    }
                    copy
                }
            });
        }
        Ok(())
    }
}
