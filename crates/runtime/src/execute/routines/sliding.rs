//! Depthwise windows whose rows slide along a line of pixels, so that neighbouring results share what they load.

use std::ops::Range;

use smallvec::SmallVec;

use super::simd::{Floats, prefetch};
use super::{CACHE_LINE, Depthwise, Place, Segment, extent, offsets};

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

/// The most inputs that one row of a window meets in a tile.
const LONGEST_SPAN: usize = 17;
/// An input of this size has left the nearer caches by the time that it is read.
const FETCHED_BYTES: usize = 1 << 20;

/// The first feature of each input that a row of the window meets in a tile, and of each of that row's weights. An input beyond
/// the borders is a run of zeros, so the inner loop has no branch. Those are multiplied like the rest, since they make NaN of an
/// infinite weight.
#[derive(Clone, Copy)]
struct Row<const WIDTH: usize> {
    inputs: [*const f32; LONGEST_SPAN],
    weights: [*const f32; WIDTH],
}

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
        let (line, taps, zeros) =
            (pixels[pixels.len() - 1], taps.as_chunks::<WIDTH>().0, vec![0f32; *features]);
        let row = |taps: &[Segment; WIDTH]| Row {
            inputs: [zeros.as_ptr(); _],
            weights: taps.each_ref().map(|tap| weights.wrapping_offset(tap.offsets[1]).cast_const()),
        };
        let mut rows: SmallVec<[Row<WIDTH>; 7]> = taps.iter().map(row).collect();
        let is_fetched = extent(pixels) * features * STRIDE * STRIDE * size_of::<f32>() >= FETCHED_BYTES;
        // For each row of the window, this is its first tap's input for the line's first pixel, unless that row is outside.
        let mut starts = SmallVec::<[Option<*const f32>; 7]>::new();
        for number in lines {
            let start = offsets(pixels, number * line.extent);
            let placed = borders.as_ref().map(|it| (it, it.place(number * line.extent)));
            // These are the inputs along the line that lie inside the borders, counted from the first tap of the first pixel.
            let inside = match (placed, self.axis) {
                (Some((borders, place)), Some(axis)) => {
                    let first = place[axis] + taps[0][0].tap[axis];
                    -first..borders.extents[axis] - first
                }
                _ => isize::MIN..isize::MAX,
            };
            starts.clear();
            for row in taps {
                let is_inside = placed.is_none_or(|(borders, mut place)| {
                    self.axis.inspect(|&axis| place[axis] = -row[0].tap[axis]);
                    borders.contains(place, row[0].tap)
                });
                starts.push(
                    is_inside.then(|| input.wrapping_offset(start[0] + row[0].offsets[0]).cast_const()),
                );
            }
            // The last tile along each axis is moved back to end with it, so it may overlap the one before.
            for tile in 0..line.extent.div_ceil(PIXELS) {
                let pixel = (tile * PIXELS).min(line.extent - PIXELS) as isize;
                let first = pixel * STRIDE as isize;
                for (row, start) in rows.iter_mut().zip(&starts) {
                    for (at, input) in (first..).zip(&mut row.inputs[..Self::SPAN]) {
                        let own = start.filter(|_| inside.contains(&at));
                        *input = own.map_or(zeros.as_ptr(), |start| start.wrapping_offset(at * self.gap));
                    }
                }
                let (rows, to) = (&rows[..], result.wrapping_offset(start[2] + pixel * line.strides[2]));
                for vector in 0..features.div_ceil(V::LANES) {
                    let feature = (vector * V::LANES).min(features - V::LANES);
                    if is_fetched {
                        Self::fetch_next_tile::<V>(rows, vector);
                    }
                    // SAFETY: the compiler has shown that what is inside the borders is in bounds.
                    unsafe {
                        for (step, sum) in (0..).zip(Self::tile::<V>(rows, feature)) {
                            sum.store(to.offset(step * line.strides[2]).add(feature));
                        }
                    }
                }
            }
        }
    }

    /// Fetches one vector's share of the inputs that follow a tile, in the rows that the line above has not read. The CPU
    /// cannot foresee them, since a tile goes through its inputs a vector of each pixel at a time.
    #[inline(always)]
    fn fetch_next_tile<V: Floats>(rows: &[Row<WIDTH>], vector: usize) {
        let share = PIXELS * STRIDE * size_of::<V>();
        for row in &rows[rows.len().saturating_sub(STRIDE)..] {
            for line in 0..share.div_ceil(CACHE_LINE) {
                let last = row.inputs[Self::SPAN - 1].cast::<u8>();
                prefetch(last.wrapping_add(vector * share + line * CACHE_LINE));
            }
        }
    }

    #[inline(always)]
    unsafe fn tile<V: Floats>(rows: &[Row<WIDTH>], feature: usize) -> [V; PIXELS] {
        // SAFETY: passed on from the caller.
        unsafe {
            let mut sums = [V::splat(0.0); PIXELS];
            for row in rows {
                let mut factors = [V::splat(0.0); WIDTH];
                for (factor, weights) in factors.iter_mut().zip(row.weights) {
                    *factor = V::load(weights.add(feature));
                }
                macro_rules! inputs {
                    ($($at:literal)*) => {$(
                        if $at < Self::SPAN {
                            let input = V::load(row.inputs[$at].add(feature));
                            for (pixel, sum) in sums.iter_mut().enumerate() {
                                if let Some(factor) = factors.get(usize::wrapping_sub($at, pixel * STRIDE)) {
                                    *sum = input.mul_add(*factor, *sum);
                                }
                            }
                        }
                    )*};
                }
                const { assert!(Self::SPAN <= LONGEST_SPAN) };
                inputs!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16);
            }
            sums
        }
    }
}
