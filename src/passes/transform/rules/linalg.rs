//! Rules for products, transforms and solves.

use super::*;

pub(super) fn dot_transpose(cx: &mut Backward, old: &Dot) -> Result<()> {
    let (t, side) = (cx.cotangent(), usize::from(cx.known[0].is_some()));
    let other = cx.constant(1 - side)?;
    let (other, left_free, right_free) =
        (cx.b.convert(other, old.dtype), old.lhs_free(cx.ty(0).rank()), old.rhs_free(cx.ty(1).rank()));
    // The cotangent's axes are the batch axes, then the left operand's free axes, then the right operand's.
    let (batch, middle) = (old.lhs_batching.len(), old.lhs_batching.len() + left_free.len());
    let contracted =
        |own: &Dims, others: &Dims| -> Dims { argsort(others).into_iter().map(|pair| own[pair]).collect() };
    // An algorithm that allows less precision was chosen for the operands' range, which the cotangent may not have.
    let algorithm = old.algorithm.clone().filter(|algorithm| algorithm.accumulation == DType::F64);
    let mut dot = Dot { algorithm, ..old.clone() };
    let (operands, axes) = if side == 0 {
        (dot.lhs_batching, dot.lhs_contracting) =
            ((0..batch).collect(), (middle..middle + right_free.len()).collect());
        dot.rhs_contracting = right_free;
        let summed = contracted(&old.lhs_contracting, &old.rhs_contracting);
        ([t, other], [old.lhs_batching.clone(), left_free, summed])
    } else {
        (dot.rhs_batching, dot.rhs_contracting) = ((0..batch).collect(), (batch..middle).collect());
        dot.lhs_contracting = left_free;
        let summed = contracted(&old.rhs_contracting, &old.lhs_contracting);
        ([other, t], [old.rhs_batching.clone(), summed, right_free])
    };
    cx.add(side, |b| {
        let product = b.emit(Op::DotGeneral(dot.into()), &operands);
        b.transpose(product, &argsort(&axes.concat()))
    });
    Ok(())
}

pub(super) fn dot_batch(cx: &mut Batch, old: &Dot) -> Result<Values> {
    let (mut dot, both) = (old.clone(), cx.mapped == [true; 2]);
    let sides = [
        (&mut dot.lhs_batching, &mut dot.lhs_contracting),
        (&mut dot.rhs_batching, &mut dot.rhs_contracting),
    ];
    for ((batching, contracting), _) in sides.into_iter().zip(&cx.mapped).filter(|(_, mapped)| **mapped) {
        *batching = if both { prefixed(0, &shifted(&*batching)) } else { shifted(&*batching) };
        *contracting = shifted(&*contracting);
    }
    // Unless both operands have the new axis, it comes out as the first free axis of the one that does.
    let position = match cx.mapped[..] {
        [true, true] => 0,
        [true, false] => old.lhs_batching.len(),
        _ => cx.b.shape(cx.x[0]).len() - old.lhs_contracting.len(),
    };
    let product = cx.b.emit(Op::DotGeneral(dot.into()), &cx.x);
    let others: Dims = (0..cx.b.shape(product).len()).filter(|&axis| axis != position).collect();
    Ok(cx.b.transpose(product, &prefixed(position, &others)).into())
}

/// The matrix of a Fourier transform is symmetric. The real transforms also truncate or mirror the last axis.
pub(super) fn fft_transpose(cx: &mut Backward, kind: FftKind, lengths: &[usize]) -> Result<()> {
    let (last, length) = (cx.ty(0).rank() - 1, lengths[lengths.len() - 1]);
    let transform =
        |b: &mut Builder, kind: FftKind, x: Value| b.emit(Op::Fft { kind, lengths: lengths.into() }, &[x]);
    cx.pull_back(|b, t, _| match kind {
        FftKind::Fft | FftKind::Ifft => transform(b, kind, t),
        FftKind::Rfft => {
            let mut padding = vec![Padding::default(); last + 1];
            padding[last].high = (length - b.shape(t)[last]) as i64;
            let whole = b.pad_with_zeros(t, padding);
            transform(b, FftKind::Fft, whole)
        }
        FftKind::Irfft => {
            let (half, scale) =
                (transform(b, FftKind::Rfft, t), 1.0 / lengths.iter().product::<usize>() as f64);
            let frequency = b.iota(b.tensor(half).with_dtype(DType::I64), last);
            formula(b, [half, frequency], |[half, k]| {
                let is_own_mirror = k.equals(0.0).with(BinaryOp::Or, (k + k).equals(length as f64));
                half.apply(UnaryOp::Conj) * half.constant(2.0 * scale).unless(is_own_mirror, scale)
            })
        }
    })
}

