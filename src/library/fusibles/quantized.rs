//! Weights in 8 and in 4 bits. Both decode to the dtype of their scales.

use tracelo::fuser::{FusibleDType, Fusion, Operation, Tile, decode, pack, unpack};

use crate::library::common::*;

/// `i8` values with a scale for each channel. The parts are the values and the scales, whose extent is 1 along the
/// axes that share a scale.
///
/// ```
/// use tracelo::kernels::Int8Channels;
/// # use tracelo::prelude::*;
/// let weights = Int8Channels::quantize(&Array::from([[127f32, 0.0], [63.6, 254.0]]), 0);
/// assert_eq!(ones(2, DType::F32).matmul(&weights).to_vec::<f32>()?, [191.0, 254.0]);
/// # Ok::<(), tracelo::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Int8Channels;

/// A matrix of 4-bit values, with a scale for each block of `size` rows in each column.
///
/// The parts are `u8[blocks, size / 2, columns]` and the scales, `[blocks, 1, columns]`. A byte holds, plus 8, a value
/// from the first half of its block in its low bits and one from the second half in its high bits.
#[derive(Clone, Copy, Debug)]
pub struct Int4Blocks;

/// Returns the integers up to `limit` and the scales whose product is nearest to `x`.
#[track_caller]
fn quantize(x: &Array, axes: impl Axes, limit: i32) -> (Array, Array) {
    let scales = x.abs().max(KeepDims(axes)) / limit;
    (lax::round(&(x / where_(scales.gt(0), &scales, 1))).clip(-limit, limit), scales)
}

/// Products and reads of some elements decode their operand, which the runtime does as it reads it.
pub(super) fn decoding(operation: &Operation) -> Option<Vec<Array>> {
    let name = operation.name().strip_prefix("stablehlo.")?;
    let reads =
        ["dot_general", "gather", "slice", "dynamic_slice", "transpose", "reverse", "broadcast_in_dim"];
    reads.contains(&name).then(|| operation.apply(&operation.operands().iter().map(decode).collect_vec()))
}

impl Int8Channels {
    /// Packs floats. The elements along `axes` share a scale: for the right operand of a product, that is axis 0.
    #[track_caller]
    pub fn quantize(x: &Array, axes: impl Axes) -> Array {
        let (values, scales) = quantize(x, axes, 127);
        pack(Self, [values.astype(DType::I8), scales])
    }

    /// A product whose sums each have one scale multiplies by it once, and not in every term.
    fn scaling_last(operation: &Operation) -> Option<Array> {
        let (mut values, mut scales) = (Vec::new(), Vec::new());
        for (operand, summed) in operation.operands().iter().zip(operation.contracted_axes()?) {
            let (own, scale) = match unpack(operand) {
                Ok(parts) => (parts[0].astype(operand.dtype()), parts[1].clone()),
                Err(_) => (operand.clone(), ones(vec![1; operand.ndim()], operand.dtype())),
            };
            // Narrow floats would overflow, or round the sum twice.
            if operand.dtype().bits() < 32 || summed.iter().any(|&axis| scale.shape()[axis] != 1) {
                return None;
            }
            let mut shape = operand.extents();
            summed.iter().for_each(|&axis| shape[axis] = 1.into());
            values.push(own);
            scales.push(scale.broadcast_to(shape));
        }
        Some(&operation.apply(&values)[0] * &operation.apply(&scales)[0])
    }
}

impl FusibleDType for Int8Channels {
    fn name(&self) -> String {
        "int8_channels".into()
    }

    fn unpacked_type(&self, parts: &[(&[usize], DType)]) -> Option<(Vec<usize>, DType)> {
        let &[(shape, DType::I8), (scales, dtype)] = parts else { return None };
        let fits =
            shape.len() == scales.len() && shape.iter().zip(scales).all(|(all, own)| [1, *all].contains(own));
        (fits && dtype.is_float()).then(|| (shape.into(), dtype))
    }

    fn decode(&self, parts: &[Array]) -> Array {
        parts[0].astype(parts[1].dtype()) * &parts[1]
    }

    fn tile(&self, parts: &[Fusion], tile: &Tile) -> Array {
        // Along a shared axis the start is clamped to zero.
        let shape: Vec<usize> =
            tile.shape().iter().zip(parts[1].shape()).map(|(&size, &all)| size.min(all)).collect();
        pack(Self, [parts[0].tile(tile), parts[1].tile(&Tile::new(tile.starts(), shape))])
    }

    fn rule(&self, operation: &Operation) -> Option<Vec<Array>> {
        Self::scaling_last(operation).map(|product| vec![product]).or_else(|| decoding(operation))
    }
}

impl Int4Blocks {
    /// Packs a matrix of floats in blocks of `size` rows, an even number that divides the rows.
    #[track_caller]
    pub fn quantize(x: &Array, size: usize) -> Array {
        let Ok(x) = x.check() else { return x.clone() };
        let (rows, columns) = (x.shape().first().unwrap_or(&0), x.shape().last().unwrap_or(&0));
        let blocks = x.reshape([rows / size.max(1), 2, size / 2, *columns]);
        let (values, scales) = quantize(&blocks, [1, 2], 7);
        let nibbles = (values + 8).astype(DType::U8);
        pack(Self, [nibbles.get((.., 0)) | nibbles.get((.., 1)) << 4, scales.squeeze(1)])
    }
}

impl FusibleDType for Int4Blocks {
    fn name(&self) -> String {
        "int4_blocks".into()
    }

    fn unpacked_type(&self, parts: &[(&[usize], DType)]) -> Option<(Vec<usize>, DType)> {
        let &[(&[blocks, half @ 1..=usize::MAX, columns], DType::U8), (scales, dtype)] = parts else {
            return None;
        };
        (scales == [blocks, 1, columns] && dtype.is_float())
            .then(|| (vec![blocks * 2 * half, columns], dtype))
    }

    fn decode(&self, parts: &[Array]) -> Array {
        let (bytes, scales, shape) = (&parts[0], &parts[1], parts[0].shape());
        let bytes = bytes.expand_dims(1);
        let nibbles = concatenate([&bytes & 15, bytes >> 4], 1);
        let values = nibbles.reshape([shape[0], 2 * shape[1], shape[2]]).astype(scales.dtype()) - 8;
        (values * scales).reshape([shape[0] * 2 * shape[1], shape[2]])
    }

    fn tile(&self, parts: &[Fusion], tile: &Tile) -> Array {
        let (starts, shape, blocks, half) =
            (tile.starts(), tile.shape(), parts[0].shape()[0], parts[0].shape()[1]);
        let read = |first: &Array, count: usize| {
            let own = |part: &Fusion| {
                part.tile(&Tile::new([first, &0.into(), &starts[1]], [count, part.shape()[1], shape[1]]))
            };
            [own(&parts[0]), own(&parts[1])]
        };
        if shape[0] == blocks * 2 * half {
            return pack(Self, read(&0.into(), blocks));
        }
        // The start is traced, so the tile may begin anywhere in a block.
        let count = blocks.min(shape[0].div_ceil(2 * half) + 1);
        let first = lax::div(&starts[0], 2 * half).minimum(blocks - count);
        let covering = self.decode(&read(&first, count));
        Tile::new([&starts[0] - first * (2 * half), 0.into()], shape).of(&covering)
    }

    fn rule(&self, operation: &Operation) -> Option<Vec<Array>> {
        decoding(operation)
    }
}
