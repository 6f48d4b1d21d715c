//! Depthwise windows whose rows slide along a line of pixels, so that neighbouring results share what they load.

use std::ops::Range;

use super::simd::Floats;
use super::{Depthwise, Place, Segment, offsets};

/// This many results are in registers, beside a row of the window. It divides the sides of most networks' images.
const PIXELS: usize = 7;

/// Returns whether the window is of a shape that slides, in which case the rows have been computed.
///
/// # Safety
/// The CPU has `V`. The origins are the convolution's, and nothing else uses the rows' results.
#[inline(always)]
pub(super) unsafe fn slide<V: Floats>(
    convolution: &Depthwise,
    origins: [*mut f32; 3],
    rows: Range<usize>,
) -> bool {
    macro_rules! shapes {
        ($(($width:literal, $stride:literal))*) => {$(
            if let Some(window) = Window::<$width, $stride>::of(convolution) {
                // SAFETY: passed on from the caller.
                unsafe { window.run::<V>(origins, rows) };
                return true;
            }
        )*};
    }
    shapes!((7, 1)(5, 1)(5, 2)(3, 1)(3, 2));
    false
}

/// A window with `WIDTH` neighbouring taps in each row, which moves `STRIDE` of them from pixel to pixel.
struct Window<'a, const WIDTH: usize, const STRIDE: usize> {
    convolution: &'a Depthwise,
    /// The input's stride from tap to tap.
    gap: isize,
    /// The padded axis that the line runs along, if it is one.
    axis: Option<usize>,
}

/// A row of the window: its first tap's input for the line's first pixel, or `None` if it is beyond the borders, and its taps.
type Row<'a, const WIDTH: usize> = (Option<*const f32>, &'a [Segment; WIDTH]);

impl<'a, const WIDTH: usize, const STRIDE: usize> Window<'a, WIDTH, STRIDE> {
    /// The inputs that one row of the window meets in a tile.
    const SPAN: usize = (PIXELS - 1) * STRIDE + WIDTH;

    #[inline(always)]
    fn of(convolution @ Depthwise { pixels, taps, borders, .. }: &'a Depthwise) -> Option<Self> {
        let (line, (rows @ [first, ..], [])) = (pixels[pixels.len() - 1], taps.as_chunks::<WIDTH>()) else {
            return None;
        };
        let gap = first[1].offsets[0] - first[0].offsets[0];
        let step = borders.as_ref().map_or([0; 3], |borders| borders.rows[pixels.len() - 1].strides);
        let axis = step.iter().position(|&moved| moved != 0);
        let unit: Place = [0, 1, 2].map(|other| isize::from(Some(other) == axis));
        let is_even = |row: &[Segment; WIDTH]| {
            axis.is_none_or(|axis| row[0].tap[axis] == first[0].tap[axis])
                && (0..).zip(row).all(|(at, tap)| {
                    tap.offsets[0] == row[0].offsets[0] + at * gap
                        && tap.tap == [0, 1, 2].map(|axis| row[0].tap[axis] + at * unit[axis])
                })
        };
        let slides = line.extent >= PIXELS
            && line.strides[0] == STRIDE as isize * gap
            && step == unit.map(|moved| moved * STRIDE as isize)
            && rows.iter().all(is_even);
        slides.then_some(Self { convolution, gap, axis })
    }

    #[inline(always)]
    unsafe fn run<V: Floats>(&self, [input, weights, result]: [*mut f32; 3], lines: Range<usize>) {
        let Depthwise { pixels, features, taps, borders, .. } = self.convolution;
        let (line, mut rows) = (pixels[pixels.len() - 1], smallvec::SmallVec::<[Row<WIDTH>; 8]>::new());
        for number in lines {
            let start = offsets(pixels, number * line.extent);
            let placed = borders.as_ref().map(|it| (it, it.place(number * line.extent)));
            // These are the inputs along the line that lie inside the borders, counted from the first tap of the first pixel.
            let inside = match (placed, self.axis) {
                (Some((borders, place)), Some(axis)) => {
                    let first = place[axis] + taps[0].tap[axis];
                    -first..borders.extents[axis] - first
                }
                _ => 0..isize::MAX,
            };
            rows.clear();
            for row in taps.as_chunks::<WIDTH>().0 {
                let is_inside = placed.is_none_or(|(borders, mut place)| {
                    self.axis.inspect(|&axis| place[axis] = -row[0].tap[axis]);
                    borders.contains(place, row[0].tap)
                });
                rows.push((
                    is_inside.then(|| input.wrapping_offset(start[0] + row[0].offsets[0]).cast_const()),
                    row,
                ));
            }
            // The last tile along each axis is moved back to end with it, so it may overlap the one before.
            for tile in 0..line.extent.div_ceil(PIXELS) {
                let pixel = (tile * PIXELS).min(line.extent - PIXELS) as isize;
                let first = pixel * STRIDE as isize;
                let below =
                    |end: isize| (1u32 << end.saturating_sub(first).clamp(0, Self::SPAN as isize)) - 1;
                let (read, to) =
                    (below(inside.end) & !below(inside.start), start[2] + pixel * line.strides[2]);
                for vector in 0..features.div_ceil(V::LANES) {
                    let feature = (vector * V::LANES).min(features - V::LANES);
                    // SAFETY: the compiler has shown that what is inside the borders is in bounds.
                    unsafe {
                        let sums = self.tile::<V>(
                            &rows,
                            first * self.gap + feature as isize,
                            weights.add(feature),
                            read,
                        );
                        for (step, sum) in (0..).zip(sums) {
                            sum.store(result.offset(to + step * line.strides[2]).add(feature));
                        }
                    }
                }
            }
        }
    }

    /// `read` has a bit for each input of a row, which is clear if that is padding. Padding is multiplied like the rest, since
    /// it makes NaN of an infinite weight.
    #[inline(always)]
    unsafe fn tile<V: Floats>(
        &self,
        rows: &[Row<WIDTH>],
        offset: isize,
        weights: *const f32,
        read: u32,
    ) -> [V; PIXELS] {
        // SAFETY: passed on from the caller.
        unsafe {
            let (zero, gap) = (V::splat(0.0), self.gap);
            let mut sums = [zero; PIXELS];
            for &(from, taps) in rows {
                let mut factors = [zero; WIDTH];
                for (factor, tap) in factors.iter_mut().zip(taps) {
                    *factor = V::load(weights.offset(tap.offsets[1]));
                }
                let (mut from, read) = from.map_or((weights, 0), |from| (from.wrapping_offset(offset), read));
                macro_rules! inputs {
                    ($($at:literal)*) => {$(
                        if $at < Self::SPAN {
                            let input = if read & 1 << $at != 0 { V::load(from) } else { zero };
                            from = from.wrapping_offset(gap);
                            for (pixel, sum) in sums.iter_mut().enumerate() {
                                if let Some(factor) = factors.get(usize::wrapping_sub($at, pixel * STRIDE)) {
                                    *sum = input.mul_add(*factor, *sum);
                                }
                            }
                        }
                    )*};
                }
                const { assert!(Self::SPAN <= 17) };
                inputs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
                _ = from;
            }
            sums
        }
    }
}
