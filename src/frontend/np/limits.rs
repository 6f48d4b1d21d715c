//! What each dtype can hold.

use crate::common::*;
use tracelo_runtime::tensor::FloatFormat;

/// The limits of a float type: see [`finfo`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct FloatInfo {
    /// The distance from 1 to the next number.
    pub eps: f64,
    /// The largest finite number.
    pub max: f64,
    /// The lowest finite number.
    pub min: f64,
    /// The smallest positive number that is normal.
    pub tiny: f64,
    /// The number of bits of the mantissa.
    pub nmant: u32,
    /// The number of bits of the exponent.
    pub nexp: u32,
}

/// The limits of an integer type: see [`iinfo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct IntegerInfo {
    /// The lowest number.
    pub min: i128,
    /// The highest number.
    pub max: i128,
}

/// The limits of a float type, or of a complex type's parts.
#[track_caller]
pub fn finfo(dtype: DType) -> Result<FloatInfo> {
    let format =
        FloatFormat::of(dtype).ok_or(type_error!("{dtype} is not a float type").at(&Location::caller()))?;
    let (max, tiny, nmant) = (format.max(), format.tiny(), format.mantissa_bits);
    // A format with no mantissa has no sign either.
    let min = if nmant == 0 { tiny } else { -max };
    Ok(FloatInfo { eps: 0.5f64.powi(nmant as i32), max, min, tiny, nmant, nexp: format.exponent_bits })
}

/// The limits of an integer type.
#[track_caller]
pub fn iinfo(dtype: DType) -> Result<IntegerInfo> {
    require!(dtype.is_integer(), type_error!("{dtype} is not an integer type").at(&Location::caller()));
    let min = if dtype.kind() == Kind::Signed { -1 << (dtype.bits() - 1) } else { 0 };
    Ok(IntegerInfo { min, max: min + (1 << dtype.bits()) - 1 })
}
