//! Trains a perceptron with Adam to tell three interleaved spirals apart. It reaches at least 97% on points that it
//! has not seen.

use std::f64::consts::TAU;

use tracelo::prelude::*;

const CLASSES: usize = 3;
const STEPS: i32 = 400;

#[derive(Clone, Tree)]
struct Layer {
    weights: Array,
    bias: Array,
}

type Model = Vec<Layer>;

#[derive(Tree)]
struct Adam {
    model: Model,
    mean: Model,
    mean_square: Model,
}

/// Points on noisy spirals, and the number of the spiral that each is on.
fn spirals(key: &Array, count: usize) -> (Array, Array) {
    let [for_labels, for_radius, for_noise] = random::split(key);
    let labels = random::randint(&for_labels, count, 0..CLASSES as i32);
    let radius = random::uniform(&for_radius, count, 0.1..1.0, DType::F32);
    let angle =
        TAU / CLASSES as f64 * &labels + 5.0 * &radius + 0.2 * random::normal(&for_noise, count, DType::F32);
    (stack([&radius * angle.cos(), &radius * angle.sin()], -1), labels)
}

fn initial_model(key: &Array) -> Model {
    let layer = |(depth, sizes): (usize, &[usize])| Layer {
        weights: random::normal(&random::fold_in(key, depth), sizes, DType::F32)
            * (2.0 / sizes[0] as f64).sqrt(),
        bias: zeros(sizes[1], DType::F32),
    };
    [2, 32, 32, CLASSES].windows(2).enumerate().map(layer).collect()
}

fn logits(model: &Model, points: &Array) -> Array {
    let affine = |x: Array, layer: &Layer| x.matmul(&layer.weights) + &layer.bias;
    model[1..].iter().fold(affine(points.clone(), &model[0]), |x, layer| affine(nn::relu(&x), layer))
}

impl Adam {
    fn update(&self, gradient: &Model, step: &Array) -> Self {
        let mean = self.mean.zip_map(gradient, |mean, g| 0.9 * mean + 0.1 * g);
        let mean_square = self.mean_square.zip_map(gradient, |square, g| 0.999 * square + 0.001 * g.square());
        let unbiased = |x: &Array, decay: f64| x / (1.0 - (decay.ln() * step).exp());
        let direction =
            mean.zip_map(&mean_square, |m, v| unbiased(m, 0.9) / (unbiased(v, 0.999).sqrt() + 1e-8));
        Self { model: self.model.zip_map(&direction, |parameter, d| parameter - 0.01 * d), mean, mean_square }
    }
}

fn main() -> tracelo::Result<()> {
    let [for_model, for_training, for_testing] = random::split(&random::key(0));
    let train = jit(|(state, step): (Adam, Array)| {
        let (points, labels) = spirals(&random::fold_in(&for_training, &step), 128);
        let (loss, gradient) =
            value_and_grad(|model| nn::cross_entropy(&logits(model, &points), &labels).mean(..))(
                &state.model,
            );
        (state.update(&gradient, &step), loss)
    })
    .donate(0);

    let model = initial_model(&for_model);
    let mut state = Adam {
        mean: model.map_leaves(Array::zeros_like),
        mean_square: model.map_leaves(Array::zeros_like),
        model,
    };
    for step in 1..=STEPS {
        let loss;
        (state, loss) = train.call((state, step.into()))?;
        if step % 100 == 0 {
            println!("step {step}: loss {:.4}", loss.item::<f32>()?);
        }
    }

    let (points, labels) = spirals(&for_testing, 2000);
    let accuracy = logits(&state.model, &points).argmax(-1).equal(labels).mean(..).item::<f32>()?;
    println!("accuracy on new points: {:.1}%", 100.0 * accuracy);
    assert!(accuracy >= 0.97);
    Ok(())
}

#[test]
fn it_reaches_its_stated_accuracy() {
    main().unwrap();
}
