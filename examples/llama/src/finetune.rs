//! Trains LoRA adapters on random pieces of a text. The model's own weights stay as they are, quantized or not.

use std::path::{Path, PathBuf};

use clap::value_parser;
use hub::Outcome;
use indicatif::{ProgressBar, ProgressStyle};
use tokenizers::Tokenizer;
use tracelo::optim::schedule::warmup_cosine_decay;
use tracelo::prelude::*;

use crate::model::{Adapters, Llama};

#[derive(clap::Args)]
pub struct Arguments {
    /// The text to learn, in UTF-8
    text: PathBuf,
    /// Where to write the adapters
    #[arg(long, value_name = "FILE.safetensors")]
    output: PathBuf,
    #[arg(long, default_value_t = 60, value_parser = value_parser!(u32).range(1..))]
    steps: u32,
    /// The tokens in a piece
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..))]
    length: u16,
    /// The pieces in a step
    #[arg(long, default_value_t = 2, value_parser = value_parser!(u16).range(1..))]
    batch: u16,
    #[arg(long, default_value_t = 8, value_parser = value_parser!(u16).range(1..))]
    rank: u16,
    /// The highest learning rate
    #[arg(long, default_value_t = 2e-3)]
    rate: f64,
}

pub fn run(arguments: &Arguments, model: &Llama, tokenizer: &Tokenizer) -> Outcome<()> {
    let Arguments { text: path, steps, batch, rate, .. } = arguments;
    let text =
        std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    let tokens = Array::from(tokenizer.encode(text, true)?.get_ids());
    let length = usize::from(arguments.length).min(tokens.size().saturating_sub(1));
    if length == 0 {
        return Err(format!("{} has fewer than 2 tokens", path.display()).into());
    }

    if arguments.output.parent().is_some_and(|folder| !Path::new(".").join(folder).is_dir()) {
        return Err(format!("the folder of {} does not exist", arguments.output.display()).into());
    }

    let schedule = warmup_cosine_decay(0.1 * rate, *rate, *steps as usize / 10, *steps as usize, 0.0);
    let optimizer = optim::chain([optim::clip_by_global_norm(1.0), optim::adamw(schedule, 0.0)]);
    let step = jit(|(adapters, state, key): (Adapters, optim::State, Array)| {
        let starts = random::randint_between(&key, [usize::from(*batch), 1], 0, tokens.size() - length);
        let pieces = tokens.get(starts + arange(0..length + 1));
        let loss = |adapters: &Adapters| {
            let features = model.clone().adapted(adapters).features(&pieces.get((.., ..-1)), None);
            nn::cross_entropy(&model.logits(&features), &pieces.get((.., 1..))).mean(..)
        };
        optimizer.descend(loss, &adapters, state)
    })
    .donate([0, 1]);

    let mut adapters = model.new_adapters(&random::key(0), arguments.rank.into());
    let mut state = optimizer.init(&adapters);
    let bar = ProgressBar::new((*steps).into())
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len}, {msg}, {eta} left")?);
    let mut losses = Vec::new();
    for number in bar.wrap_iter(1..=*steps) {
        let loss;
        (loss, adapters, state) = step.call((adapters, state, random::key(number.into())))?;
        losses.push(loss.item::<f32>()?);
        bar.set_message(format!("loss {:.3}", losses[losses.len() - 1]));
    }
    bar.finish_and_clear();
    tracelo::save_safetensors(&arguments.output, &tree::named(&adapters)?)?;
    println!(
        "loss {:.3} at first and {:.3} at last, in {:.1?}",
        losses[0],
        losses[losses.len() - 1],
        bar.elapsed()
    );
    Ok(())
}

pub fn load(path: &Path, model: &Llama) -> Outcome<Adapters> {
    let arrays = tracelo::load_safetensors(path)?;
    let rank = arrays
        .get("0.0.up")
        .and_then(|up| up.shape().first())
        .ok_or(format!("{} has no adapters", path.display()))?;
    Ok(tree::from_named(&eval_shape(|key| model.new_adapters(key, *rank), &random::key(0))?, &arrays)?)
}