/// `dL = L Φ(L⁻¹ dA L⁻ᴴ)`, where Φ keeps the lower triangle and half of the diagonal.
pub(super) fn cholesky_jvp(cx: &mut Forward, lower: bool) -> Result<Tangents> {
    let values = [cx.result(), cx.tangent(0)];
    tangent(formula(cx.b, values, |values| {
        let [factor, t] = values.map(|x| if lower { x } else { x.transposed() });
        // The op reads one triangle, which stands for the whole matrix.
        let (half, triangle) = (t.side(true, 0.5), factor.as_triangle(true, false));
        let inner = (half + half.adjoint()).solved(true, triangle).solved(false, triangle.adjoint());
        let product = factor.triangle(Direction::Ge).matmul(inner.side(true, 0.5));
        if lower { product } else { product.transposed() }
    }))
}

pub(super) struct TriangularSolve {
    left_side: bool,
    lower: bool,
    unit_diagonal: bool,
    transpose: Transposition,
}

impl TriangularSolve {
    /// Reads the options of StableHLO's op, or of the routine.
    pub fn of(op: &Op) -> Self {
        match *op {
            Op::TriangularSolve { left_side, lower, unit_diagonal, transpose } => {
                Self { left_side, lower, unit_diagonal, transpose }
            }
            Op::Linalg(Routine::TriangularSolve { left_side, lower, unit_diagonal, transposed, adjoint }) => {
                let kinds = [Transposition::None, Transposition::Transpose, Transposition::Adjoint];
                let transpose = kinds[usize::from(transposed) + usize::from(adjoint)];
                Self { left_side, lower, unit_diagonal, transpose }
            }
            _ => unreachable!("{} is no triangular solve", op.name()),
        }
    }

    /// `A dX = dB - dA X`.
    pub fn jvp(&self, cx: &mut Forward) -> Result<Tangents> {
        let x = cx.result();
        let right_side = cx.sum(|cx, input, t| {
            if input == 1 {
                return Ok(t);
            }
            Ok(formula(cx.b, [x, t], |[x, t]| {
                let t = match (t.side(self.lower, f64::from(!self.unit_diagonal)), self.transpose) {
                    (t, Transposition::None) => t,
                    (t, Transposition::Transpose) => t.transposed(),
                    (t, Transposition::Adjoint) => t.adjoint(),
                };
                -if self.left_side { t.matmul(x) } else { x.matmul(t) }
            }))
        })?;
        Ok(right_side.into_iter().map(|t| t.map(|t| cx.same_op(&[cx.x[0], t]))).collect())
    }

    pub fn transpose(&self, cx: &mut Backward) -> Result<()> {
        let (a, t, &Self { left_side, lower, unit_diagonal, .. }) = (cx.constant(0)?, cx.cotangent(), self);
        let a = if self.transpose == Transposition::Adjoint { formula(cx.b, [a], |[a]| a.conj()) } else { a };
        let is_plain = self.transpose == Transposition::None;
        let transpose = if is_plain { Transposition::Transpose } else { Transposition::None };
        cx.add(1, |b| b.emit(Op::TriangularSolve { left_side, lower, unit_diagonal, transpose }, &[a, t]));
        Ok(())
    }

    /// If the matrix is not mapped, the batch only adds right-hand sides.
    pub fn batch(&self, cx: &mut Batch) -> Result<Values> {
        if cx.mapped[0] {
            return cx.with_all(cx.inst.op.clone());
        }
        let mut shape = Dims::from(&cx.b.shape(cx.x[1])[1..]);
        let (axis, mut order) = (shape.len() - 2 + usize::from(self.left_side), shifted(0..shape.len()));
        order.insert(axis, 0);
        shape[axis] = Extent::count(&[shape[axis], cx.size]).stored();
        let moved = cx.b.transpose(cx.x[1], &order);
        let (apart, merged) = (Dims::from(cx.b.shape(moved)), cx.b.reshape(moved, &shape));
        let solved = cx.b.emit(cx.inst.op.clone(), &[cx.x[0], merged]);
        let solved = cx.b.reshape(solved, &apart);
        Ok(cx.b.transpose(solved, &argsort(&order)).into())
    }
}
