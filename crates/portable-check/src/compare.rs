//! Holds a plugin's results against ours.

use num_complex::Complex64;
use tracelo::prelude::*;

use crate::Outcome;

/// Fails unless each element is within `tolerance(dtype) * (1 + |ours|)` of ours. NaNs and infinities must be the same.
pub fn require_close(theirs: &[Array], ours: &[Array], tolerance: impl Fn(DType) -> f64) -> Outcome<()> {
    let types =
        |arrays: &[Array]| arrays.iter().map(|it| (it.dtype(), it.shape().to_vec())).collect::<Vec<_>>();
    if types(theirs) != types(ours) {
        return Err(format!("the results are {:?}, not {:?}", types(theirs), types(ours)).into());
    }
    for (result, (theirs, ours)) in theirs.iter().zip(ours).enumerate() {
        let dtype = ours.dtype();
        if !dtype.is_float() && !dtype.is_complex() {
            // An `f64` does not hold every integer.
            if !theirs.equal(ours).all(..).item::<bool>()? {
                return Err(format!("result {result} is {theirs}, not {ours}").into());
            }
            continue;
        }
        let numbers = |x: &Array| x.astype(DType::C128).to_vec::<Complex64>();
        for (element, (x, y)) in numbers(theirs)?.into_iter().zip(numbers(ours)?).enumerate() {
            let is_near = y.is_finite() && (x - y).norm() <= tolerance(dtype) * (1.0 + y.norm());
            if !(is_near || x == y || (x.is_nan() && y.is_nan())) {
                let show = |z: Complex64| if dtype.is_complex() { z.to_string() } else { z.re.to_string() };
                return Err(
                    format!("element {element} of result {result} is {}, not {}", show(x), show(y)).into()
                );
            }
        }
    }
    Ok(())
}
