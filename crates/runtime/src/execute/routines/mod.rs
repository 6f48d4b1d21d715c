//! Routines that are built ahead of time, so that they cost no compile time.

mod address;
mod arithmetic;
mod borders;
mod depthwise;
mod fft;
mod gemm;
mod linalg;
mod microkernel;
mod packing;
mod rank;
mod simd;
mod transpose;
mod winograd;

pub use address::{BaseAddress, Shift};
pub use arithmetic::Arithmetic;
pub use borders::{Borders, Place};
pub use depthwise::{Depthwise, FEWEST_FEATURES};
pub use fft::{Fft, FftLayout, LANES as FFT_LANES, Transform};
pub use gemm::{Gemm, MOST_STRIPS, Reading};
pub use linalg::{Linalg, Part, Routine};
pub use microkernel::{Segment, TILE_ROWS, panel_bytes};
pub use rank::Rank;
pub use simd::Isa;
pub use transpose::Transpose;
pub use winograd::{WINOGRAD_POINTS, Winograd, WinogradSide, WinogradTile, WinogradTransform};

pub const CACHE_LINE: usize = 64;

/// A loop over two or three arrays, with each one's stride in elements.
#[derive(Clone, Copy, Debug)]
pub struct Axis<const N: usize> {
    pub extent: usize,
    pub strides: [isize; N],
}

/// Returns each array's offset at the point whose row-major position is `position`.
pub fn offsets<const N: usize>(axes: &[Axis<N>], mut position: usize) -> [isize; N] {
    let mut offsets = [0; N];
    for (depth, axis) in axes.iter().enumerate().rev() {
        let step = if depth == 0 { position } else { position % axis.extent };
        position = if depth == 0 { 0 } else { position / axis.extent };
        offsets.iter_mut().zip(axis.strides).for_each(|(offset, stride)| *offset += step as isize * stride);
    }
    offsets
}

/// Returns the [`offsets`] of `COUNT` consecutive points, without a division for each. Those beyond `points` repeat the
/// last.
#[inline(always)]
fn offsets_from<const COUNT: usize>(axes: &[Axis<3>], points: std::ops::Range<usize>) -> [[isize; 3]; COUNT] {
    let (inner, mut current) = (axes[axes.len() - 1], offsets(axes, points.start));
    let mut along = if axes.len() == 1 { points.start } else { points.start % inner.extent };
    let mut all = [current; COUNT];
    for (step, slot) in all.iter_mut().enumerate().skip(1) {
        if step < points.len() {
            along += 1;
            current = [0, 1, 2].map(|i| current[i] + inner.strides[i]);
            if along == inner.extent {
                (along, current) = (0, offsets(axes, points.start + step));
            }
        }
        *slot = current;
    }
    all
}

pub fn extent<const N: usize>(axes: &[Axis<N>]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}
