//! Fourier transforms along one axis of an array. Many short ones run side by side in the lanes of vectors, which also
//! suits an axis that is not the last. Any others run one at a time.

mod chirp;
mod columns;
mod lanes;
mod passes;
mod registers;
mod single;
mod tiles;
mod upcoming;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice_mut};

use self::lanes::InLanes;
use self::single::Single;
use super::Isa;
use super::simd::{InRegisters, with_vectors};
use super::transpose::transpose;
use crate::error::Result;
use crate::tensor::check_room;

trait Float: rustfft::FftNum + Pod + Default + InRegisters {
    fn of(value: f64) -> Self {
        Self::from_f64(value).expect("a float")
    }
}

impl Float for f32 {}
impl Float for f64 {}

#[derive(Clone, Copy, Debug)]
pub struct Transform {
    pub length: usize,
    pub is_inverse: bool,
    /// Whether the signal is real, which it can be only along the last axis.
    pub is_real: bool,
}

impl Transform {
    /// Fails if there is no memory for rustfft's tables of complex numbers of this size, where rustfft would abort.
    pub fn check_tables(self, complex_bytes: usize) -> Result<()> {
        let without = |mut rest: usize, factor| {
            while rest > 1 && rest.is_multiple_of(factor) {
                rest /= factor;
            }
            rest
        };
        // What small factors leave may become a convolution of up to four times its length, with three arrays of that size.
        let awkward = [2, 3, 5, 7].into_iter().fold(self.length, without);
        let numbers = self.length.saturating_mul(3).saturating_add(awkward.saturating_mul(12));
        check_room(numbers.saturating_mul(complex_bytes)).map_err(|error| {
            error!(OutOfMemory, "{error} for the tables of an FFT of length {}", self.length)
        })
    }
}

/// A transform with its tables, which follow from the layout.
#[derive(Clone, derive_more::Debug)]
#[debug("Fft({layout:?})")]
pub struct Fft {
    pub layout: FftLayout,
    kernel: Arc<dyn Kernel>,
}

#[derive(Clone, Copy, Debug)]
pub struct FftLayout {
    pub isa: Isa,
    pub transform: Transform,
    /// The product of the extents before the axis.
    pub outer: usize,
    /// The product of the extents after the axis.
    pub inner: usize,
    /// How many transforms a row of the dispatch has.
    pub width: usize,
    /// The size of a real number.
    pub number_bytes: usize,
    /// If the transforms run one at a time, how many real numbers of scratch memory the plan has for them.
    pub scratch: Option<usize>,
}

trait Kernel: Send + Sync {
    /// Returns the size of the workspace, in real numbers.
    fn workspace(&self, layout: &FftLayout) -> usize;

    /// # Safety
    /// As for [`Fft::run`].
    unsafe fn run(&self, layout: &FftLayout, arrays: [*mut u8; 2], row: usize, workspace: *mut u8);
}

impl Fft {
    /// Computes the tables for transforms that run in lanes.
    pub fn in_lanes(layout: FftLayout) -> Result<Self> {
        fn fft<T: Float>(layout: FftLayout) -> Fft {
            Fft { layout, kernel: Arc::new(InLanes::<T>::new(layout.transform)) }
        }
        layout.transform.check_tables(2 * layout.number_bytes)?;
        Ok(if layout.number_bytes == 4 { fft::<f32>(layout) } else { fft::<f64>(layout) })
    }

    /// Computes the tables for transforms that run one at a time. A layout without scratch memory gets what they need.
    pub fn one_at_a_time(layout: FftLayout) -> Result<Self> {
        fn fft<T: Float>(layout: FftLayout) -> Fft {
            let single = Single::<T>::new(layout.transform);
            Fft {
                layout: FftLayout { scratch: layout.scratch.or(Some(single.scratch())), ..layout },
                kernel: Arc::new(single),
            }
        }
        layout.transform.check_tables(2 * layout.number_bytes)?;
        Ok(if layout.number_bytes == 4 { fft::<f32>(layout) } else { fft::<f64>(layout) })
    }

    pub fn rows(&self) -> usize {
        let FftLayout { outer, inner, width, .. } = self.layout;
        if inner > 1 { outer * inner.div_ceil(width) } else { outer.div_ceil(width) }
    }

