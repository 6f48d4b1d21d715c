//! Routines that are built ahead of time, so that they cost no compile time.

mod fft;
mod gemm;
mod microkernel;
mod rank;
mod scalar;
mod simd;
mod transpose;
mod view;

pub(crate) use fft::Fft;
pub(crate) use gemm::{FEW_ROWS, Gemm};
pub(crate) use rank::Rank;
pub(crate) use scalar::ScalarFunction;
pub(crate) use simd::Isa;
pub(crate) use transpose::Transpose;
pub(crate) use view::has_only_views;

/// A loop over two or three arrays, with each one's stride in elements.
#[derive(Clone, Copy, Debug)]
struct Axis<const N: usize> {
    extent: usize,
    strides: [isize; N],
}

/// The offsets of the point whose row-major position is `position`.
fn offsets<const N: usize>(axes: &[Axis<N>], mut position: usize) -> [isize; N] {
    let mut offsets = [0; N];
    for (depth, axis) in axes.iter().enumerate().rev() {
        let step = if depth == 0 { position } else { position % axis.extent };
        position = if depth == 0 { 0 } else { position / axis.extent };
        offsets.iter_mut().zip(axis.strides).for_each(|(offset, stride)| *offset += step as isize * stride);
    }
    offsets
}

fn extent<const N: usize>(axes: &[Axis<N>]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}
