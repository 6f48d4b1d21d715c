//! Fourier transforms along one axis of an array. Many short ones run side by side in the lanes of vectors, which also
//! suits an axis that is not the last. Any others run one at a time.

mod lanes;
mod single;

use std::ops::Range;

use bytemuck::{Pod, cast_slice_mut};

pub use self::lanes::LANES;
use self::lanes::{Element, InLanes};
use self::single::Single;
use super::Isa;
use super::simd::{arch, with_features};
use super::transpose::transpose;
use crate::error::Result;
use crate::tensor::check_room;

trait Float: rustfft::FftNum + Pod {
    fn of(value: f64) -> Self {
        Self::from_f64(value).expect("a float")
    }

    /// Runs [`InLanes::transform`] with the registers of `isa`, which the CPU must have.
    unsafe fn in_lanes<'a>(
        isa: Isa,
        plan: &InLanes<Self>,
        x: Tile<'a, Self>,
        spare: Tile<'a, Self>,
    ) -> Tile<'a, Self>;
}

type Tile<'a, T> = &'a mut [Element<T>];

macro_rules! float {
    ($float:ty, $baseline:ty, [$($isa:ident $vector:ident $features:literal),*]) => {
        impl Float for $float {
            unsafe fn in_lanes<'a>(isa: Isa, plan: &InLanes<Self>, x: Tile<'a, Self>, spare: Tile<'a, Self>) -> Tile<'a, Self> {
                match isa {
                    $(#[cfg(target_arch = "x86_64")]
                    Isa::$isa => {
                        #[target_feature(enable = $features)]
                        unsafe fn run<'a>(plan: &InLanes<$float>, x: Tile<'a, $float>, spare: Tile<'a, $float>) -> Tile<'a, $float> {
                            // SAFETY: passed on from the caller.
                            unsafe { plan.transform::<std::arch::x86_64::$vector>(x, spare) }
                        }
                        // SAFETY: as above.
                        unsafe { run(plan, x, spare) }
                    })*
                    // SAFETY: every CPU has these.
                    _ => unsafe { plan.transform::<$baseline>(x, spare) },
                }
            }
        }
    };
}

float!(f32, arch::BaselineF32, [Avx512 __m512 "avx512f", Avx2 __m256 "avx2,fma"]);
float!(f64, arch::BaselineF64, [Avx512 __m512d "avx512f", Avx2 __m256d "avx2,fma"]);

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
#[derive(derive_more::Debug)]
#[debug("Fft({layout:?})")]
pub struct Fft {
    pub layout: FftLayout,
    kernel: Box<dyn Kernel>,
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
    /// Computes the tables for transforms that run in lanes. Returns `None` if their length has a large prime factor.
    pub fn in_lanes(layout: FftLayout) -> Result<Option<Self>> {
        fn fft<T: Float>(layout: FftLayout) -> Option<Fft> {
            Some(Fft { layout, kernel: Box::new(InLanes::<T>::new(layout.transform)?) })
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
                kernel: Box::new(single),
            }
        }
        layout.transform.check_tables(2 * layout.number_bytes)?;
        Ok(if layout.number_bytes == 4 { fft::<f32>(layout) } else { fft::<f64>(layout) })
    }

    pub fn rows(&self) -> usize {
        let FftLayout { outer, inner, width, .. } = self.layout;
        if inner > 1 { outer * inner.div_ceil(width) } else { outer.div_ceil(width) }
    }

    pub(crate) fn workspace_bytes(&self) -> usize {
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
        2 * LANES * layout.numbers()[0].max(layout.numbers()[1])
    }

    unsafe fn run(&self, layout: &FftLayout, arrays: [*mut u8; 2], row: usize, workspace: *mut u8) {
        let (([from, to], count), [read, written]) = (layout.locate::<T>(arrays, row), layout.numbers());
        let (isa, stride) = (layout.isa, 2 * layout.inner);
        // SAFETY: the workspace has that size, and the row's transforms are inside both arrays.
        unsafe {
            let tiles = std::slice::from_raw_parts_mut(workspace.cast::<Element<T>>(), read.max(written));
            let (tile, spare) = tiles.split_at_mut(tiles.len() / 2);
            if count < LANES {
                // Stale values in the unused lanes might be subnormal, which is slow.
                tile.fill([[T::zero(); LANES]; 2]);
            }
            with_features(
                isa,
                #[inline(always)]
                || {
                    if layout.inner == 1 {
                        let tile = tile.as_mut_ptr().cast();
                        transpose(isa, from, [1, read as isize], tile, LANES as isize, [read, count]);
                    }
                    for (position, [re, im]) in
                        tile.iter_mut().enumerate().take(if layout.inner > 1 { read } else { 0 })
                    {
                        let from = from.add(position * stride).cast::<[T; 2]>();
                        let mut pairs = [[T::zero(); 2]; LANES];
                        if count == LANES {
                            pairs = from.cast::<[_; LANES]>().read()
                        } else {
                            from.copy_to(pairs.as_mut_ptr(), count)
                        }
                        for lane in 0..LANES {
                            [re[lane], im[lane]] = pairs[lane];
                        }
                    }
                    let result = T::in_lanes(isa, self, tile, spare);
                    if layout.inner == 1 {
                        let (result, strides) = (result.as_ptr().cast(), [1, LANES as isize]);
                        return transpose(isa, result, strides, to, written as isize, [count, written]);
                    }
                    for (position, [re, im]) in result.iter().enumerate() {
                        let (to, mut pairs) =
                            (to.add(position * stride).cast::<[T; 2]>(), [[T::zero(); 2]; LANES]);
                        for lane in 0..LANES {
                            pairs[lane] = [re[lane], im[lane]];
                        }
                        if count == LANES {
                            to.cast::<[_; LANES]>().write(pairs)
                        } else {
                            to.copy_from(pairs.as_ptr(), count)
                        }
                    }
                },
            )
        }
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
