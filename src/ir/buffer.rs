//! The memory behind a tensor.

use std::sync::{Mutex, PoisonError};

use bytemuck::{Pod, Zeroable};

/// Bytes that are aligned for their element type.
pub(crate) struct Buffer(Storage);

enum Storage {
    /// Too small to be worth an allocation.
    Inline {
        words: [u64; INLINE_BYTES / 8],
        len: usize,
    },
    Lines {
        lines: Vec<CacheLine>,
        len: usize,
    },
    /// A user's vector, taken over without a copy.
    Adopted(Box<dyn Adopted>),
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

trait Adopted: std::any::Any + Send + Sync {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];
}

impl<T: Pod + Send + Sync> Adopted for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
}

/// The system could not provide the memory.
#[derive(Clone, Debug, thiserror::Error)]
#[error("out of memory: cannot allocate {bytes} bytes")]
pub(crate) struct OutOfMemory {
    pub bytes: usize,
}

const INLINE_BYTES: usize = 32;
/// From this size on, faulting in fresh pages costs as much as a memory-bound kernel.
const POOLED_FROM_BYTES: usize = 32 << 10;
const POOL_BYTES: usize = 512 << 20;
const POOL_BUFFERS: usize = 256;

/// Freed buffers, oldest first.
static POOL: Mutex<Vec<Vec<CacheLine>>> = Mutex::new(Vec::new());

impl Buffer {
    /// A buffer whose contents are whatever its last user left.
    pub fn recycled(len: usize) -> Result<Self, OutOfMemory> {
        if len >= POOLED_FROM_BYTES {
            let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(found) = pool.iter().rposition(|lines| lines.len() == len.div_ceil(64)) {
                return Ok(Self(Storage::Lines { lines: pool.remove(found), len }));
            }
        }
        Self::zeroed(len)
    }

    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        if len <= INLINE_BYTES {
            return Ok(Self(Storage::Inline { words: Default::default(), len }));
        }
        let lines = bytemuck::try_zeroed_vec(len.div_ceil(64)).map_err(|()| OutOfMemory { bytes: len })?;
        Ok(Self(Storage::Lines { lines, len }))
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut buffer = Self::recycled(bytes.len())?;
        buffer.bytes_mut().copy_from_slice(bytes);
        Ok(buffer)
    }

    pub fn from_vec<T: Pod + Send + Sync>(elements: Vec<T>) -> Self {
        Self(Storage::Adopted(Box::new(elements)))
    }

    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Storage::Inline { words, len } => &bytemuck::cast_slice(words)[..*len],
            Storage::Lines { lines, len } => &bytemuck::cast_slice(lines)[..*len],
            Storage::Adopted(elements) => elements.bytes(),
        }
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Storage::Inline { words, len } => &mut bytemuck::cast_slice_mut(words)[..*len],
            Storage::Lines { lines, len } => &mut bytemuck::cast_slice_mut(lines)[..*len],
            Storage::Adopted(elements) => elements.bytes_mut(),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let Storage::Lines { lines, len: POOLED_FROM_BYTES..=POOL_BYTES } = &mut self.0 else { return };
        let mut pool = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        pool.push(std::mem::take(lines));
        let mut held: usize = pool.iter().map(|lines| lines.len() * 64).sum();
        while held > POOL_BYTES || pool.len() > POOL_BUFFERS {
            held -= pool.remove(0).len() * 64;
        }
    }
}
