//! Fourier transforms as matrix products, since IREE has only the real transform of a power of two in `f32`.

use std::f64::consts::TAU;

use crate::common::*;
use crate::ir::*;

/// A transform up to this length is one product. A longer one is split, unless its length is prime.
const LONGEST_DIRECT: usize = 32;

pub(super) fn by_products(b: &mut Builder, kind: FftKind, lengths: &[usize], x: Value) -> Value {
    let TensorType { dtype, shape } = b.tensor(x).clone();
    let (first, last, length) = (shape.len() - lengths.len(), shape.len() - 1, lengths[lengths.len() - 1]);
    let sign = if matches!(kind, FftKind::Fft | FftKind::Rfft) { -1.0 } else { 1.0 };
    let mut z = b.convert(x, if dtype.real() == DType::F64 { DType::C128 } else { DType::C64 });
    for axis in first..last {
        let swap: Dims = (0..=last)
            .map(|it| {
                if it == axis {
                    last
                } else if it == last {
                    axis
                } else {
                    it
                }
            })
            .collect();
        let lines = b.transpose(z, &swap);
        let lines = along_last_axis(b, lines, sign);
        z = b.transpose(lines, &swap);
    }
    if kind == FftKind::Irfft && length > 2 {
        // The frequencies that are left out are the conjugates of the others.
        let mirrored = b.slice_axis(z, last, 1..length.div_ceil(2));
        let mirrored = b.reverse(mirrored, [last][..].into());
        let mirrored = b.unary(UnaryOp::Conj, mirrored);
        z = b.concatenate(&[z, mirrored], last);
    }
    z = along_last_axis(b, z, sign);
    let result = match kind {
        FftKind::Fft => return z,
        FftKind::Rfft => return b.slice_axis(z, last, 0..length / 2 + 1),
        FftKind::Ifft => z,
        FftKind::Irfft => b.unary(UnaryOp::Real, z),
    };
    let scale = b.full_like(result, 1.0 / lengths.iter().product::<usize>() as f64);
    b.binary(BinaryOp::Mul, result, scale)
}

/// Cooley and Tukey's algorithm: a line is laid out as a matrix, whose columns and then rows are transformed.
fn along_last_axis(b: &mut Builder, z: Value, sign: f64) -> Value {
    let TensorType { dtype, shape } = b.tensor(z).clone();
    let (&length, batch) = shape.split_last().expect("a transform has an axis");
    let lines = batch.iter().product();
    let divisor = (2..=length.isqrt()).rev().find(|divisor| length % divisor == 0);
    let Some(rows) = divisor.filter(|_| length > LONGEST_DIRECT) else {
        let matrix = roots(b, dtype, [length, length], length, sign);
        let mut dot = Dot::new([[batch.len()][..].into(), [0][..].into()], Default::default(), dtype);
        dot.precision = vec![Precision::Highest; 2];
        return b.emit(Op::DotGeneral(dot.into()), &[z, matrix]);
    };
    let columns = length / rows;
    let mut z = b.reshape(z, &[lines, rows, columns]);
    z = b.transpose(z, &[0, 2, 1]);
    z = along_last_axis(b, z, sign);
    let twiddles = roots(b, dtype, [columns, rows], length, sign);
    let twiddles = b.broadcast(twiddles, &[lines, columns, rows], &[1, 2]);
    z = b.binary(BinaryOp::Mul, z, twiddles);
    z = b.transpose(z, &[0, 2, 1]);
    z = along_last_axis(b, z, sign);
    z = b.transpose(z, &[0, 2, 1]);
    b.reshape(z, &shape)
}

/// The matrix whose element `(j, k)` is `exp(sign * 2 pi i * j * k / order)`. It is read from a table, so that the module
/// grows only linearly with a prime length, and does not depend on the accuracy of IREE's sine.
fn roots(b: &mut Builder, dtype: DType, shape: [usize; 2], order: usize, sign: f64) -> Value {
    let angles = (0..order).map(|power| sign * TAU * power as f64 / order as f64);
    let (parts, ty) = (angles.flat_map(|angle| [angle.cos(), angle.sin()]), TensorType::new(dtype, &[order]));
    let table = b.constant(match dtype {
        DType::C128 => Tensor::from_vec(ty, parts.collect()),
        _ => Tensor::from_vec(ty, parts.map(|part| part as f32).collect()),
    });
    let [j, k] = [0, 1].map(|axis| b.iota(TensorType::new(DType::I64, &shape), axis));
    let (product, modulus) = (b.binary(BinaryOp::Mul, j, k), b.full_like(j, order as f64));
    let powers = b.binary(BinaryOp::Rem, product, modulus);
    let dims = IndexingDims { index_vector_dim: 2, ..IndexingDims::rows(1) };
    b.emit(
        Op::Gather { dims: dims.into(), slice_sizes: [1][..].into(), indices_are_sorted: false },
        &[table, powers],
    )
}
