//! Fits a Gaussian process to noisy samples of a sine, by descending the negative logarithm of its marginal likelihood.
//! The gradient flows through a Cholesky factorization and its solves.

use std::f64::consts::TAU;

use tracelo::prelude::*;

const SAMPLES: usize = 80;
const NOISE: f64 = 0.1;

/// The parameters are stored as logarithms, which keeps them positive.
#[derive(Clone, Tree)]
struct Process {
    length: Array,
    amplitude: Array,
    noise: Array,
}

impl Process {
    fn covariance(&self, x: &Array, y: &Array) -> Array {
        let distances = (x.expand_dims(1) - y) / self.length.exp();
        (2 * &self.amplitude - distances.square() / 2).exp()
    }

    /// The Cholesky factor of the samples' covariance, and the weight of each sample in a prediction.
    fn condition(&self, x: &Array, y: &Array) -> (Array, Array) {
        let noise = (2 * &self.noise).exp() * eye(SAMPLES, DType::F64);
        let factor = linalg::cholesky(&(self.covariance(x, x) + noise));
        let weights = linalg::cho_solve(&factor, y);
        (factor, weights)
    }

    /// The negative logarithm of the marginal likelihood, divided by the number of samples.
    fn negative_log_likelihood(&self, x: &Array, y: &Array) -> Array {
        let (factor, weights) = self.condition(x, y);
        (y * weights / 2 + factor.diagonal().log()).mean(..) + TAU.ln() / 2.0
    }
}

fn main() -> tracelo::Result<()> {
    let x = linspace(0.0, 10.0, SAMPLES, DType::F64);
    let y = x.sin() + NOISE * random::normal(&random::key(0), SAMPLES, DType::F64);

    let descend = jit(|guess: Process| {
        let (loss, gradient) =
            value_and_grad(|guess: &Process| guess.negative_log_likelihood(&x, &y))(&guess);
        (guess.zip_map(&gradient, |parameter, slope| parameter - 0.5 * slope), loss)
    });
    let mut fitted = Process { length: (-1.0).into(), amplitude: 0.0.into(), noise: 0.0.into() };
    for step in 1..=60 {
        let loss;
        (fitted, loss) = descend.call(fitted)?;
        if step % 20 == 0 {
            println!("step {step}: negative log likelihood {:.4} a sample", loss.item::<f64>()?);
        }
    }

    let between = linspace(0.5, 9.5, 50, DType::F64);
    let predicted = fitted.covariance(&between, &x).matmul(&fitted.condition(&x, &y).1);
    let error = (predicted - between.sin()).square().mean(..).sqrt().item::<f64>()?;
    let (length, noise) = (fitted.length.exp().item::<f64>()?, fitted.noise.exp().item::<f64>()?);
    println!("length {length:.2}, noise {noise:.3} (truly {NOISE}); predictions are off by {error:.3}");
    assert!((noise / NOISE - 1.0).abs() < 0.25 && error < NOISE / 2.0);
    Ok(())
}

#[test]
fn it_finds_the_noise_and_predicts_below_it() {
    main().unwrap();
}
