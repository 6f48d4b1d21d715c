//! Products, convolutions, transforms and solves.

use super::reduction::window_count;
use super::{Checked, distinct_axes};
use crate::ir::*;

/// Like StableHLO's own verifier, this lets the 8-bit float types mix.
fn can_multiply(a: DType, b: DType) -> bool {
    a == b || [a, b].iter().all(|dtype| dtype.is_float() && dtype.bits() == 8)
}

pub(super) fn dot_general(dot: &Dot, [x, y]: [&TensorType; 2]) -> Checked<TensorType> {
    require!(dot.lhs_batching.len() == dot.rhs_batching.len(), "(C1) the batching axes must pair up");
    require!(
        dot.lhs_contracting.len() == dot.rhs_contracting.len(),
        "(C2) the contracting axes must pair up"
    );
    let (left, right) = (dot.lhs_batching.iter(), dot.rhs_batching.iter());
    distinct_axes("(C3, C5, C6) lhs", left.chain(&dot.lhs_contracting).copied(), x.rank())?;
    distinct_axes("(C4, C7, C8) rhs", right.chain(&dot.rhs_contracting).copied(), y.rank())?;
    for (what, left, right) in [
        ("(C9) batching", &dot.lhs_batching, &dot.rhs_batching),
        ("(C10) contracting", &dot.lhs_contracting, &dot.rhs_contracting),
    ] {
        for (&i, &j) in left.iter().zip(right) {
            let (m, n) = (x.shape[i], y.shape[j]);
            require!(m == n, "{what} axes {i} and {j} have different extents, {m} and {n}");
        }
    }
    require!(dot.precision.len() <= 2, "(C11) precision_config has more than 2 entries");
    // JAX mixes element types for TPUs and in the gradient of bf16 attention. Both operands are then converted to the
    // result's type.
    let fits_result = |it: DType| {
        it.bits() <= dot.dtype.bits() && !it.is_complex() && (dot.dtype.is_float() || it.is_integer())
    };
    require!(
        can_multiply(x.dtype, y.dtype) || [x.dtype, y.dtype].into_iter().all(fits_result),
        "(C13) the operands must have the same element type"
    );
    if let Some(algorithm) = &dot.algorithm {
        let is_default = dot.precision.iter().all(|&level| level == Precision::Default);
        require!(is_default, "(C21) with an algorithm, the precision must be DEFAULT");
        require!(is_known(algorithm), "(C22 to C24) the algorithm is not one that StableHLO defines");
    }
    let left = dot.lhs_batching.iter().copied().chain(dot.lhs_free(x.rank())).map(|axis| x.shape[axis]);
    let right = dot.rhs_free(y.rank()).into_iter().map(|axis| y.shape[axis]);
    Ok(TensorType { dtype: dot.dtype, shape: left.chain(right).collect() })
}

fn is_known(algorithm: &DotAlgorithm) -> bool {
    use DType::{BF16, F16, F32, F64};
    let [lhs, rhs] = algorithm.operands.each_ref().map(|name| &**name);
    let is_f8 = |name: &str| name.starts_with("f8") && DType::from_mlir_name(name).is_some();
    algorithm.component_counts == [1, 1]
        && match (lhs, algorithm.accumulation, algorithm.primitive_operations) {
            (_, F32, 1) if is_f8(lhs) => is_f8(rhs),
            _ if lhs != rhs || algorithm.allows_imprecise_accumulation => false,
            ("f16", F16 | F32, 1) | ("bf16", BF16, 1) | ("bf16", F32, 1 | 3 | 6 | 9) => true,
            ("tf32", F32, 1 | 3) | ("f32", F32, 1) | ("f64", F64, 1) | ("f8E4M3FN", F32, 3 | 4) => true,
            _ => false,
        }
}

