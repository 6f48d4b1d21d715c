//! Complex transforms along an axis that is not the last, of which a register's worth lie side by side.

use super::Float;
use super::registers::Lanes;
use crate::execute::routines::shuffles::Reals;
use crate::execute::routines::simd::prefetch_near;

/// Stores that miss the cache would wait for one another, so their lines are fetched this many elements ahead.
const STORES_AHEAD: usize = 8;

/// Reading shuffles the transforms among the lanes, and writing shuffles them back.
#[derive(Clone, Copy)]
pub(super) struct Columns<'a, T> {
    from: *const T,
    to: *mut T,
    stride: usize,
    /// For each element of the tile, which element of the result it is.
    targets: &'a [u32],
    scale: T,
}

impl<'a, T: Float> Columns<'a, T> {
    /// # Safety
    /// While this lives, each array has two of the registers that it is used with for each target, `stride` numbers apart. Nothing
    /// else uses those of the result, and the CPU has those registers.
    #[inline(always)]
    pub(super) unsafe fn new([from, to]: [*mut T; 2], stride: usize, targets: &'a [u32], scale: T) -> Self {
        Self { from, to, stride, targets, scale }
    }

    #[inline(always)]
    pub(super) fn read<V: Reals<Element = T>>(self, element: usize) -> Lanes<V> {
        assert!(element < self.targets.len());
        // SAFETY: as promised to `new`.
        let [re, im] = unsafe {
            let from = self.from.add(element * self.stride);
            V::load(from).exchange(V::load(from.add(V::LANES)), 1)
        };
        Lanes { re, im }
    }

    /// Writes the result that the passes leave at this `place` of the tile.
    #[inline(always)]
    pub(super) fn write<V: Reals<Element = T>>(self, place: usize, result: Lanes<V>) {
        if let Some(&later) = self.targets.get(place + STORES_AHEAD) {
            let later = self.to.wrapping_add(later as usize * self.stride);
            prefetch_near(later.cast());
            prefetch_near(later.wrapping_add(2 * V::LANES - 1).cast());
        }
        let Lanes { re, im } = result.scaled([self.scale; 2]);
        // SAFETY: as promised to `new`.
        unsafe {
            let ([first, second], to) =
                (re.exchange(im, 1), self.to.add(self.targets[place] as usize * self.stride));
            first.store(to);
            second.store(to.add(V::LANES));
        }
    }
}
