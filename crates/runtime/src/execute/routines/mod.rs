//! Routines that are built ahead of time, so that they cost no compile time.

mod address;
mod arithmetic;
mod borders;
mod columns;
mod depthwise;
mod fft;
mod gemm;
mod linalg;
mod microkernel;
mod packing;
mod quantized;
mod rank;
mod rows;
mod shuffles;
mod simd;
mod sliding;
mod table;
mod transpose;
mod winograd;

pub use address::{BaseAddress, Shift};
pub use arithmetic::Arithmetic;
pub use borders::{Borders, Place};
pub use depthwise::{Depthwise, FEWEST_FEATURES};
pub use fft::{Fft, FftLayout, Transform};
pub use gemm::{Gemm, MOST_STRIPS, Reading};
pub use linalg::{Linalg, Part, Routine};
pub use microkernel::{Segment, TILE_ROWS};
pub use quantized::{
    Activations, CHUNK, Factors, PANEL_COLUMNS, QuantizedProduct, RecordLayout, WeightFormat, WeightValues,
};
pub use rank::Rank;
pub use simd::Isa;
pub(crate) use table::panel_bytes;
pub use transpose::Transpose;
pub use winograd::{WINOGRAD_POINTS, Winograd, WinogradSide, WinogradTile, WinogradTransform};

pub const CACHE_LINE: usize = 64;
/// A product's workspace starts with a number that says which block it holds, or zero.
const WORKSPACE_HEADER_BYTES: usize = 64;

/// Makes a product forget the block in its workspace. This comes before a thread's first call on new data.
///
/// # Safety
/// Nothing else uses the workspace.
pub(crate) unsafe fn reset_workspace(workspace: *mut u8) {
    // SAFETY: the header is part of every product's workspace.
    unsafe { workspace.cast::<usize>().write(0) }
}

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

pub fn extent<const N: usize>(axes: &[Axis<N>]) -> usize {
    axes.iter().map(|axis| axis.extent).product()
}
