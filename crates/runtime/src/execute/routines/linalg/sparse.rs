//! The product of a matrix in compressed sparse rows with a dense one.

use std::num::Wrapping;
use std::ops::{Add, Mul};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use num_complex::{Complex32, Complex64};

use super::cpu::{Cpu, in_vectors};
use crate::tensor::DType;

/// A thread takes this many rows at a time.
const SHARE: usize = 256;
/// An entry takes as long as this many multiply-adds of a dense product, besides its own.
const ENTRY_WORK: usize = 64;

/// `inputs` are the entries, the start of each row among them, their columns, and the dense matrix, which is `width`
/// elements wide.
pub(super) fn multiply(
    cpu: Cpu,
    [dtype, index]: [DType; 2],
    inputs: &[&[u8]],
    width: usize,
    result: &mut [u8],
) {
    macro_rules! with {
        ($element:ty) => {
            if index == DType::I32 { rows::<$element, i32> } else { rows::<$element, i64> }
        };
    }
    let rows = match dtype {
        DType::F32 => with!(f32),
        DType::F64 => with!(f64),
        DType::C64 => with!(Complex32),
        DType::C128 => with!(Complex64),
        DType::I32 => with!(Wrapping<i32>),
        _ => with!(Wrapping<i64>),
    };
    let work = (inputs[0].len() / dtype.size()).saturating_mul(ENTRY_WORK + 4 * width);
    let parts = result.chunks_mut((SHARE * width * dtype.size()).max(1)).enumerate();
    cpu.share(work, parts, |cpu, (part, result)| rows(cpu, inputs, part * SHARE, width, result));
}

/// An entry whose place is outside the arrays counts for nothing.
fn rows<T, I>(cpu: Cpu, inputs: &[&[u8]], first: usize, width: usize, result: &mut [u8])
where
    T: Pod + Add<Output = T> + Mul<Output = T>,
    I: Pod + Into<i64>,
{
    let ([entries, dense], [starts, columns]) =
        ([0, 3].map(|it| cast_slice::<_, T>(inputs[it])), [1, 2].map(|it| cast_slice::<_, I>(inputs[it])));
    in_vectors!(cpu, {
        for (bounds, sums) in
            starts[first..].windows(2).zip(cast_slice_mut::<_, T>(result).chunks_exact_mut(width))
        {
            let [start, end] =
                [bounds[0], bounds[1]].map(|it| it.into().clamp(0, entries.len() as i64) as usize);
            let own = entries[start.min(end)..end].iter().zip(&columns[start.min(end)..end]);
            if let [sum] = sums {
                let terms =
                    own.filter_map(|(&entry, &column)| Some(entry * *dense.get(column.into() as usize)?));
                *sum = terms.fold(T::zeroed(), T::add);
                continue;
            }
            sums.fill(T::zeroed());
            for (&entry, &column) in own {
                let row = dense.get((column.into() as usize).saturating_mul(width)..).unwrap_or_default();
                for (sum, &x) in sums.iter_mut().zip(row) {
                    *sum = *sum + entry * x;
                }
            }
        }
    })
}
