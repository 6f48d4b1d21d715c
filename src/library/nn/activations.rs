//! Functions of each element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use crate::library::common::*;

/// `max(x, 0)`, whose derivative at 0 is 0.
#[track_caller]
pub fn relu(x: &Array) -> Array {
    lift(|| Ok(where_(x.le(0), 0, x)))
}

/// `x` where it is positive, and `slope * x` elsewhere.
#[track_caller]
pub fn leaky_relu(x: &Array, slope: f64) -> Array {
    lift(|| Ok(where_(x.ge(0), x, slope * x)))
}

/// `x` where it is positive, and `exp(x) - 1` elsewhere.
#[track_caller]
pub fn elu(x: &Array) -> Array {
    lift(|| Ok(where_(x.gt(0), x, where_(x.gt(0), 0, x).expm1())))
}

/// The GELU in its `tanh` approximation, which is JAX's default and GPT-2's.
#[track_caller]
pub fn gelu(x: &Array) -> Array {
    lift(|| Ok(x * (0.5 * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh()))))
}

/// The GELU by its definition, which is PyTorch's default.
#[track_caller]
pub fn gelu_exact(x: &Array) -> Array {
    lift(|| Ok(0.5 * x * (-FRAC_1_SQRT_2 * x).erfc()))
}

/// `1 / (1 + exp(-x))`.
#[track_caller]
pub fn sigmoid(x: &Array) -> Array {
    x.sigmoid()
}

/// `x * sigmoid(x)`, also called swish.
#[track_caller]
pub fn silu(x: &Array) -> Array {
    lift(|| Ok(x * x.sigmoid()))
}

/// `log(1 + exp(x))`.
#[track_caller]
pub fn softplus(x: &Array) -> Array {
    x.logaddexp(0)
}

/// `log(sigmoid(x))`.
#[track_caller]
pub fn log_sigmoid(x: &Array) -> Array {
    lift(|| Ok(-softplus(&-x)))
}

/// [`elu`] with the constants that keep a mean of 0 and a variance of 1.
#[track_caller]
pub fn selu(x: &Array) -> Array {
    lift(|| Ok(1.050_700_987_355_480_5 * where_(x.gt(0), x, 1.673_263_242_354_377_2 * elu(x))))
}

/// `alpha * elu(x / alpha)`, whose slope is continuous. JAX's default `alpha` is 1.
#[track_caller]
pub fn celu(x: &Array, alpha: f64) -> Array {
    lift(|| Ok(where_(x.gt(0), x, alpha * (where_(x.gt(0), 0, x) / alpha).expm1())))
}

/// `x` limited to the range from 0 to 6, at whose ends the derivative is 0.
#[track_caller]
pub fn relu6(x: &Array) -> Array {
    lift(|| Ok(where_(x.ge(6), 6, relu(x))))
}

/// `relu6(x + 3) / 6`.
#[track_caller]
pub fn hard_sigmoid(x: &Array) -> Array {
    lift(|| Ok(relu6(&(x + 3)) / 6))
}

/// `x * hard_sigmoid(x)`.
#[track_caller]
pub fn hard_swish(x: &Array) -> Array {
    lift(|| Ok(x * hard_sigmoid(x)))
}

/// `x * tanh(softplus(x))`.
#[track_caller]
pub fn mish(x: &Array) -> Array {
    lift(|| Ok(x * softplus(x).tanh()))
}

/// The first half of an axis, times the sigmoid of the second.
#[track_caller]
pub fn glu(x: &Array, axis: impl Int) -> Array {
    lift(|| {
        let [values, gates] = x.split(axis);
        Ok(values * gates.sigmoid())
    })
}