pub(super) fn convolution(conv: &Convolution, [x, kernel]: [&TensorType; 2]) -> Checked<TensorType> {
    let rank = x.rank();
    require!(kernel.rank() == rank, "(C1) the operands must have the same rank");
    require!(rank >= 2, "(C1) the operands need at least 2 axes");
    for (what, layout) in [
        ("(C12, C13) the input's dimension numbers", &conv.input),
        ("(C17, C18) the kernel's dimension numbers", &conv.kernel),
        ("(C19, C20) the output's dimension numbers", &conv.output),
    ] {
        let (spatial, needed) = (layout.spatial.len(), rank - 2);
        require!(spatial == needed, "{what} have {spatial} spatial axes, but rank {rank} needs {needed}");
        distinct_axes(what, [layout.batch, layout.feature].iter().chain(&layout.spatial).copied(), rank)?;
    }
    require!(conv.window.len() == rank - 2, "(C2 to C9) the window needs {} axes", rank - 2);

    let (feature_groups, batch_groups) = (conv.feature_group_count, conv.batch_group_count);
    require!(feature_groups > 0, "(C21) feature_group_count must be positive");
    require!(batch_groups > 0, "(C22) batch_group_count must be positive");
    require!(feature_groups == 1 || batch_groups == 1, "(C23) only one of the group counts may exceed 1");
    let (batch, features) = (x.shape[conv.input.batch], x.shape[conv.input.feature]);
    let (outputs, inputs) = (kernel.shape[conv.kernel.batch], kernel.shape[conv.kernel.feature]);
    for (what, size, groups) in [
        ("(C10) the input's batch", batch, batch_groups),
        ("(C11) the input's features", features, feature_groups),
        ("(C15) the kernel's output features", outputs, batch_groups),
        ("(C16) the kernel's output features", outputs, feature_groups),
    ] {
        require!(Extent::from(size) % groups == 0, "{what}, {size}, cannot be split into {groups} groups");
    }
    let per_group = (Extent::from(features) / feature_groups).stored();
    require!(inputs == per_group, "(C14) the kernel must have {per_group} input features, not {inputs}");
    require!(conv.precision.len() <= 2, "(C24) precision_config has more than 2 entries");
    require!(can_multiply(x.dtype, kernel.dtype), "(C27) the operands must have the same element type");

    let mut shape = Dims::from_elem(0, rank);
    (shape[conv.output.batch], shape[conv.output.feature]) =
        ((Extent::from(batch) / batch_groups).stored(), outputs);
    for (position, axis) in conv.window.iter().enumerate() {
        let size = kernel.shape[conv.kernel.spatial[position]];
        require!(
            size > 0 && axis.size == size,
            "the window must have the kernel's extents, which must be positive"
        );
        shape[conv.output.spatial[position]] =
            window_count("(C3, C6, C8)", axis, x.shape[conv.input.spatial[position]])?;
    }
    Ok(TensorType { dtype: conv.dtype, shape })
}

pub(super) fn fft(kind: FftKind, lengths: &[usize], [x]: [&TensorType; 1]) -> Checked<TensorType> {
    require!((1..=3).contains(&lengths.len()), "(C3) fft_length {lengths:?} must have 1 to 3 entries");
    require!(
        lengths.len() <= x.rank(),
        "(C1) fft_length {lengths:?} has more entries than the operand has axes"
    );
    let dtype = match (kind, x.dtype) {
        (FftKind::Fft | FftKind::Ifft, DType::C64 | DType::C128) => x.dtype,
        (FftKind::Irfft, DType::C64 | DType::C128) => x.dtype.real(),
        (FftKind::Rfft, DType::F32) => DType::C64,
        (FftKind::Rfft, DType::F64) => DType::C128,
        _ => return Err(format!("(C2) {} is not defined for {}", kind.name(), x.dtype)),
    };
    require!(!is_symbolic(lengths), "fft_length {lengths:?} cannot be symbolic");
    let mut halved = Dims::from(lengths);
    let last = &mut halved[lengths.len() - 1];
    *last = if *last == 0 { 0 } else { *last / 2 + 1 };
    let (taken, given) = match kind {
        FftKind::Fft | FftKind::Ifft => (lengths, lengths),
        FftKind::Rfft => (lengths, &halved[..]),
        FftKind::Irfft => (&halved[..], lengths),
    };
    let (batch, transformed) = x.shape.split_at(x.rank() - lengths.len());
    require!(transformed == taken, "(C4, C5) for fft_length {lengths:?}, the shape must end in {taken:?}");
    Ok(TensorType { dtype, shape: batch.iter().chain(given).copied().collect() })
}

fn square_matrices(a: &TensorType) -> Checked<usize> {
    require!(matches!(a.dtype.kind(), Kind::Float | Kind::Complex), "(I1) is not defined for {}", a.dtype);
    let [.., rows, columns] = a.shape[..] else { return Err("(C2) a matrix needs at least 2 axes".into()) };
    require!(rows == columns, "(C3) the matrix must be square");
    Ok(rows)
}

pub(super) fn cholesky([a]: [&TensorType; 1]) -> Checked<TensorType> {
    square_matrices(a).map(|_| a.clone())
}

pub(super) fn triangular_solve(left_side: bool, [a, b]: [&TensorType; 2]) -> Checked<TensorType> {
    let (size, rank) = (square_matrices(a)?, a.rank());
    require!(a.dtype == b.dtype, "(C1) the operands must have the same element type");
    require!(b.rank() == rank, "(C2) the operands must have the same rank");
    require!(a.shape[..rank - 2] == b.shape[..rank - 2], "(C3) the operands must have the same batch shape");
    let shared = rank - 1 - usize::from(left_side);
    require!(b.shape[shared] == size, "(C3) axis {shared} of b must have the extent {size}");
    Ok(b.clone())
}
