//! The rules that look at one op and its operands. Each may decline.

use super::{Rule, Simplifier};
use crate::common::*;
use crate::interpret::fold;
use crate::ir::*;
use tracelo_runtime::tensor::Codec;

/// Folding is for indices and scalars. Anything larger is no slower to compute than to load.
const MOST_FOLDED_ELEMENTS: usize = 8;

impl Simplifier<'_> {
    pub(super) fn apply_rules(&mut self, op: &Op, operands: &[Value], ty: &Type) -> Option<Value> {
        if let Op::GetTupleElement { index } = op {
            let parts = self.out.operands_of(operands[0], Op::Tuple)?;
            return self.has(Rule::ForwardTuples).then(|| parts[*index]);
        }
        let ty = ty.as_tensor()?;
        let folded = self.has(Rule::Fold).then(|| {
            self.copy_of_operand(op, operands, ty)
                .or_else(|| self.constant_fold(op, operands, ty))
                .or_else(|| self.simpler_layout(op, operands, ty))
                .or_else(|| self.simpler_arithmetic(op, operands))
        });
        folded.flatten().or_else(|| self.has(Rule::SparseSums).then(|| self.sparse_sum(op, operands))?)
    }

    /// Returns the operand that an op only passes on, if there is one.
    fn copy_of_operand(&self, op: &Op, operands: &[Value], ty: &TensorType) -> Option<Value> {
        let keeps_type =
            |position: usize| (self.out.tensor(operands[position]) == ty).then_some(operands[position]);
        let is_empty = |position: usize| self.out.tensor(operands[position]).len() == 0;
        match op {
            Op::Convert(_) | Op::BitcastConvert(_) | Op::Reshape { .. } => keeps_type(0),
            Op::Slice { .. } | Op::DynamicSlice { .. } => keeps_type(0),
            Op::Concatenate { .. } => (0..operands.len()).find_map(keeps_type),
            Op::Pad(padding) if padding.iter().all(|axis| axis.low == 0 && axis.high == 0) => keeps_type(0),
            Op::DynamicUpdateSlice => {
                keeps_type(1).or((is_empty(1) || self.writes_back(operands)).then_some(operands[0]))
            }
            Op::Select => Some(operands[if self.out.splat(operands[0])?.bits_at(0) != 0 { 1 } else { 2 }]),
            _ => None,
        }
    }

    /// Whether a `dynamic_update_slice` puts a block back where it was read, as an interpreted Pallas kernel does with its inputs.
    fn writes_back(&self, operands: &[Value]) -> bool {
        self.out.definition(operands[1]).is_some_and(|read| {
            matches!(read.op, Op::DynamicSlice { .. })
                && read.operands[0] == operands[0]
                && read.operands[1..] == operands[2..]
        })
    }

    fn constant_fold(&mut self, op: &Op, operands: &[Value], ty: &TensorType) -> Option<Value> {
        let only_moves = op.is_view();
        let is_foldable =
            only_moves || op.is_elementwise() || matches!(op, Op::Concatenate { .. } | Op::BitcastConvert(_));
        if !is_foldable {
            return None;
        }
        let splats: Option<Vec<Tensor>> =
            operands.iter().map(|&operand| self.out.splat(operand).cloned()).collect();
        let literal = if let Some(element) = self.out.splat(operands[0]).filter(|_| only_moves) {
            Literal::splat(element.clone(), &ty.shape)
        } else if let Some(elements) = splats.filter(|_| op.is_elementwise()) {
            Literal::splat(fold(op, &elements).ok()?, &ty.shape)
        } else {
            let small = |&operand: &Value| {
                let literal = self.out.literal(operand)?;
                (literal.ty().len().max(ty.len()) <= MOST_FOLDED_ELEMENTS)
                    .then(|| literal.to_tensor().ok())?
            };
            fold(op, &operands.iter().map(small).collect::<Option<Vec<_>>>()?).ok()?.into()
        };
        Some(self.emit(Op::Constant(literal), &[]))
    }

    fn simpler_layout(&mut self, op: &Op, operands: &[Value], ty: &TensorType) -> Option<Value> {
        let x = *operands.first()?;
        let (source, inner) = (self.out.ty(x).as_tensor()?, self.out.definition(x));
        let reshape = || Op::Reshape { shape: ty.shape.clone() };
        let (op, operand) = match (op, inner.map(|inner| (&inner.op, inner.operands.first().copied()))) {
            (Op::Reshape { .. }, Some((Op::Reshape { .. }, Some(y)))) => (reshape(), y),
            (Op::Transpose { permutation }, Some((Op::Transpose { permutation: first }, Some(y)))) => {
                (Op::Transpose { permutation: permuted(first, permutation) }, y)
            }
            (
                Op::BroadcastInDim { shape, dimensions },
                Some((Op::BroadcastInDim { dimensions: first, .. }, Some(y))),
            ) => (Op::BroadcastInDim { shape: shape.clone(), dimensions: permuted(dimensions, first) }, y),
            (Op::Transpose { permutation }, _)
                if permutation.iter().filter(|&&axis| source.shape[axis] != 1).is_sorted() =>
            {
                (reshape(), x)
            }
            (Op::BroadcastInDim { dimensions, .. }, _)
                if source.len() == ty.len() && ty.len() > 0 && dimensions.is_sorted() =>
            {
                (reshape(), x)
            }
            _ => return None,
        };
        Some(self.emit(op, &[operand]))
    }

    fn simpler_arithmetic(&mut self, op: &Op, operands: &[Value]) -> Option<Value> {
        let (&Op::Binary(op), &[x, y]) = (op, operands) else { return None };
        let dtype = self.out.tensor(x).dtype;
        let is = |value: Value, number: f64| self.out.is_full_of(value, number);
        let is_real = dtype.is_integer() || matches!(dtype, DType::F32 | DType::F64);
        match op {
            _ if !is_real => None,
            BinaryOp::Mul | BinaryOp::Div if is(y, 1.0) => Some(x),
            BinaryOp::Mul if is(x, 1.0) => Some(y),
            // For floats only -0 changes nothing; for integers it is plain zero.
            BinaryOp::Add if is(y, -0.0) => Some(x),
            BinaryOp::Add if is(x, -0.0) => Some(y),
            BinaryOp::Div if dtype.is_float() => {
                let divisor = Codec::new(dtype).real(self.out.splat(y)?.bits_at(0));
                let is_power_of_two = divisor.to_bits() << 12 == 0 && (1e-30..1e30).contains(&divisor.abs());
                let reciprocal = is_power_of_two
                    .then(|| Literal::splat(Tensor::scalar(dtype, 1.0 / divisor), self.out.shape(x)))?;
                let reciprocal = self.emit(Op::Constant(reciprocal), &[]);
                Some(self.emit(Op::Binary(BinaryOp::Mul), &[x, reciprocal]))
            }
            _ => None,
        }
    }
}
