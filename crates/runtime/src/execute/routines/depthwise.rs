//! Convolutions of each feature by itself, in `f32`, with the features along the vectors.

use std::ops::Range;

use super::simd::{Floats, Vectorized, unrolled, with_vectors};
use super::sliding::slide;
use super::{Axis, BaseAddress, Borders, Isa, Place, Segment, extent, offsets};

/// The routine needs at least this many features, which fill the widest vector.
pub const FEWEST_FEATURES: usize = 16;
/// This many neighbouring pixels share the registers that hold the weights.
const PIXELS: usize = 4;
/// This many features of a line's inputs and weights stay in the L1 cache.
const FEATURES: usize = 128;

/// A depthwise convolution. Strides and offsets are those of the input, the weights and the result, which are all dense
/// along the features.
#[derive(Clone, Debug)]
pub struct Depthwise {
    pub isa: Isa,
    pub origins: [BaseAddress; 3],
    /// The last of these axes is a line of pixels. Each line is a row of the dispatch.
    pub pixels: Vec<Axis<3>>,
    pub features: usize,
    /// The window's taps, each as a segment of one element.
    pub taps: Vec<Segment>,
    pub borders: Option<Borders>,
}

impl Depthwise {
    pub fn rows(&self) -> usize {
        extent(&self.pixels[..self.pixels.len() - 1])
    }

    /// # Safety
    /// `pointers` are those of the nest's operands, and nothing else uses the rows' results.
    pub(crate) unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>) {
        // SAFETY: passed on from the caller.
        unsafe {
            let origins = self.origins.each_ref().map(|origin| origin.locate::<f32>(pointers));
            with_vectors(self.isa, Lines { convolution: self, origins, rows })
        }
    }
}

struct Lines<'a> {
    convolution: &'a Depthwise,
    origins: [*mut f32; 3],
    rows: Range<usize>,
}

/// A tap's input for the first pixel and the stride to the next, and its weights.
type Tap = (*const f32, isize, *const f32);

impl Vectorized for Lines<'_> {
    #[inline(always)]
    unsafe fn run<V: Floats>(self) {
        // SAFETY: passed on from the caller.
        if unsafe { slide::<V>(self.convolution, self.origins, self.rows.clone()) } {
            return;
        }
        let (Depthwise { pixels, features, taps, borders, .. }, [input, weights, result]) =
            (self.convolution, self.origins);
        let line = pixels[pixels.len() - 1];
        let step = borders.as_ref().map_or([0; 3], |borders| borders.rows[pixels.len() - 1].strides);
        let (zeros, mut located, mut runs) =
            (vec![0f32; *features], Vec::<Tap>::with_capacity(5 * taps.len()), Vec::new());
        for row in self.rows {
            located.clear();
            runs.clear();
            let start = offsets(pixels, row * line.extent);
            let first = borders.as_ref().map_or([0; 3], |it| it.place(row * line.extent));
            let is_inside = |pixel: usize, tap: Place| {
                let place = [0, 1, 2].map(|axis| first[axis] + pixel as isize * step[axis]);
                borders.as_ref().is_none_or(|borders| borders.contains(place, tap))
            };
            let mut pixel = 0;
            while pixel < line.extent {
                // This finds the run of pixels, from this one on, for which the same taps are inside the borders.
                let mut end = line.extent;
                for tap in taps {
                    let is_read = is_inside(pixel, tap.tap);
                    if is_read {
                        while !is_inside(end - 1, tap.tap) {
                            end -= 1;
                        }
                    } else if let Some(entry) = (pixel + 1..end).find(|&later| is_inside(later, tap.tap)) {
                        end = entry;
                    }
                    let from =
                        input.wrapping_offset(start[0] + pixel as isize * line.strides[0] + tap.offsets[0]);
                    let (from, stride) =
                        if is_read { (from.cast_const(), line.strides[0]) } else { (zeros.as_ptr(), 0) };
                    located.push((from, stride, weights.wrapping_offset(tap.offsets[1])));
                }
                let to = result.wrapping_offset(start[2] + pixel as isize * line.strides[2]);
                runs.push((end - pixel, to));
                pixel = end;
            }
            let parts = (*features / FEATURES).max(1);
            for part in 0..parts {
                let own = part * FEATURES..if part + 1 == parts { *features } else { (part + 1) * FEATURES };
                for (taps, &(pixels, to)) in located.chunks(taps.len()).zip(&runs) {
                    // SAFETY: the compiler has shown that what is inside the borders is in bounds.
                    unsafe { convolve_run::<V>(taps, pixels, own.clone(), to, line.strides[2]) };
                }
            }
        }
    }
}

/// The last tile along each axis is moved back to end with it, so it may overlap the one before.
#[inline(always)]
unsafe fn convolve_run<V: Floats>(
    taps: &[Tap],
    pixels: usize,
    features: Range<usize>,
    to: *mut f32,
    stride: isize,
) {
    macro_rules! in_tiles {
        ($pixels:expr, $vectors:expr) => {
            for pixel in (0..pixels).step_by($pixels) {
                let pixel = pixel.min(pixels - $pixels) as isize;
                for feature in features.clone().step_by($vectors * V::LANES) {
                    let feature = feature.min(features.end - $vectors * V::LANES);
                    // SAFETY: passed on from the caller.
                    unsafe { tile::<V, { $pixels }, $vectors>(taps, pixel, feature, to, stride) };
                }
            }
        };
    }
    match (pixels, features.len() / V::LANES) {
        (PIXELS.., 2..) => in_tiles!(PIXELS, 2),
        (PIXELS.., _) => in_tiles!(PIXELS, 1),
        (3, 2..) => in_tiles!(3, 2),
        (_, 4..) => in_tiles!(1, 4),
        (_, 2..) => in_tiles!(1, 2),
        _ => in_tiles!(1, 1),
    }
}

#[inline(always)]
unsafe fn tile<V: Floats, const WIDTH: usize, const VECTORS: usize>(
    taps: &[Tap],
    first: isize,
    feature: usize,
    to: *mut f32,
    to_stride: isize,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        let mut sums = [[V::splat(0.0); VECTORS]; WIDTH];
        for &(from, stride, weights) in taps {
            let from = from.offset(first * stride).add(feature);
            unrolled!(vector < VECTORS => {
                let weight = V::load(weights.add(feature + vector * V::LANES));
                unrolled!(pixel < WIDTH => {
                    let input = V::load(from.offset(pixel as isize * stride).add(vector * V::LANES));
                    sums[pixel][vector] = input.mul_add(weight, sums[pixel][vector]);
                });
            });
        }
        unrolled!(pixel < WIDTH => {
            let to = to.offset((first + pixel as isize) * to_stride).add(feature);
            unrolled!(vector < VECTORS => { sums[pixel][vector].store(to.add(vector * V::LANES)) });
        });
    }
}
