//! The quantized types of GGUF files, with their blocks laid out as they are there.

use std::ops::Range;

use tracelo::fuser::{FusibleDType, Fusion, Operation, Tile, pack};

use super::quantized::decoding;
use crate::library::common::*;

/// Values in blocks along the last axis, each with its scales. They decode to `f32`.
///
/// The one part is `u8[..., blocks, bytes]`, which holds the blocks as a GGUF file does. [`Gguf::get`](tracelo::Gguf::get) gives
/// such arrays.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(non_camel_case_types, reason = "these are the format's own names")]
#[non_exhaustive]
pub enum GgufBlocks {
    /// 32 values of 8 bits with a scale, in 34 bytes.
    Q8_0,
    /// 32 values of 4 bits with a scale, in 18 bytes.
    Q4_0,
    /// 32 values of 5 bits with a scale, in 22 bytes.
    Q5_0,
    /// 256 values of 4 bits with a scale and a minimum for each 32, in 144 bytes.
    Q4_K,
    /// 256 values of 5 bits with a scale and a minimum for each 32, in 176 bytes.
    Q5_K,
    /// 256 values of 6 bits with a scale for each 16, in 210 bytes.
    Q6_K,
}

/// The bytes of blocks, along the last axis. Each method gives some numbers of every block, along that axis too.
struct Bytes<'a>(&'a Array);

impl Bytes<'_> {
    fn unsigned(&self, places: Range<usize>) -> Array {
        self.0.get((Ellipsis, places)).astype(DType::I32)
    }

    fn signed(&self, places: Range<usize>) -> Array {
        lax::bitcast_convert(&self.0.get((Ellipsis, places)), DType::I8).astype(DType::I32)
    }

    fn half(&self, place: usize) -> Array {
        let bits = self.unsigned(place..place + 1) | self.unsigned(place + 1..place + 2) << 8;
        lax::bitcast_convert(&bits.astype(DType::U16), DType::F16).astype(DType::F32)
    }

    /// Unpacks numbers of `bits` bits. Each run of bytes gives the lowest field of all its bytes first, then the next, and so on.
    fn fields(&self, places: Range<usize>, bits: usize, run: usize) -> Array {
        let (runs, per_byte) = (places.len() / run, 8 / bits);
        let bytes = with_last(&self.unsigned(places), 1, &[runs, 1, run]);
        let places = Array::from((0..8).step_by(bits).collect_vec()).reshape([per_byte, 1]);
        let fields = bytes >> places & ((1 << bits) - 1);
        with_last(&fields, 3, &[runs * per_byte * run])
    }

    /// Returns the eight scales and the eight minimums of `Q4_K` and `Q5_K`. Each is 6 bits times a factor of the block. The
    /// first four have a byte each, whose two spare bits are the highest of the other four.
    fn scales_and_minimums(&self) -> [Array; 2] {
        [0, 1].map(|which| {
            let (first, shared) = (self.unsigned(4 + 4 * which..8 + 4 * which), self.unsigned(12..16));
            let others = shared >> (4 * which) & 15 | &first >> 6 << 4;
            concatenate([first & 63, others], -1).astype(DType::F32) * self.half(2 * which)
        })
    }
}

/// Reshapes the last `count` axes.
fn with_last(x: &Array, count: usize, shape: &[usize]) -> Array {
    x.reshape([&x.shape()[..x.ndim().saturating_sub(count)], shape].concat())
}

impl GgufBlocks {
    /// Every type.
    pub const ALL: &[Self] = &[Self::Q8_0, Self::Q4_0, Self::Q5_0, Self::Q4_K, Self::Q5_K, Self::Q6_K];

    /// Returns how many values a block has, and how many bytes.
    fn block(self) -> [usize; 2] {
        match self {
            Self::Q8_0 => [32, 34],
            Self::Q4_0 => [32, 18],
            Self::Q5_0 => [32, 22],
            Self::Q4_K => [256, 144],
            Self::Q5_K => [256, 176],
            Self::Q6_K => [256, 210],
        }
    }

    fn integers(self, bytes: &Bytes) -> Array {
        match self {
            Self::Q8_0 => bytes.signed(2..34),
            Self::Q4_0 => bytes.fields(2..18, 4, 16) - 8,
            Self::Q5_0 => (bytes.fields(6..22, 4, 16) | bytes.fields(2..6, 1, 1) << 4) - 16,
            Self::Q4_K => bytes.fields(16..144, 4, 32),
            Self::Q5_K => bytes.fields(48..176, 4, 32) | bytes.fields(16..48, 1, 32) << 4,
            Self::Q6_K => (bytes.fields(0..128, 4, 64) | bytes.fields(128..192, 2, 32) << 4) - 32,
        }
    }

    /// Returns the scale of each group of a block's integers, and the minimum to subtract from it.
    fn scales(self, bytes: &Bytes) -> (Array, Option<Array>) {
        match self {
            Self::Q8_0 | Self::Q4_0 | Self::Q5_0 => (bytes.half(0), None),
            Self::Q4_K | Self::Q5_K => {
                let [scales, minimums] = bytes.scales_and_minimums();
                (scales, Some(minimums))
            }
            Self::Q6_K => (bytes.signed(192..208).astype(DType::F32) * bytes.half(208), None),
        }
    }
}

impl FusibleDType for GgufBlocks {
    fn name(&self) -> String {
        format!("gguf_{self:?}").to_lowercase()
    }

    fn unpacked_type(&self, parts: &[(&[usize], DType)]) -> Option<(Vec<usize>, DType)> {
        let (&[([outer @ .., blocks, bytes], DType::U8)], [values, own_bytes]) = (parts, self.block()) else {
            return None;
        };
        let shape = [outer, &[blocks.checked_mul(values)?]].concat();
        (*bytes == own_bytes).then_some((shape, DType::F32))
    }

    fn decode(&self, parts: &[Array]) -> Array {
        let (bytes, [size, _]) = (Bytes(&parts[0]), self.block());
        let ((scales, minimums), last) = (self.scales(&bytes), parts[0].ndim() - 1);
        let (blocks, groups) = (parts[0].shape()[last - 1], scales.shape()[last]);
        let integers = with_last(&self.integers(&bytes), 1, &[groups, size / groups]);
        let mut values = integers.astype(DType::F32) * scales.expand_dims(-1);
        if let Some(minimums) = minimums {
            values -= minimums.expand_dims(-1);
        }
        with_last(&values, 3, &[blocks * size])
    }

    fn tile(&self, parts: &[Fusion], tile: &Tile) -> Array {
        let (starts, shape, [size, bytes]) = (tile.starts(), tile.shape(), self.block());
        let last = shape.len() - 1;
        // The start is traced, so the tile may begin anywhere in a block.
        let blocks = parts[0].shape()[last];
        let count = blocks.min(shape[last].div_ceil(size) + 1);
        let first = lax::div(&starts[last], size).minimum(blocks - count);
        let covering = [parts[0].tile(&Tile::new(
            [&starts[..last], &[first.clone(), 0.into()]].concat(),
            [&shape[..last], &[count, bytes]].concat(),
        ))];
        if shape[last] == blocks * size {
            return pack(*self, covering);
        }
        let within = [vec![0.into(); last], vec![&starts[last] - first * size]].concat();
        Tile::new(within, shape).of(&self.decode(&covering))
    }

    fn rule(&self, operation: &Operation) -> Option<Vec<Array>> {
        decoding(operation)
    }
}
