//! Muon, which makes each matrix's momentum nearly orthogonal.

use super::moments::{averaged, looking_ahead};
use super::{
    Leaves, Optimizer, Schedule, add_decayed_weights, chain, incremented, partition, scale_by_learning_rate,
    scale_by_nadam, zero_moments,
};
use crate::library::common::*;

/// As in Optax: [`scale_by_muon`] with weight decay for the matrices, and Nesterov's Adam for the other parameters. To give
/// embeddings to Adam too, [`partition`] them yourself.
pub fn muon(rate: impl Into<Schedule>, weight_decay: f64) -> Optimizer {
    let for_matrices = chain([scale_by_muon(0.95, 5), add_decayed_weights(weight_decay)]);
    let parts = [for_matrices, scale_by_nadam(0.9, 0.999, 1e-8)];
    chain([partition(parts, |_, param| (param.ndim() != 2).into()), scale_by_learning_rate(rate)])
}

/// Nesterov's momentum, whose singular values are brought near 1 by `steps` Newton-Schulz steps.
/// The last two axes are a matrix's inputs and outputs. With more outputs, it is scaled up by the root of their ratio.
pub fn scale_by_muon(decay: f64, steps: usize) -> Optimizer {
    let init = |params: &Leaves| (Array::from(0), zero_moments(params));
    Optimizer::new(init, move |gradients, (count, mu), _| {
        let (count, mu) = (incremented(count), averaged(mu, &gradients, decay));
        let momentum = looking_ahead(&mu, &gradients, decay, &count);
        (momentum.map_leaves(|x| orthogonalized(x, steps)), (count, mu))
    })
}

fn orthogonalized(x: &Array, steps: usize) -> Array {
    lift(|| {
        let [inputs, outputs] = x.matrix_shape()?;
        // A tall matrix is transposed, so that its Gram matrix is the smaller of the two.
        let wide = |x: &Array| if inputs > outputs { x.swapaxes(-1, -2) } else { x.clone() };
        let found = (0..steps).fold(wide(x) / (linalg::norm(x, KeepDims([-2, -1])) + 1e-8), |x, _| {
            let gram = x.matmul(&x.swapaxes(-1, -2).conj());
            3.4445 * &x + (-4.7750 * &gram + 2.0315 * gram.matmul(&gram)).matmul(&x)
        });
        Ok(wide(&found) * (outputs as f64 / inputs as f64).max(1.0).sqrt())
    })
}
