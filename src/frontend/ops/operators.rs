//! Rust's operators, with NumPy's meanings: `/` always gives floats, and `%` has the sign of the divisor.

use std::convert::identity;
use std::ops;

use super::elementwise::{binary, differ_in_sign, unary, where_};
use crate::frontend::common::*;
use crate::frontend::lax;
use crate::ir::*;

fn apply(op: BinaryOp, x: Array, y: Array) -> Result<Array> {
    match op {
        BinaryOp::Div => binary(op, x, y, inexact),
        BinaryOp::Rem => {
            let [x, y] = align(op.name(), [x, y], identity)?;
            let remainder = lax::rem(x, &y);
            if y.dtype().kind() == Kind::Unsigned {
                return Ok(remainder);
            }
            Ok(where_(differ_in_sign(&remainder, &y), &remainder + y, &remainder))
        }
        BinaryOp::ShiftRightLogical => {
            let [x, y] = align(op.name(), [x, y], identity)?;
            let op = if x.dtype().kind() == Kind::Signed { BinaryOp::ShiftRightArithmetic } else { op };
            binary(op, x, y, identity)
        }
        _ => binary(op, x, y, identity),
    }
}

macro_rules! binary_operators {
    ($($trait:ident $method:ident $assign:ident $assign_method:ident $op:ident;)*) => {$(
        binary_operators!(@impl $trait $method $op; [R: Operand] Array, R; [R: Operand] &Array, R;
            // With one float and one integer type on the left, Rust can infer the type of `(2.0 * x)`.
            [] f64, Array; [] f64, &Array; [] i32, Array; [] i32, &Array;);

        impl<R: Operand> ops::$assign<R> for Array {
            #[track_caller]
            fn $assign_method(&mut self, other: R) {
                *self = ops::$trait::$method(&*self, other);
            }
        }
    )*};
    (@impl $trait:ident $method:ident $op:ident; $([$($generics:tt)*] $left:ty, $right:ty;)*) => {$(
        impl<$($generics)*> ops::$trait<$right> for $left {
            type Output = Array;

            #[track_caller]
            fn $method(self, other: $right) -> Array {
                lift(|| apply(BinaryOp::$op, self.into_array(), other.into_array()))
            }
        }
    )*};
}

binary_operators! {
    Add add AddAssign add_assign Add;
    Sub sub SubAssign sub_assign Sub;
    Mul mul MulAssign mul_assign Mul;
    Div div DivAssign div_assign Div;
    Rem rem RemAssign rem_assign Rem;
    BitAnd bitand BitAndAssign bitand_assign And;
    BitOr bitor BitOrAssign bitor_assign Or;
    BitXor bitxor BitXorAssign bitxor_assign Xor;
    Shl shl ShlAssign shl_assign ShiftLeft;
    Shr shr ShrAssign shr_assign ShiftRightLogical;
}

macro_rules! unary_operators {
    ($($trait:ident $method:ident $operand:ty;)*) => {$(
        impl ops::$trait for $operand {
            type Output = Array;

            #[track_caller]
            fn $method(self) -> Array {
                lift(|| unary(UnaryOp::$trait, &self, identity))
            }
        }
    )*};
}

unary_operators! {
    Neg neg Array;
    Neg neg &Array;
    Not not Array;
    Not not &Array;
}
