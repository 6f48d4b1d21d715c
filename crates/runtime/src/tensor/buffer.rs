//! The memory behind a tensor.

use std::sync::atomic::{AtomicUsize, Ordering};

use bytemuck::{Pod, Zeroable};
use memmap2::MmapMut;

use super::pool::{self, POOLED_FROM_BYTES};
use crate::common::*;

/// Bytes that are aligned for their element type.
pub struct Buffer(Memory);

enum Memory {
    /// Bytes that are too few to be worth an allocation.
    Inline {
        words: [u64; INLINE_BYTES / 8],
        len: usize,
    },
    Allocation {
        allocation: Allocation,
        len: usize,
    },
    /// A user's vector, taken over without a copy.
    Adopted(Box<dyn Adopted>),
    /// Part of other memory, which is never written.
    Lent(Box<dyn Lent>),
}

/// Memory that starts on a cache line.
pub(super) enum Allocation {
    Lines(Vec<CacheLine>),
    /// Huge pages, where the system has them, so that walking down a column does not miss the TLB.
    Pages {
        mapping: MmapMut,
        start: usize,
    },
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(64))]
pub(super) struct CacheLine([u8; 64]);

pub trait Lent: Send + Sync {
    fn bytes(&self) -> &[u8];
}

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
pub struct OutOfMemory {
    pub bytes: usize,
}

impl From<OutOfMemory> for Error {
    fn from(error: OutOfMemory) -> Self {
        Self::new(ErrorKind::OutOfMemory, error.to_string())
    }
}

const INLINE_BYTES: usize = 32;

const HUGE_PAGE_BYTES: usize = 2 << 20;
/// A huge page that would be mostly empty is not worth its memory.
const SPARE_BYTES: usize = HUGE_PAGE_BYTES / 2 - 1;
const CHECKED_FROM_BYTES: usize = 256 << 20;

impl Allocation {
    /// The last page is a huge one if at most `spare` bytes of it stay empty.
    fn zeroed(len: usize, spare: usize) -> Option<Allocation> {
        if len < HUGE_PAGE_BYTES / 2 {
            return bytemuck::try_zeroed_vec(len.div_ceil(64)).ok().map(Allocation::Lines);
        }
        if !is_available(len) {
            return None;
        }
        let mapped = len.checked_next_multiple_of(HUGE_PAGE_BYTES)?.checked_add(HUGE_PAGE_BYTES)?;
        let mut mapping = MmapMut::map_anon(mapped).ok()?;
        let aligned = mapping.as_ptr().addr().wrapping_neg() % HUGE_PAGE_BYTES;

        #[cfg(target_os = "linux")]
        let _ = mapping.advise_range(
            memmap2::Advice::HugePage,
            aligned,
            (len + spare) / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES,
        );
        // Arrays that are read together would fight over the same cache sets if all began on a page.
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let slack = len.next_multiple_of(HUGE_PAGE_BYTES) - len.next_multiple_of(64);
        let start = aligned + (COUNT.fetch_add(1, Ordering::Relaxed) % 16 * 4352).min(slack);
        if len >= CHECKED_FROM_BYTES {
            // Touching the pages claims them now, so that the next check of the available memory counts them.
            for byte in mapping[start..start + len].iter_mut().step_by(4096) {
                *byte = std::hint::black_box(0);
            }
        }
        Some(Allocation::Pages { mapping, start })
    }
}

/// Fails unless `bytes` could be allocated now. Call it before other crates' code that would abort without them.
pub fn check_room(bytes: usize) -> Result<(), OutOfMemory> {
    let has_room = || is_available(bytes) && MmapMut::map_anon(bytes).is_ok();
    if bytes < HUGE_PAGE_BYTES {
        Ok(())
    } else {
        emptying_the_pool_if_needed(bytes, || has_room().then_some(()))
    }
}

fn emptying_the_pool_if_needed<T>(bytes: usize, attempt: impl Fn() -> Option<T>) -> Result<T, OutOfMemory> {
    let again = || {
        pool::empty();
        attempt()
    };
    attempt().or_else(again).ok_or(OutOfMemory { bytes })
}

/// Linux overcommits: it grants memory that it does not have, and kills the process that comes to use it.
fn is_available(bytes: usize) -> bool {
    bytes < CHECKED_FROM_BYTES || available_bytes().is_none_or(|available| bytes <= available)
}

