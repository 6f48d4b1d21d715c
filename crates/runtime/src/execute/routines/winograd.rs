//! The transforms of Winograd's 3 × 3 convolution, in `f32`, with the features along the vectors.
//!
//! Both evaluate the matrices of [`WinogradTile`], sharing the terms that the points `±p` have in common.

use std::ops::Range;

use super::Isa;
use super::simd::{Floats, Vectorized, unrolled, with_vectors};

/// How many features go through both passes together.
const FEATURES: usize = 64;
const A: f32 = WINOGRAD_POINTS[0] as f32;
const B: f32 = WINOGRAD_POINTS[1] as f32;

/// Besides 0 and infinity, a tile of four uses these points and their negatives. They round less than 1 and 2 do.
pub const WINOGRAD_POINTS: [f64; 2] = [0.625, 1.5];

/// The side of a tile of the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WinogradTile {
    Two = 2,
    Four = 4,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WinogradSide {
    /// The transform from an image to `[points, tiles, features]`.
    Input,
    /// The transform from `[points, tiles, features]` to an image.
    Output,
}

#[derive(Clone, Copy, Debug)]
pub struct WinogradTransform {
    pub side: WinogradSide,
    pub tile: WinogradTile,
    /// Batch, height, width and features.
    pub image: [usize; 4],
    /// How many tiles there are down the image, and how many across.
    pub tiles: [usize; 2],
    /// The zeros above the image, and those to its left.
    pub before: [usize; 2],
}

/// A row of the dispatch is one tile. The first operand is read, and the second written.
#[derive(Clone, Debug)]
pub struct Winograd {
    pub isa: Isa,
    pub transform: WinogradTransform,
}

impl Winograd {
    /// # Safety
    /// `pointers` are those of arrays of the transform's shapes, and nothing else uses the rows' results.
    pub(crate) unsafe fn run(&self, pointers: &[*mut u8], rows: Range<usize>) {
        let tiles =
            Tiles { transform: &self.transform, from: pointers[0].cast(), to: pointers[1].cast(), rows };
        // SAFETY: passed on from the caller.
        unsafe { with_vectors(self.isa, tiles) }
    }
}

struct Tiles<'a> {
    transform: &'a WinogradTransform,
    from: *mut f32,
    to: *mut f32,
    rows: Range<usize>,
}

impl Vectorized for Tiles<'_> {
    #[inline(always)]
    unsafe fn run<V: Floats>(self) {
        // SAFETY: passed on from the caller.
        unsafe {
            match (self.transform.side, self.transform.tile) {
                (WinogradSide::Input, WinogradTile::Two) => self.each::<V, 4, 4>(),
                (WinogradSide::Input, WinogradTile::Four) => self.each::<V, 6, 6>(),
                (WinogradSide::Output, WinogradTile::Two) => self.each::<V, 4, 2>(),
                (WinogradSide::Output, WinogradTile::Four) => self.each::<V, 6, 4>(),
            }
        }
    }
}

