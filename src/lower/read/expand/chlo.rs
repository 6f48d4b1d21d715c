//! The elementwise ops of `chlo` that the IR has no op for.

use super::{Expanded, Shorthand};
use crate::common::*;
use crate::ir::*;
use crate::lower::attribute::Attr;
use crate::lower::read::Source;

impl Shorthand<'_, '_> {
    pub(super) fn constant_like(&mut self) -> Expanded {
        let like = self.types.operand(0)?;
        let value = element_of(&self.fields.required("value")?, like.dtype);
        let value = value.ok_or_else(|| format!("`value` must be a number of type {}", like.dtype))?;
        self.emit(Op::Constant(Literal::splat(value, &like.shape)), &[])
    }

    pub(super) fn mulhi(&mut self) -> Expanded {
        let [x, y] = self.tensors()?;
        if self.b.ty(x) != self.b.ty(y) || !self.b.tensor(x).dtype.is_integer() {
            return Err("takes two integer tensors of one type".into());
        }
        let terms = high_product_terms(self.b, x, y);
        self.emit(Op::Binary(BinaryOp::Add), &terms)
    }
}

/// Returns two values whose sum is the upper half of the double-width product, by long multiplication of halves.
fn high_product_terms(b: &mut Builder, x: Value, y: Value) -> [Value; 2] {
    use BinaryOp::{Add, And, Mul, ShiftRightArithmetic, ShiftRightLogical};
    let dtype = b.tensor(x).dtype;
    let shift = if dtype.kind() == Kind::Signed { ShiftRightArithmetic } else { ShiftRightLogical };
    let half = dtype.bits() / 2;
    let (mask, half) = (b.full_like(x, ((1u64 << half) - 1) as f64), b.full_like(x, half as f64));
    let split = |b: &mut Builder, value| (b.binary(shift, value, half), b.binary(And, value, mask));
    let multiply_add = |b: &mut Builder, p, q, carry| {
        let product = b.binary(Mul, p, q);
        b.binary(Add, product, carry)
    };
    let ((x_high, x_low), (y_high, y_low)) = (split(b, x), split(b, y));
    let lowest = b.binary(Mul, x_low, y_low);
    let carry = b.binary(ShiftRightLogical, lowest, half);
    let middle = multiply_add(b, x_high, y_low, carry);
    let (middle_high, middle_low) = split(b, middle);
    let middle = multiply_add(b, x_low, y_high, middle_low);
    [multiply_add(b, x_high, y_high, middle_high), b.binary(shift, middle, half)]
}

/// A number as an element of `dtype`.
pub(in crate::lower) fn element_of(value: &Attr, dtype: DType) -> Option<Tensor> {
    let text = value.bare().to_string();
    Some(Tensor::from_bits(dtype, Source::of(&text).parser().element(dtype).ok()?))
}
