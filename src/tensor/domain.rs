//! Copies between the blocks of one array, which is what collectives, resharding and gathering come down to.

use std::ops::Range;

use itertools::Itertools;
use tracelo_runtime::Result;
use tracelo_runtime::tensor::{Buffer, DType, Dims, Tensor, TensorType};

use super::row_major_strides;

/// A part of an array, such as a shard: a range on each axis.
pub(crate) type IndexDomain = Vec<Range<usize>>;

pub(crate) fn whole(shape: &[usize]) -> IndexDomain {
    shape.iter().map(|&extent| 0..extent).collect()
}

/// Returns the intersection of two blocks, unless it is empty.
pub(crate) fn overlap(first: &[Range<usize>], second: &[Range<usize>]) -> Option<IndexDomain> {
    let common = first.iter().zip(second).map(|(a, b)| a.start.max(b.start)..a.end.min(b.end)).collect_vec();
    (!common.iter().any(Range::is_empty)).then_some(common)
}

/// Builds the block `target` of an array from `sources` that cover it. A source that is that very block is not copied.
pub(crate) fn assemble(
    dtype: DType,
    target: &[Range<usize>],
    sources: &[(IndexDomain, Tensor)],
) -> Result<Tensor> {
    if let Some((_, same)) = sources.iter().find(|(block, _)| block == target) {
        return Ok(same.clone());
    }
    let ty = TensorType { dtype, shape: target.iter().map(Range::len).collect() };
    let (mut buffer, strides) = (Buffer::recycled(ty.bytes())?, row_major_strides(&ty.shape));
    for (block, tensor) in sources {
        let Some(overlap) = overlap(block, target) else { continue };
        let from_strides = row_major_strides(tensor.shape());
        let offset = |origin: &[Range<usize>], strides: &Dims| -> usize {
            overlap
                .iter()
                .zip(origin)
                .zip(strides)
                .map(|((at, origin), stride)| (at.start - origin.start) * stride)
                .sum()
        };
        let from = &tensor.bytes()[offset(block, &from_strides) * dtype.size()..];
        let to = &mut buffer.bytes_mut()[offset(target, &strides) * dtype.size()..];
        let mut axes: Vec<[usize; 3]> = (overlap.iter().zip(from_strides.iter().zip(&strides)))
            .map(|(range, (from, to))| [range.len(), from * dtype.size(), to * dtype.size()])
            .collect();
        let mut run = dtype.size();
        while let Some([extent, ..]) = axes.pop_if(|axis| axis[1] == run && axis[2] == run) {
            run *= extent;
        }
        copy(from, to, &axes, run);
    }
    Ok(Tensor::new(ty, buffer))
}

/// Copies runs of bytes along `axes`, each an extent with its two strides.
fn copy(from: &[u8], to: &mut [u8], axes: &[[usize; 3]], run: usize) {
    let [[extent, from_stride, to_stride], inner @ ..] = axes else {
        return to[..run].copy_from_slice(&from[..run]);
    };
    (0..*extent)
        .for_each(|index| copy(&from[index * from_stride..], &mut to[index * to_stride..], inner, run));
}