impl Tiles<'_> {
    /// Transforms each tile of `IN` by `IN` elements into one of `OUT` by `OUT`.
    #[inline(always)]
    unsafe fn each<V: Floats, const IN: usize, const OUT: usize>(&self) {
        let WinogradTransform {
            image: [batch, height, width, features], tiles: [down, across], before, ..
        } = *self.transform;
        let (zeros, mut discarded) = ([0f32; FEATURES], [0f32; FEATURES]);
        let mut halfway = [[[0f32; FEATURES]; IN]; OUT];
        for tile in self.rows.clone() {
            let (image, top, left) = (tile / (down * across), tile / across % down, tile % across);
            let pixel = |i: usize, j: usize| {
                let y = (top * (IN - 2) + i).checked_sub(before[0]).filter(|&y| y < height)?;
                let x = (left * (IN - 2) + j).checked_sub(before[1]).filter(|&x| x < width)?;
                Some(((image * height + y) * width + x) * features)
            };
            let point = |i: usize, j: usize| Some(((i * IN + j) * batch * down * across + tile) * features);
            for first in (0..features).step_by(FEATURES) {
                // The last vector is moved back to end with the features, so it may overlap the one before.
                let first = first.min(features - V::LANES);
                let count = FEATURES.min(features - first);
                // SAFETY: pixels and points are within their arrays, and `count` features within a pixel.
                unsafe {
                    #[allow(clippy::needless_range_loop, reason = "it is a column of the tile too")]
                    for j in 0..IN {
                        let mut from = [zeros.as_ptr(); IN];
                        unrolled!(i < IN => {
                            if let Some(at) = if IN == OUT { pixel(i, j) } else { point(i, j) } {
                                from[i] = self.from.add(at + first);
                            }
                        });
                        let mut to = [std::ptr::null_mut(); OUT];
                        unrolled!(i < OUT => { to[i] = halfway[i][j].as_mut_ptr() });
                        line::<V, IN, OUT>(from, to, count);
                    }
                    for (i, row) in halfway.iter().enumerate() {
                        let mut to = [discarded.as_mut_ptr(); OUT];
                        unrolled!(j < OUT => {
                            if let Some(at) = if IN == OUT { point(i, j) } else { pixel(i, j) } {
                                to[j] = self.to.add(at + first);
                            }
                        });
                        let mut from = [std::ptr::null(); IN];
                        unrolled!(j < IN => { from[j] = row[j].as_ptr() });
                        line::<V, IN, OUT>(from, to, count);
                    }
                }
            }
        }
    }
}

/// Transforms `count` features along one axis.
#[inline(always)]
unsafe fn line<V: Floats, const IN: usize, const OUT: usize>(
    from: [*const f32; IN],
    to: [*mut f32; OUT],
    count: usize,
) {
    // SAFETY: passed on from the caller.
    unsafe {
        macro_rules! sum {
            ($x:expr $(, $factor:expr => $y:expr)+) => { $x$(.plus($factor, $y))+ };
        }
        for feature in (0..count).step_by(V::LANES) {
            let (feature, zero) = (feature.min(count - V::LANES), V::splat(0.0));
            let mut d = [zero; 6];
            unrolled!(i < IN => { d[i] = V::load(from[i].add(feature)) });
            let y = match (IN, OUT) {
                (4, 4) => [d[2].sub(d[0]), d[2].add(d[1]), d[2].sub(d[1]), d[3].sub(d[1]), zero, zero],
                (4, _) => [d[0].add(d[1]).add(d[2]), d[1].sub(d[2]).add(d[3]), zero, zero, zero, zero],
                (_, 6) => {
                    let (even_a, odd_a) = (sum!(d[4], -B * B => d[2]), sum!(d[3], -B * B => d[1]));
                    let (even_b, odd_b) = (sum!(d[4], -A * A => d[2]), sum!(d[3], -A * A => d[1]));
                    [
                        sum!(d[4], -(A * A + B * B) => d[2], A * A * B * B => d[0]),
                        sum!(even_a, A => odd_a),
                        sum!(even_a, -A => odd_a),
                        sum!(even_b, B => odd_b),
                        sum!(even_b, -B => odd_b),
                        sum!(d[5], -(A * A + B * B) => d[3], A * A * B * B => d[1]),
                    ]
                }
                _ => {
                    let (even_a, odd_a, even_b, odd_b) =
                        (d[1].add(d[2]), d[1].sub(d[2]), d[3].add(d[4]), d[3].sub(d[4]));
                    [
                        d[0].add(even_a).add(even_b),
                        sum!(zero, A => odd_a, B => odd_b),
                        sum!(zero, A * A => even_a, B * B => even_b),
                        sum!(d[5], A * A * A => odd_a, B * B * B => odd_b),
                        zero,
                        zero,
                    ]
                }
            };
            unrolled!(i < OUT => { y[i].store(to[i].add(feature)) });
        }
    }
}
