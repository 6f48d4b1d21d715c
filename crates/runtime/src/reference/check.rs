//! The assertions of test modules.

use serde::{Deserialize, Serialize};

use crate::common::*;
use crate::tensor::{Bits, Codec, DType, Kind, Reader, Tensor, unravel};

/// A float attribute, compared by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Float(u64);

impl Float {
    pub fn new(value: f64) -> Self {
        Self(value.to_bits())
    }

    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Closeness {
    Equal,
    Absolute(Float),
    Ulps { min: u64, max: u64 },
}

/// Fails with the first element that is not close enough.
pub fn check(name: &str, closeness: Closeness, actual: &Tensor, expected: &Tensor) -> Result<()> {
    let failed = |message: String| Err(error!(CheckFailed, "{name}: {message}"));
    if actual.ty() != expected.ty() {
        return failed(format!("got a {}, expected a {}", actual.ty(), expected.ty()));
    }
    let (codec, part) = (Codec::new(actual.dtype()), Codec::new(actual.dtype().real()));
    let (got, wanted) = (Reader::new(actual), Reader::new(expected));
    let differs = |&position: &usize| {
        let (x, y) = (got.get(position), wanted.get(position));
        !(0..codec.width)
            .step_by(part.width as usize)
            .all(|shift| is_close(closeness, part, x >> shift, y >> shift))
    };
    let mut differing = (0..actual.ty().len()).filter(differs);
    let Some(first) = differing.next() else { return Ok(()) };
    let (index, count, all) = (unravel(first, actual.shape()), differing.count() + 1, actual.ty().len());
    let [got, wanted] = [got, wanted].map(|it| codec.show(it.get(first)));
    failed(format!("at {index:?} got {got}, expected {wanted} ({count} of {all} elements differ)"))
}

fn is_close(closeness: Closeness, codec: Codec, actual: Bits, expected: Bits) -> bool {
    if codec.kind != Kind::Float {
        return codec.integer(actual) == codec.integer(expected);
    }
    let (x, y) = (codec.real(actual), codec.real(expected));
    let (is_same, are_finite) = (x == y || (x.is_nan() && y.is_nan()), x.is_finite() && y.is_finite());
    match closeness {
        Closeness::Equal => is_same,
        Closeness::Absolute(tolerance) => is_same || (are_finite && (x - y).abs() <= tolerance.get()),
        Closeness::Ulps { min, max } => {
            let ordinal = |bits: Bits| codec.format().ordinal(bits as u64);
            let apart = if are_finite { ordinal(actual).abs_diff(ordinal(expected)) } else { u64::MAX };
            (min..=max).contains(&if is_same { 0 } else { apart })
        }
    }
}

/// Runs the custom call `check.eq`, an assertion that also returns true.
pub fn check_eq(expected: &Tensor, actual: &Tensor, result: DType) -> Result<Tensor> {
    check("check.eq", Closeness::Absolute(Float::new(1e-4)), actual, expected)?;
    Ok(Tensor::scalar(result, 1.0))
}
