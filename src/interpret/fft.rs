//! Fourier transforms, one axis at a time, computed in the widest complex type and rounded once.

use num_complex::Complex64;
use rustfft::{FftDirection, FftPlanner};

use crate::common::*;
use crate::ir::*;
use crate::tensor::{View, from_complex, scratch, to_complex};
use tracelo_runtime::execute::routines::Transform;

pub(super) fn fft(kind: FftKind, lengths: &[usize], x: &Tensor, ty: TensorType) -> Result<Tensor> {
    let (mut values, mut shape, last) = (to_complex(x)?, Dims::from(x.shape()), ty.rank() - 1);
    let inverse = matches!(kind, FftKind::Ifft | FftKind::Irfft);
    let mut planner = FftPlanner::new();
    // The last axis goes last, since only then does an inverse real transform have its symmetry.
    for (axis, &length) in (ty.rank() - lengths.len()..).zip(lengths) {
        Transform { length, is_inverse: inverse, is_real: false }.check_tables(size_of::<Complex64>())?;
        let transform =
            planner.plan_fft(length, if inverse { FftDirection::Inverse } else { FftDirection::Forward });
        let mut next_shape = shape.clone();
        next_shape[axis] = ty.shape[axis];
        let mut next = scratch(next_shape.iter().product(), |_| Complex64::ZERO)?;
        let mut line = scratch(length, |_| Complex64::ZERO)?;
        let mut spare = scratch(transform.get_inplace_scratch_len(), |_| Complex64::ZERO)?;
        let starts = |shape: &[usize]| View::along(shape, (0..=last).filter(|&other| other != axis));
        let (sources, targets) = (View::along(&shape, [axis]), View::along(&next_shape, [axis]));
        let scale = if inverse { length as f64 } else { 1.0 };
        for (from, to) in starts(&shape).zip(starts(&next_shape)) {
            line.iter_mut().zip(sources.shifted(from)).for_each(|(slot, source)| *slot = values[source]);
            (shape[axis]..length).for_each(|index| line[index] = line[length - index].conj());
            transform.process_with_scratch(&mut line, &mut spare);
            targets.shifted(to).zip(&line).for_each(|(target, value)| next[target] = value / scale);
        }
        (values, shape) = (next, next_shape);
    }
    from_complex(ty, &values)
}
