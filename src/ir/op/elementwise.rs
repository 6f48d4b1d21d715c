//! The table of elementwise ops: the name of each in MLIR, and the elements that it accepts.
//!
//! The enums are the runtime's, since a compiled program evaluates those that have no kernel.

use super::{BinaryOp, CompareType, Direction, MlirName, UnaryOp};
use crate::common::*;

/// The kinds of element that an op accepts.
type Domain = &'static [Kind];

const ANY: Domain = &[Kind::Bool, Kind::Signed, Kind::Unsigned, Kind::Float, Kind::Complex];
const NUMBER: Domain = &[Kind::Signed, Kind::Unsigned, Kind::Float, Kind::Complex];
const WITH_SIGN: Domain = &[Kind::Signed, Kind::Float, Kind::Complex];
const INEXACT: Domain = &[Kind::Float, Kind::Complex];
const FLOAT: Domain = &[Kind::Float];
const INTEGER: Domain = &[Kind::Signed, Kind::Unsigned];
const BITS: Domain = &[Kind::Bool, Kind::Signed, Kind::Unsigned];

pub(crate) trait ElementwiseOp {
    fn domain(self) -> Domain;
}

macro_rules! elementwise_ops {
    ($family:ident { $($variant:ident $name:literal $domain:ident,)* }) => {
        names!($family { $($variant $name,)* });

        impl ElementwiseOp for $family {
            fn domain(self) -> Domain {
                match self { $(Self::$variant => $domain,)* }
            }
        }
    };
}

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

names!(Direction { Eq "EQ", Ne "NE", Lt "LT", Le "LE", Gt "GT", Ge "GE", });
names!(CompareType { Signed "SIGNED", Unsigned "UNSIGNED", Float "FLOAT", TotalOrder "TOTALORDER", });

pub(crate) trait Commutative: Copy {
    /// The commutative ops are also exactly the associative ones, rounding aside.
    fn is_commutative(self) -> bool;
}

impl Commutative for BinaryOp {
    fn is_commutative(self) -> bool {
        matches!(self, Self::Add | Self::And | Self::Max | Self::Min | Self::Mul | Self::Or | Self::Xor)
    }
}

pub(crate) trait NaturalComparison {
    /// Returns what a comparison of `dtype` means when it names no type.
    fn natural(dtype: DType) -> CompareType {
        match dtype.kind() {
            Kind::Signed => CompareType::Signed,
            Kind::Bool | Kind::Unsigned => CompareType::Unsigned,
            Kind::Float | Kind::Complex => CompareType::Float,
        }
    }

    /// Returns the comparison that puts all the real elements of `dtype` in order, NaNs included.
    fn total(dtype: DType) -> CompareType {
        if dtype.is_float() { CompareType::TotalOrder } else { Self::natural(dtype) }
    }
}

impl NaturalComparison for CompareType {}