/// Returns how much more memory this process can use, if the system says.
fn available_bytes() -> Option<usize> {
    let read = |path: &str| std::fs::read_to_string(path).ok();
    let kibibytes = |text: &str, field: &str| {
        text.lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse::<usize>().ok())
    };
    let system = read("/proc/meminfo")?;
    let free = (kibibytes(&system, "MemAvailable:")? + kibibytes(&system, "SwapFree:").unwrap_or(0)) << 10;
    let limit = read("/sys/fs/cgroup/memory.max").and_then(|limit| limit.trim().parse::<usize>().ok());
    let own = kibibytes(&read("/proc/self/status")?, "RssAnon:")? << 10;
    Some(limit.map_or(free, |limit| free.min(limit.saturating_sub(own))))
}

impl Buffer {
    /// Returns a buffer whose contents are whatever its last user left.
    pub fn recycled(len: usize) -> Result<Self, OutOfMemory> {
        Self::from_pool(len).map_or_else(|| Self::zeroed(len), Ok)
    }

    /// Like [`Self::recycled`], but never rounds up to a huge page. It suits weights, which are many and long-lived.
    pub fn snug(len: usize) -> Result<Self, OutOfMemory> {
        Self::from_pool(len).map_or_else(|| Self::allocated(len, 0), Ok)
    }

    /// Like [`Self::recycled`], but may be longer than `len`, so that functions of similar sizes take turns in the same
    /// memory.
    pub(crate) fn at_least(len: usize) -> Result<Self, OutOfMemory> {
        match pool::take(len..=len.saturating_mul(2)) {
            Some((allocation, len)) => Ok(Self(Memory::Allocation { allocation, len })),
            None => {
                pool::outgrow(len);
                Self::zeroed(len)
            }
        }
    }

    fn from_pool(len: usize) -> Option<Self> {
        let bytes = len.checked_next_multiple_of(64)?;
        pool::take(bytes..=bytes).map(|(allocation, _)| Self(Memory::Allocation { allocation, len }))
    }

    pub fn zeroed(len: usize) -> Result<Self, OutOfMemory> {
        Self::allocated(len, SPARE_BYTES)
    }

    fn allocated(len: usize, spare: usize) -> Result<Self, OutOfMemory> {
        if len <= INLINE_BYTES {
            return Ok(Self(Memory::Inline { words: Default::default(), len }));
        }
        if len >= POOLED_FROM_BYTES {
            pool::shrink_by(len);
        }
        let allocation = emptying_the_pool_if_needed(len, || Allocation::zeroed(len, spare))?;
        Ok(Self(Memory::Allocation { allocation, len }))
    }

    pub fn copy_of(bytes: &[u8]) -> Result<Self, OutOfMemory> {
        let mut buffer = Self::recycled(bytes.len())?;
        buffer.bytes_mut().copy_from_slice(bytes);
        Ok(buffer)
    }

    pub(crate) fn from_vec<T: Pod + Send + Sync>(elements: Vec<T>) -> Self {
        Self(Memory::Adopted(Box::new(elements)))
    }

    pub fn lent(loan: impl Lent + 'static) -> Self {
        Self(Memory::Lent(Box::new(loan)))
    }

    pub(crate) fn is_lent(&self) -> bool {
        matches!(self.0, Memory::Lent(_))
    }

    pub(crate) fn addresses(&self) -> std::ops::Range<usize> {
        let range = self.bytes().as_ptr_range();
        range.start.addr()..range.end.addr()
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Memory::Inline { words, len } => &bytemuck::cast_slice(words)[..*len],
            Memory::Allocation { allocation: Allocation::Lines(lines), len } => {
                &bytemuck::cast_slice(lines)[..*len]
            }
            Memory::Allocation { allocation: Allocation::Pages { mapping, start }, len } => {
                &mapping[*start..][..*len]
            }
            Memory::Adopted(elements) => elements.bytes(),
            Memory::Lent(loan) => loan.bytes(),
        }
    }

    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        match &mut self.0 {
            Memory::Inline { words, len } => &mut bytemuck::cast_slice_mut(words)[..*len],
            Memory::Allocation { allocation: Allocation::Lines(lines), len } => {
                &mut bytemuck::cast_slice_mut(lines)[..*len]
            }
            Memory::Allocation { allocation: Allocation::Pages { mapping, start }, len } => {
                &mut mapping[*start..][..*len]
            }
            Memory::Adopted(elements) => elements.bytes_mut(),
            Memory::Lent(_) => unreachable!("a tensor gives up a copy of a loan"),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Memory::Allocation { allocation, len: len @ POOLED_FROM_BYTES..=pool::MOST_BYTES } =
            &mut self.0
        {
            let allocation = std::mem::replace(allocation, Allocation::Lines(Vec::new()));
            pool::give(allocation, len.next_multiple_of(64));
        }
    }
}
