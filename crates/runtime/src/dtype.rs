//! Element types.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The family of an element type, as the specification groups them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Bool,
    Signed,
    Unsigned,
    Float,
    Complex,
}

macro_rules! dtypes {
    ($($variant:ident $mlir:literal $kind:ident $bits:literal,)*) => {
        /// The type of an array's elements.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("MLIR's `", $mlir, "`.")] $variant,)*
        }

        const ALL: &[DType] = &[$(DType::$variant,)*];

        fn mlir_name(dtype: DType) -> &'static str {
            match dtype { $(DType::$variant => $mlir,)* }
        }

        #[inline]
        fn kind(dtype: DType) -> Kind {
            match dtype { $(DType::$variant => Kind::$kind,)* }
        }

        impl DType {
            /// The number of bits that an element's value takes.
            #[inline]
            pub fn bits(self) -> usize {
                match self { $(DType::$variant => $bits,)* }
            }
        }
    };
}

dtypes! {
    Bool "i1" Bool 1,
    I2 "i2" Signed 2,
    I4 "i4" Signed 4,
    I8 "i8" Signed 8,
    I16 "i16" Signed 16,
    I32 "i32" Signed 32,
    I64 "i64" Signed 64,
    U2 "ui2" Unsigned 2,
    U4 "ui4" Unsigned 4,
    U8 "ui8" Unsigned 8,
    U16 "ui16" Unsigned 16,
    U32 "ui32" Unsigned 32,
    U64 "ui64" Unsigned 64,
    F4E2M1FN "f4E2M1FN" Float 4,
    F6E2M3FN "f6E2M3FN" Float 6,
    F6E3M2FN "f6E3M2FN" Float 6,
    F8E3M4 "f8E3M4" Float 8,
    F8E4M3 "f8E4M3" Float 8,
    F8E4M3FN "f8E4M3FN" Float 8,
    F8E4M3FNUZ "f8E4M3FNUZ" Float 8,
    F8E4M3B11FNUZ "f8E4M3B11FNUZ" Float 8,
    F8E5M2 "f8E5M2" Float 8,
    F8E5M2FNUZ "f8E5M2FNUZ" Float 8,
    F8E8M0FNU "f8E8M0FNU" Float 8,
    BF16 "bf16" Float 16,
    F16 "f16" Float 16,
    F32 "f32" Float 32,
    F64 "f64" Float 64,
    C64 "complex<f32>" Complex 64,
    C128 "complex<f64>" Complex 128,
}

impl DType {
    /// The bytes that an element takes in memory. Narrower types take a whole byte.
    #[inline]
    pub fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether this is a signed or unsigned integer type.
    pub fn is_integer(self) -> bool {
        matches!(self.kind(), Kind::Signed | Kind::Unsigned)
    }

    /// Whether this is a real floating-point type.
    pub fn is_float(self) -> bool {
        self.kind() == Kind::Float
    }

    /// Whether this is a complex type.
    pub fn is_complex(self) -> bool {
        self.kind() == Kind::Complex
    }
}

/// What Tracelo's own crates know of a dtype. As a trait, it stays out of the public type's methods.
pub trait DTypeFacts: Sized + 'static {
    const ALL: &[Self];

    fn mlir_name(self) -> &'static str;
    fn kind(self) -> Kind;
    /// The type of a complex number's parts; any other type is its own.
    fn real(self) -> Self;
    /// `f32` for a narrower float, whose sums and statistics are kept in that; any other type is its own.
    fn widened(self) -> Self;
}

impl DTypeFacts for DType {
    const ALL: &[Self] = ALL;

    fn mlir_name(self) -> &'static str {
        mlir_name(self)
    }

    #[inline]
    fn kind(self) -> Kind {
        kind(self)
    }

    fn real(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            other => other,
        }
    }

    fn widened(self) -> DType {
        if self.is_float() && self.bits() < 32 { DType::F32 } else { self }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind() {
            Kind::Bool => f.write_str("bool"),
            Kind::Unsigned => write!(f, "u{}", self.bits()),
            Kind::Complex => write!(f, "c{}", self.bits()),
            Kind::Signed | Kind::Float => f.write_str(self.mlir_name()),
        }
    }
}
