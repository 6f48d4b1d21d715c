//! Recovers a damped pendulum's parameters, to within 2%, from noisy measurements of its angle. The gradient flows
//! through a Runge-Kutta integrator written with `scan_steps`.

use tracelo::prelude::*;

const STEPS: usize = 200;
const DT: f64 = 0.02;

#[derive(Clone, Tree)]
struct Pendulum {
    stiffness: Array,
    damping: Array,
}

impl Pendulum {
    /// The state is the angle and its rate of change.
    fn slope(&self, state: &Array) -> Array {
        let (angle, rate) = (state.get(0), state.get(1));
        stack([rate.clone(), -&self.stiffness * angle.sin() - &self.damping * rate], 0)
    }

    fn angles(&self) -> Array {
        let step = |state: Array| {
            let a = self.slope(&state);
            let b = self.slope(&(&state + DT / 2.0 * &a));
            let c = self.slope(&(&state + DT / 2.0 * &b));
            let d = self.slope(&(&state + DT * &c));
            let next = state + DT / 6.0 * (a + 2.0 * b + 2.0 * c + d);
            (next.clone(), next.get(0))
        };
        scan_steps(Array::from([1.0, 0.0]), STEPS, step).1
    }
}

fn main() -> tracelo::Result<()> {
    let truth = Pendulum { stiffness: 4.0.into(), damping: 0.5.into() };
    let measured = truth.angles() + 0.01 * random::normal(&random::key(0), STEPS, DType::F64);

    let descend = jit(|guess: Pendulum| {
        let (loss, gradient) =
            value_and_grad(|guess: &Pendulum| (guess.angles() - &measured).square().mean(..))(&guess);
        (guess.zip_map(&gradient, |parameter, slope| parameter - slope), loss)
    });
    let mut guess = Pendulum { stiffness: 2.5.into(), damping: 1.0.into() };
    for step in 1..=300 {
        let loss;
        (guess, loss) = descend.call(guess)?;
        if step % 100 == 0 {
            println!("step {step}: mean squared error {:.2e}", loss.item::<f64>()?);
        }
    }

    let (stiffness, damping) = (guess.stiffness.item::<f64>()?, guess.damping.item::<f64>()?);
    println!("stiffness {stiffness:.3} (truly 4), damping {damping:.3} (truly 0.5)");
    assert!((stiffness / 4.0 - 1.0).abs() < 0.02 && (damping / 0.5 - 1.0).abs() < 0.02);
    Ok(())
}

#[test]
fn it_recovers_the_parameters() {
    main().unwrap();
}
