//! Training steps of a small transformer and of a CNN, written with the library's layers, against the same steps in Flax and
//! Optax on XLA. `training.py` is the other side. The two start from the same weights, must reach the same losses, and are
//! timed in turn.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Instant;

use tracelo::nn::{
    Attention, BatchNorm, Convolution, Embedding, GroupedQueryAttention, Linear, RmsNorm, Rotary, Statistics,
};
use tracelo::prelude::*;

const ROUNDS: usize = 9;
const STEPS: usize = 5;

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

#[derive(Clone, Tree)]
struct Transformer {
    embedding: Embedding,
    blocks: Vec<Block>,
    norm: RmsNorm,
}

#[derive(Clone, Tree)]
struct Block {
    attention_norm: RmsNorm,
    attention: GroupedQueryAttention,
    mlp_norm: RmsNorm,
    up: Linear,
    down: Linear,
}

impl Transformer {
    fn new(tokens: usize, width: usize, depth: u64) -> Self {
        let block = |seed| {
            let [a, b, c] = random::split(&random::key(seed));
            Block {
                attention_norm: RmsNorm::new(width),
                attention: GroupedQueryAttention::new(&a, width, 8, 4)
                    .with_rotary(Rotary::new(width / 8, 1e4)),
                mlp_norm: RmsNorm::new(width),
                up: Linear::new(&b, width, 4 * width),
                down: Linear::new(&c, 4 * width, width),
            }
        };
        let embedding = Embedding::new(&random::key(depth), tokens, width);
        Self { embedding, blocks: (0..depth).map(block).collect(), norm: RmsNorm::new(width) }
    }

    fn logits(&self, tokens: &Array) -> Array {
        let x = self.blocks.iter().fold(self.embedding.apply(tokens), |x, block| {
            let x = &x + block.attention.apply(&block.attention_norm.apply(&x), Attention::new().causal());
            &x + block.down.apply(&nn::gelu(&block.up.apply(&block.mlp_norm.apply(&x))))
        });
        self.embedding.attend(&self.norm.apply(&x))
    }
}

#[derive(Clone, Tree)]
struct Cnn {
    convolutions: Vec<Convolution>,
    norms: Vec<BatchNorm>,
    head: Linear,
}

impl Cnn {
    fn new(features: &[usize]) -> (Self, Vec<Statistics>) {
        let convolution = |(seed, pair): (u64, &[usize])| {
            Convolution::new(&random::key(seed), [3, 3, pair[0], pair[1]], Conv::new().padding(Padding::Same))
                .without_bias()
        };
        let (norms, statistics) = features[1..].iter().map(|&count| BatchNorm::new(count)).unzip();
        let head = Linear::new(&random::key(99), features[features.len() - 1], 10);
        (
            Self { convolutions: (0..).zip(features.windows(2)).map(convolution).collect(), norms, head },
            statistics,
        )
    }

    /// Every second layer is followed by a pooling.
    fn logits(&self, images: &Array, running: &[Statistics]) -> (Array, Vec<Statistics>) {
        let (mut x, mut next) = (images.clone(), Vec::new());
        for (number, (convolution, norm)) in self.convolutions.iter().zip(&self.norms).enumerate() {
            let (normal, statistics) = norm.train(&convolution.apply(&x), &running[number]);
            x = if number % 2 == 1 {
                nn::relu(&normal).max_pool(&Pool::new([1, 2, 2, 1]))
            } else {
                nn::relu(&normal)
            };
            next.push(statistics);
        }
        (self.head.apply(&x.mean([1, 2])), next)
    }
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn race<P: Tree, S: Tree>(
    name: &str,
    start: (P, S),
    batch: (Array, Array),
    logits: impl Fn(&P, &S, &Array) -> (Array, S),
) -> Outcome<()> {
    if std::env::args().skip(1).any(|filter| !filter.starts_with('-') && !name.contains(&filter)) {
        return Ok(());
    }
    let file = tempfile::NamedTempFile::new()?;
    let mut arrays: BTreeMap<String, Array> = tree::named(&start.0)?;
    arrays.extend([("inputs".into(), batch.0.clone()), ("labels".into(), batch.1.clone())]);
    tracelo::save_npz(&file, &arrays)?;
    let root = env!("CARGO_MANIFEST_DIR");
    let mut peer = Command::new(format!("{root}/.venv/bin/python"))
        .args([&format!("{root}/benches/training.py"), name, &STEPS.to_string()])
        .arg(file.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (mut requests, mut replies) =
        (peer.stdin.take().ok_or("no pipe")?, BufReader::new(peer.stdout.take().ok_or("no pipe")?).lines());

    let rate = optim::schedule::warmup_cosine_decay(1e-4, 1e-3, 10, 1000, 0.0);
    let optimizer = optim::chain([optim::clip_by_global_norm(1.0), optim::adamw(rate, 0.01)]);
    let mut carry = (optimizer.init(&start.0), start.0, start.1);
    let step = jit(|((state, params, running), (inputs, labels)): ((optim::State, P, S), (Array, Array))| {
        let ((loss, running), gradients) = value_and_grad_aux(|params: &P| {
            let (logits, running) = logits(params, &running, &inputs);
            (nn::cross_entropy(&logits, &labels).mean(..), running)
        })(&params);
        let (params, state) = optimizer.step(&params, &gradients, state);
        ((state, params, running), loss)
    })
    .donate(0);

    let mut rounds = Vec::new();
    for round in 0..=ROUNDS {
        writeln!(requests)?;
        let theirs: Vec<f64> = replies
            .next()
            .ok_or("the peer has stopped")??
            .split(' ')
            .map(str::parse)
            .collect::<Result<_, _>>()?;
        let (mut seconds, mut loss) = (Vec::new(), Array::from(0f32));
        for _ in 0..STEPS {
            let started = Instant::now();
            (carry, loss) = step.call((carry, batch.clone()))?;
            seconds.push(started.elapsed().as_secs_f64());
        }
        let loss = f64::from(loss.item::<f32>()?);
        assert!(
            round > 0 || (loss / theirs[2] - 1.0).abs() < 1e-3,
            "{name}: the loss is {loss}, and in Flax {}",
            theirs[2]
        );
        rounds.push([seconds[0], theirs[0], median(seconds), theirs[1]]);
    }
    drop(requests);
    peer.wait()?;
    let of = |figure: fn(&[f64; 4]) -> f64| median(rounds[1..].iter().map(figure).collect());
    println!(
        "{name}: {:.1} ms a step against {:.1} ms, {:.2}x; the first in {:.2} s against {:.2} s",
        of(|it| it[2]) * 1e3,
        of(|it| it[3]) * 1e3,
        of(|it| it[3] / it[2]),
        rounds[0][0],
        rounds[0][1],
    );
    Ok(())
}

fn main() -> Outcome<()> {
    let tokens = random::randint(&random::key(7), [8, 129], 0..4096);
    let text = (tokens.get((.., ..-1)), tokens.get((.., 1..)));
    race("transformer", (Transformer::new(4096, 256, 4), ()), text, |model, (), tokens| {
        (model.logits(tokens), ())
    })?;
    let images = (
        random::normal(&random::key(8), [64, 32, 32, 3], DType::F32),
        random::randint(&random::key(9), 64, 0..10),
    );
    race("cnn", Cnn::new(&[3, 32, 32, 64, 64, 128, 128]), images, |model, running, images| {
        model.logits(images, running)
    })
}
