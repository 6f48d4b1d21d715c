//! The ops that work element by element. Their names in MLIR and the types that they accept are the compiler's.
//!
//! Compiled files hold these enums by the names of their variants, so a variant is never renamed or removed.

use serde::{Deserialize, Serialize};

use crate::tensor::DType;

macro_rules! numbered {
    ($family:ident: $($variant:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum $family { $($variant,)* }

        impl $family {
            /// The variants in the order of their discriminants.
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

// Saved machine code names a function by its position in these two lists, so new ones go last.
const _: () = assert!(UnaryOp::Log2 as usize == 45 && BinaryOp::Zeta as usize == 18);

numbered! {
    UnaryOp:
    Abs, Cbrt, Ceil, Cos, CountLeadingZeros, Exp, Expm1, Floor, Imag, IsFinite, Log, Log1p, Logistic, Neg, Not,
    Popcnt, Real, RoundAway, RoundEven, Rsqrt, Sign, Sin, Sqrt, Tan, Tanh, Acos, Acosh, Asin, Asinh, Atan, Atanh,
    BesselI1e, Conj, Cosh, Digamma, Erf, Erfc, ErfInv, IsInf, IsNegInf, IsPosInf, Lgamma, Sinh, Square, Exp2,
    Log2,
}

numbered! {
    BinaryOp:
    Add, And, Atan2, Complex, Div, Max, Min, Mul, Or, Pow, Rem, ShiftLeft, ShiftRightArithmetic,
    ShiftRightLogical, Sub, Xor, NextAfter, Polygamma, Zeta,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Direction {
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CompareType {
    Signed,
    Unsigned,
    Float,
    TotalOrder,
}

/// An op with its attributes. Each element of its result follows from its operands' elements at the same index.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Elementwise {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Compare { direction: Direction, compare_type: CompareType },
    Select,
    Clamp,
    Fma,
    Convert(DType),
    ReducePrecision { exponent_bits: u32, mantissa_bits: u32 },
}
