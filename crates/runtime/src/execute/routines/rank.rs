//! Finds the positions of each row's largest unsigned keys, largest first and ties in order. Every sort comes down to
//! this.

use std::ops::Range;
use std::slice::{from_raw_parts, from_raw_parts_mut};

#[derive(Clone, Debug)]
pub struct Rank {
    /// Whether the keys are `u64` rather than `u32`.
    pub is_wide: bool,
    pub length: usize,
    pub kept: usize,
}

const RADIX_BITS: usize = 11;
/// Below this, the histograms of a radix sort cost more than comparisons do.
const SHORTEST_RADIX_SORT: usize = 384;

impl Rank {
    /// The workspace holds two rows of keys with their positions.
    pub(crate) fn workspace_bytes(&self) -> usize {
        2 * self.length * if self.is_wide { 16 } else { 8 }
    }

    /// # Safety
    /// `pointers` are the keys and the `i32` positions, and nothing else uses the workspace or the rows' results.
    pub(crate) unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>, workspace: *mut u8) {
        let (key_bytes, position_bytes) = (self.length * if self.is_wide { 8 } else { 4 }, self.kept * 4);
        for row in rows {
            let from = pointers[0].wrapping_add(row * key_bytes);
            let to = pointers[1].wrapping_add(row * position_bytes);
            // SAFETY: the three are distinct, and of the sizes that the plan has given them.
            let (keys, positions) =
                unsafe { (from_raw_parts(from, key_bytes), from_raw_parts_mut(to, position_bytes)) };
            // SAFETY: as above.
            let workspace = unsafe { from_raw_parts_mut(workspace, self.workspace_bytes()) };
            // An entry is the inverted key above its position, so entries sort upwards and no two are equal.
            if self.is_wide {
                let keys = keys.as_chunks().0.iter().zip(0..);
                let entries = keys.map(|(&key, at)| u128::from(!u64::from_ne_bytes(key)) << 32 | at);
                smallest(entries, 64, positions, bytemuck::cast_slice_mut(workspace));
            } else {
                let keys = keys.as_chunks().0.iter().zip(0..);
                let entries = keys.map(|(&key, at)| u64::from(!u32::from_ne_bytes(key)) << 32 | at);
                smallest(entries, 32, positions, bytemuck::cast_slice_mut(workspace));
            }
        }
    }
}

fn smallest<T: Copy + Ord + Into<u128>>(
    mut entries: impl Iterator<Item = T>,
    key_bits: usize,
    positions: &mut [u8],
    workspace: &mut [T],
) {
    let (length, kept) = (workspace.len() / 2, positions.len() / 4);
    let (mut sorted, mut spare) = workspace.split_at_mut(length);
    if kept * 8 <= length {
        // Most entries fail one comparison with the worst of the best so far.
        let best = &mut sorted[..2 * kept];
        best[..kept].iter_mut().zip(entries.by_ref()).for_each(|(slot, entry)| *slot = entry);
        let (mut count, mut worst) = (kept, *best[..kept].iter().max().expect("some entries are kept"));
        for entry in entries {
            if entry < worst {
                (best[count], count) = (entry, count + 1);
                if count == best.len() {
                    (worst, count) = (*best.select_nth_unstable(kept - 1).1, kept);
                }
            }
        }
        best[..count].sort_unstable();
    } else {
        sorted.iter_mut().zip(entries).for_each(|(slot, entry)| *slot = entry);
        if length < SHORTEST_RADIX_SORT {
            sorted.sort_unstable();
        } else {
            for shift in (32..32 + key_bits).step_by(RADIX_BITS) {
                if distribute(sorted, spare, shift) {
                    std::mem::swap(&mut sorted, &mut spare);
                }
            }
        }
    }
    for (position, &entry) in positions.as_chunks_mut().0.iter_mut().zip(&*sorted) {
        *position = (entry.into() as u32).to_ne_bytes();
    }
}

/// Makes one stable pass of a radix sort. If all entries have the same digit, it does nothing and returns false.
fn distribute<T: Copy + Into<u128>>(from: &[T], to: &mut [T], shift: usize) -> bool {
    let digit = |entry: T| if size_of::<T>() == 8 { (entry.into() as u64 >> shift) as usize } else { (entry.into() >> shift) as usize } % (1 << RADIX_BITS);
    let mut places = [0u32; 1 << RADIX_BITS];
    from.iter().for_each(|&entry| places[digit(entry)] += 1);
    if places[digit(from[0])] as usize == from.len() {
        return false;
    }
    places.iter_mut().fold(0, |before, place| before + std::mem::replace(place, before));
    for &entry in from {
        let place = &mut places[digit(entry)];
        to[*place as usize] = entry;
        *place += 1;
    }
    true
}
