//! Keeping small gradients from underflowing in `f16`.

use super::combine::all_finite;
use crate::library::common::*;

/// A factor for the loss, which halves when the gradients overflow and doubles after 2,000 steps in which they do not. Pair it
/// with [`Optimizer::if_finite`](super::Optimizer::if_finite). `bf16` needs none.
#[derive(Clone, Debug, Tree)]
#[non_exhaustive]
pub struct LossScale {
    /// The factor, an `f32`.
    pub factor: Array,
    /// The number of steps since the factor last changed.
    pub calm_steps: Array,
}

impl Default for LossScale {
    fn default() -> Self {
        Self { factor: 65536f32.into(), calm_steps: 0.into() }
    }
}

impl LossScale {
    const PATIENCE: i32 = 2000;

    /// The loss and its gradient, both without the factor, and the next scale.
    #[track_caller]
    pub fn value_and_grad<P: Tree>(&self, loss: impl Fn(&P) -> Array, params: &P) -> (Array, P, Self) {
        lift_like(&(Array::from(0), copy(params), self.clone()), || {
            let (value, gradients) = value_and_grad(|params| loss(params) * &self.factor)(params);
            let (is_finite, calm_steps) = (all_finite(&gradients), &self.calm_steps + 1);
            let grows = calm_steps.ge(Self::PATIENCE) & (&self.factor * 2).is_finite();
            let factor = &self.factor * where_(&is_finite, where_(&grows, 2.0, 1.0), 0.5);
            let factor = factor.maximum(f32::MIN_POSITIVE);
            let next = Self { factor, calm_steps: where_(is_finite & !grows, calm_steps, 0) };
            let unscaled = |gradient: &Array| (gradient / &self.factor).astype(gradient.dtype());
            Ok((value / &self.factor, gradients.map_leaves(unscaled), next))
        })
    }
}