    pub fn workspace_bytes(&self) -> usize {
        self.kernel.workspace(&self.layout) * self.layout.number_bytes
    }

    /// # Safety
    /// `pointers` are the input and the result, and nothing else uses the workspace or the rows' results.
    pub(crate) unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>, workspace: *mut u8) {
        // SAFETY: passed on from the caller.
        rows.for_each(|row| unsafe {
            self.kernel.run(&self.layout, [pointers[0], pointers[1]], row, workspace)
        });
    }
}

impl FftLayout {
    /// Returns how many real numbers one transform's input has, and how many its result has.
    pub fn numbers(&self) -> [usize; 2] {
        let Transform { length, is_inverse, is_real } = self.transform;
        let [signal, spectrum] = if is_real { [length, 2 * (length / 2 + 1)] } else { [2 * length; 2] };
        if is_inverse { [spectrum, signal] } else { [signal, spectrum] }
    }

    /// Returns where a row's first transform starts in each array, and how many transforms the row has.
    fn locate<T>(&self, arrays: [*mut u8; 2], row: usize) -> ([*mut T; 2], usize) {
        let (strips, numbers) = (self.inner.div_ceil(self.width), self.numbers());
        let (before, within) =
            if self.inner > 1 { (row / strips, row % strips * self.width) } else { (row * self.width, 0) };
        let start = |side: usize| {
            arrays[side].cast::<T>().wrapping_add(before * self.inner * numbers[side] + 2 * within)
        };
        let left = if self.inner > 1 { self.inner - within } else { self.outer - before };
        ([start(0), start(1)], self.width.min(left))
    }
}

impl<T: Float> Kernel for InLanes<T> {
    fn workspace(&self, layout: &FftLayout) -> usize {
        2 * self.elements() * layout.isa.vector_bytes() / size_of::<T>()
    }

    unsafe fn run(&self, layout: &FftLayout, arrays: [*mut u8; 2], row: usize, workspace: *mut u8) {
        // SAFETY: passed on from the caller.
        unsafe { with_vectors(layout.isa, tiles::Row { plan: self, layout, arrays, row, workspace }) }
    }
}

impl<T: Float> Kernel for Single<T> {
    /// The workspace holds copies of the inputs, which a transform overwrites, room for a result that is yet to be put
    /// in place, and rustfft's scratch.
    fn workspace(&self, layout: &FftLayout) -> usize {
        (layout.width + usize::from(layout.inner > 1)) * layout.numbers()[0].next_multiple_of(2)
            + layout.scratch.unwrap_or(0)
    }

    unsafe fn run(&self, layout: &FftLayout, arrays: [*mut u8; 2], row: usize, workspace: *mut u8) {
        let (([from, to], count), [read, written]) = (layout.locate::<T>(arrays, row), layout.numbers());
        let (FftLayout { isa, transform, inner, .. }, length) = (*layout, layout.transform.length);
        let transformed = |from: &mut [T], to: &mut [T], scratch: &mut [T]| {
            Single::run(self, from, to, scratch);
            if transform.is_inverse {
                let scale = T::of(1.0 / length as f64);
                to.iter_mut().for_each(|number| *number = *number * scale);
            }
        };
        // SAFETY: the workspace has that size, and the row's transforms are inside both arrays.
        unsafe {
            let all = std::slice::from_raw_parts_mut(workspace.cast::<T>(), self.workspace(layout));
            let (rows, scratch) = all.split_at_mut(all.len() - layout.scratch.unwrap_or(0));
            if inner == 1 {
                from.copy_to_nonoverlapping(rows.as_mut_ptr(), read);
                return transformed(&mut rows[..read], std::slice::from_raw_parts_mut(to, written), scratch);
            }
            let inputs = cast_slice_mut::<T, [T; 2]>(&mut rows[read..]).as_mut_ptr();
            transpose(isa, from.cast(), [1, inner as isize], inputs, length as isize, [count, length]);
            for own in 0..count {
                let (result, input) = rows[own * read..][..2 * read].split_at_mut(read);
                transformed(input, result, scratch);
            }
            let results = rows.as_ptr().cast::<[T; 2]>();
            transpose(isa, results, [1, length as isize], to.cast(), inner as isize, [length, count]);
        }
    }
}
