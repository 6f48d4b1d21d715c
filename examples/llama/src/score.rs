//! The logits after every token of a text, which show what a precision loses: as a perplexity, or as an exported function.

use std::path::{Path, PathBuf};

use hub::Outcome;
use tokenizers::Tokenizer;
use tracelo::prelude::*;
use tracelo::{CompileOptions, ExportOptions};

use crate::config::Config;
use crate::model::Llama;

#[derive(clap::Args)]
pub struct Arguments {
    /// The text to predict
    text: String,
    /// Write its tokens, and the logits after each, there
    #[arg(long, value_name = "FILE.safetensors")]
    record: Option<PathBuf>,
}

pub fn run(
    arguments: &Arguments,
    model: Llama,
    tokenizer: &Tokenizer,
    options: &CompileOptions,
) -> Outcome<()> {
    let tokens = Array::from(tokenizer.encode(&*arguments.text, true)?.get_ids());
    if tokens.size() < 2 {
        return Err("the text has fewer than 2 tokens".into());
    }
    let model = tracelo::freeze(model);
    let score = jit(|tokens: Array| {
        let logits = model.logits(&model.features(&tokens, None));
        (nn::cross_entropy(&logits.get(..-1), &tokens.get(1..)).mean(..).exp(), logits)
    });
    let (perplexity, logits) = score.with_options(options.clone()).call(tokens.clone())?;
    println!("perplexity {:.3} over {} tokens", perplexity.item::<f32>()?, tokens.size());
    if let Some(path) = &arguments.record {
        tracelo::save_safetensors(path, [("tokens", &tokens), ("logits", &logits)])?;
    }
    Ok(())
}

pub fn export(path: &Path, model: &Llama, config: &Config) -> Outcome<()> {
    let tokens = placeholder(Extent::symbol("length", 1..=config.max_position_embeddings)?, DType::I32);
    let mut options = ExportOptions::default();
    options.vjp_order = 0;
    let logits = jit(|tokens: Array| model.logits(&model.features(&tokens, None)));
    Ok(std::fs::write(path, logits.export(&tokens, &options)?)?)
}
