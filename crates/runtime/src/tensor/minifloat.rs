//! Converts the bits of every real float format to and from `f64`.

use super::{DType, DTypeFacts};

/// What a format does with the patterns that IEEE 754 keeps for infinities, NaN and negative zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Specials {
    Ieee,
    /// No infinity; the largest magnitude is NaN.
    TopIsNan,
    /// No infinity; negative zero is NaN.
    NegativeZeroIsNan,
    /// Finite numbers only.
    None,
    /// No sign, zero or infinity; the largest pattern is NaN.
    PowersOfTwo,
}

/// The layout of a real float type.
#[derive(Clone, Copy)]
pub struct FloatFormat {
    pub exponent_bits: u32,
    pub mantissa_bits: u32,
    bias: i32,
    pub specials: Specials,
}

impl FloatFormat {
    /// Returns the format of a float type, or of a complex type's parts.
    pub fn of(dtype: DType) -> Option<Self> {
        let (exponent_bits, mantissa_bits, bias, specials) = match dtype.real() {
            DType::F4E2M1FN => (2, 1, 1, Specials::None),
            DType::F6E2M3FN => (2, 3, 1, Specials::None),
            DType::F6E3M2FN => (3, 2, 3, Specials::None),
            DType::F8E3M4 => (3, 4, 3, Specials::Ieee),
            DType::F8E4M3 => (4, 3, 7, Specials::Ieee),
            DType::F8E4M3FN => (4, 3, 7, Specials::TopIsNan),
            DType::F8E4M3FNUZ => (4, 3, 8, Specials::NegativeZeroIsNan),
            DType::F8E4M3B11FNUZ => (4, 3, 11, Specials::NegativeZeroIsNan),
            DType::F8E5M2 => (5, 2, 15, Specials::Ieee),
            DType::F8E5M2FNUZ => (5, 2, 16, Specials::NegativeZeroIsNan),
            DType::F8E8M0FNU => (8, 0, 127, Specials::PowersOfTwo),
            DType::BF16 => (8, 7, 127, Specials::Ieee),
            DType::F16 => (5, 10, 15, Specials::Ieee),
            DType::F32 => (8, 23, 127, Specials::Ieee),
            DType::F64 => (11, 52, 1023, Specials::Ieee),
            _ => return None,
        };
        Some(Self { exponent_bits, mantissa_bits, bias, specials })
    }

    /// Returns the exact value of a bit pattern.
    pub fn decode(self, bits: u64) -> f64 {
        if self.mantissa_bits == 52 {
            return f64::from_bits(bits);
        }
        let magnitude = bits & (self.sign_bit() - 1);
        let negative = bits & self.sign_bit() != 0 && self.specials != Specials::PowersOfTwo;
        let (exponent, mantissa) = (magnitude >> self.mantissa_bits, magnitude % (1 << self.mantissa_bits));
        let value = match self.specials {
            Specials::NegativeZeroIsNan if negative && magnitude == 0 => return f64::NAN,
            Specials::Ieee if magnitude == self.largest() + 1 => f64::INFINITY,
            _ if magnitude > self.largest() => f64::NAN,
            Specials::PowersOfTwo => libm::scalbn(1.0, exponent as i32 - self.bias),
            _ => {
                let significand = mantissa + (u64::from(exponent != 0) << self.mantissa_bits);
                let scale = exponent.max(1) as i32 - self.bias - self.mantissa_bits as i32;
                libm::scalbn(significand as f64, scale)
            }
        };
        if negative { -value } else { value }
    }

    /// Returns the pattern nearest to `value`, with ties to even. Overflow gives infinity where the format has one,
    /// else NaN where it has one, else the largest number.
    pub fn encode(self, value: f64) -> u64 {
        if self.mantissa_bits == 52 {
            return value.to_bits();
        }
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let magnitude = self.round(value.abs());
        let beyond = self.largest() + 1;
        match self.specials {
            Specials::Ieee if value.is_nan() => sign | beyond | 1 << (self.mantissa_bits - 1),
            Specials::Ieee | Specials::TopIsNan => sign | magnitude.min(beyond),
            Specials::NegativeZeroIsNan if magnitude >= beyond => self.sign_bit(),
            Specials::NegativeZeroIsNan if magnitude == 0 => 0,
            Specials::None if value.is_nan() => self.sign_bit() ^ sign,
            Specials::NegativeZeroIsNan | Specials::None => sign | magnitude.min(self.largest()),
            Specials::PowersOfTwo if value > 0.0 => magnitude.min(beyond),
            Specials::PowersOfTwo => beyond,
        }
    }

    /// The largest finite value.
    pub fn max(self) -> f64 {
        self.decode(self.largest())
    }

    /// The smallest positive normal value.
    pub fn tiny(self) -> f64 {
        self.decode(u64::from(self.specials != Specials::PowersOfTwo) << self.mantissa_bits)
    }

    pub fn has_infinity(self) -> bool {
        self.specials == Specials::Ieee
    }

    /// The signed position of a pattern among the format's values: neighbours differ by one.
    pub(crate) fn ordinal(self, bits: u64) -> i64 {
        let magnitude = (bits & (self.sign_bit() - 1)) as i64;
        if bits & self.sign_bit() == 0 { magnitude } else { -magnitude }
    }

    fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    fn largest(self) -> u64 {
        let ones = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => ones - (1 << self.mantissa_bits),
            Specials::TopIsNan | Specials::PowersOfTwo => ones - 1,
            Specials::NegativeZeroIsNan | Specials::None => ones,
        }
    }

    /// Rounds a magnitude to a pattern, as if the exponent had no upper bound.
    fn round(self, magnitude: f64) -> u64 {
        if !magnitude.is_finite() {
            return u64::MAX;
        }
        let lowest = i32::from(self.specials != Specials::PowersOfTwo) - self.bias;
        let exponent = ((magnitude.to_bits() >> 52) as i32 - 1023).max(lowest);
        let steps = libm::scalbn(magnitude, self.mantissa_bits as i32 - exponent).round_ties_even() as u64;
        // `steps` includes the implicit bit, so a carry out of the mantissa raises the exponent.
        ((((exponent + self.bias) as u64) << self.mantissa_bits) + steps)
            .saturating_sub(1 << self.mantissa_bits)
    }
}

#[cfg(test)]
#[path = "../../tests/unit/minifloat.rs"]
mod tests;
