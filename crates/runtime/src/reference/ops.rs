//! Ops that work element by element.

use serde::{Deserialize, Serialize};

use crate::common::*;
use crate::tensor::{DType, Kind};

/// An enum whose variants have names in MLIR.
#[doc(hidden)]
#[macro_export]
macro_rules! named_enum {
    ($(#[$attribute:meta])* $family:ident { $($variant:ident $name:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $(#[$attribute])*
        pub enum $family { $($variant,)* }

        impl $family {
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn from_name(name: &str) -> Option<Self> {
                match name { $($name => Some(Self::$variant),)* _ => None }
            }
        }
    };
}

/// The kinds of element that an op accepts.
type Domain = &'static [Kind];

const ANY: Domain = &[Kind::Bool, Kind::Signed, Kind::Unsigned, Kind::Float, Kind::Complex];
const NUMBER: Domain = &[Kind::Signed, Kind::Unsigned, Kind::Float, Kind::Complex];
const WITH_SIGN: Domain = &[Kind::Signed, Kind::Float, Kind::Complex];
const INEXACT: Domain = &[Kind::Float, Kind::Complex];
const FLOAT: Domain = &[Kind::Float];
const INTEGER: Domain = &[Kind::Signed, Kind::Unsigned];
const BITS: Domain = &[Kind::Bool, Kind::Signed, Kind::Unsigned];

macro_rules! elementwise_ops {
    ($family:ident { $($variant:ident $name:literal $domain:ident,)* }) => {
        named_enum!(#[derive(Serialize, Deserialize)] $family { $($variant $name,)* });

        impl $family {
            /// In the order of their discriminants.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn domain(self) -> Domain {
                match self { $(Self::$variant => $domain,)* }
            }
        }
    };
}

// Saved code names a function by its position in these two lists, so new ones go last.
const _: () = assert!(UnaryOp::Log2 as usize == 45 && BinaryOp::Zeta as usize == 18);

elementwise_ops!(UnaryOp {
    Abs "stablehlo.abs" WITH_SIGN,
    Cbrt "stablehlo.cbrt" INEXACT,
    Ceil "stablehlo.ceil" FLOAT,
    Cos "stablehlo.cosine" INEXACT,
    CountLeadingZeros "stablehlo.count_leading_zeros" INTEGER,
    Exp "stablehlo.exponential" INEXACT,
    Expm1 "stablehlo.exponential_minus_one" INEXACT,
    Floor "stablehlo.floor" FLOAT,
    Imag "stablehlo.imag" INEXACT,
    IsFinite "stablehlo.is_finite" FLOAT,
    Log "stablehlo.log" INEXACT,
    Log1p "stablehlo.log_plus_one" INEXACT,
    Logistic "stablehlo.logistic" INEXACT,
    Neg "stablehlo.negate" NUMBER,
    Not "stablehlo.not" BITS,
    Popcnt "stablehlo.popcnt" INTEGER,
    Real "stablehlo.real" INEXACT,
    RoundAway "stablehlo.round_nearest_afz" FLOAT,
    RoundEven "stablehlo.round_nearest_even" FLOAT,
    Rsqrt "stablehlo.rsqrt" INEXACT,
    Sign "stablehlo.sign" WITH_SIGN,
    Sin "stablehlo.sine" INEXACT,
    Sqrt "stablehlo.sqrt" INEXACT,
    Tan "stablehlo.tan" INEXACT,
    Tanh "stablehlo.tanh" INEXACT,
    Acos "chlo.acos" INEXACT,
    Acosh "chlo.acosh" INEXACT,
    Asin "chlo.asin" INEXACT,
    Asinh "chlo.asinh" INEXACT,
    Atan "chlo.atan" INEXACT,
    Atanh "chlo.atanh" INEXACT,
    BesselI1e "chlo.bessel_i1e" FLOAT,
    Conj "chlo.conj" INEXACT,
    Cosh "chlo.cosh" INEXACT,
    Digamma "chlo.digamma" FLOAT,
    Erf "chlo.erf" FLOAT,
    Erfc "chlo.erfc" FLOAT,
    ErfInv "chlo.erf_inv" FLOAT,
    IsInf "chlo.is_inf" FLOAT,
    IsNegInf "chlo.is_neg_inf" FLOAT,
    IsPosInf "chlo.is_pos_inf" FLOAT,
    Lgamma "chlo.lgamma" FLOAT,
    Sinh "chlo.sinh" INEXACT,
    Square "chlo.square" NUMBER,
    Exp2 "stablehlo.exp2" INEXACT,
    Log2 "stablehlo.log2" INEXACT,
});

elementwise_ops!(BinaryOp {
    Add "stablehlo.add" ANY,
    And "stablehlo.and" BITS,
    Atan2 "stablehlo.atan2" INEXACT,
    Complex "stablehlo.complex" FLOAT,
    Div "stablehlo.divide" NUMBER,
    Max "stablehlo.maximum" ANY,
    Min "stablehlo.minimum" ANY,
    Mul "stablehlo.multiply" ANY,
    Or "stablehlo.or" BITS,
    Pow "stablehlo.power" NUMBER,
    Rem "stablehlo.remainder" NUMBER,
    ShiftLeft "stablehlo.shift_left" INTEGER,
    ShiftRightArithmetic "stablehlo.shift_right_arithmetic" INTEGER,
    ShiftRightLogical "stablehlo.shift_right_logical" INTEGER,
    Sub "stablehlo.subtract" NUMBER,
    Xor "stablehlo.xor" BITS,
    NextAfter "chlo.next_after" FLOAT,
    Polygamma "chlo.polygamma" FLOAT,
    Zeta "chlo.zeta" FLOAT,
});

named_enum!(#[derive(Serialize, Deserialize)] Direction { Eq "EQ", Ne "NE", Lt "LT", Le "LE", Gt "GT", Ge "GE", });
named_enum!(#[derive(Serialize, Deserialize)] CompareType { Signed "SIGNED", Unsigned "UNSIGNED", Float "FLOAT", TotalOrder "TOTALORDER", });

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

impl BinaryOp {
    /// These are also exactly the associative ops, rounding aside.
    pub fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::And | Self::Max | Self::Min | Self::Mul | Self::Or | Self::Xor)
    }
}

impl CompareType {
    /// What a comparison of `dtype` means when it names no type.
    pub fn natural(dtype: DType) -> Self {
        match dtype.kind() {
            Kind::Signed => Self::Signed,
            Kind::Bool | Kind::Unsigned => Self::Unsigned,
            Kind::Float | Kind::Complex => Self::Float,
        }
    }
}
