//! Continues a text, a token at a time.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use hub::Outcome;
use tokenizers::Tokenizer;
use tracelo::prelude::*;

use crate::config::Config;
use crate::model::{Cache, Llama};

#[derive(clap::Args)]
pub struct Arguments {
    /// The text to continue
    prompt: String,
    /// Put the text to the model as a user's turn, in ChatML
    #[arg(long)]
    chat: bool,
    /// The most tokens to generate
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// The positions that the cache has room for [default: those of the prompt and the new tokens]
    #[arg(long)]
    capacity: Option<usize>,
    /// How freely to choose among likely tokens; 0 always takes the likeliest
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// What `finetune` wrote
    #[arg(long, value_name = "FILE.safetensors")]
    adapters: Option<PathBuf>,
    /// Write the prompt's tokens, the first logits and the new tokens there, for reference.py
    #[arg(long, value_name = "FILE.safetensors")]
    record: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, mut model: Llama, config: &Config, tokenizer: &Tokenizer) -> Outcome<()> {
    if let Some(path) = &arguments.adapters {
        let adapters = crate::finetune::load(path, &model)?;
        model = model.adapted(&adapters);
    }
    let prompt = Array::from(encoded(arguments, tokenizer)?);
    let (length, limit) = (prompt.size() + usize::from(arguments.tokens), config.max_position_embeddings);
    if prompt.size() == 0 || length > limit {
        return Err(format!(
            "the prompt must have a token, and with the new ones at most {limit}, not {length}"
        )
        .into());
    }
    let capacity = arguments.capacity.unwrap_or(length);
    if !(length..=limit).contains(&capacity) {
        return Err(format!("the capacity must be from {length} to {limit}, not {capacity}").into());
    }
    let step = jit(|(tokens, mut cache): (Array, Cache)| {
        let logits = model.logits(&model.features(&tokens, Some(&mut cache)).get(-1));
        let key = random::fold_in(
            &random::key(arguments.seed),
            cache.first().map_or(0.into(), |it| it.length.clone()),
        );
        let token = match arguments.temperature {
            ..=0.0 => logits.argmax(0),
            temperature => random::categorical(&key, &(&logits / temperature), 0),
        };
        (token.astype(DType::U32).reshape(1), cache, logits)
    })
    .donate(1);

    let started = Instant::now();
    let (mut token, mut cache, first_logits) = step.call((prompt.clone(), model.cache(capacity)))?;
    let latency = started.elapsed();
    let step = step.compile(&(token.clone(), cache.clone()))?;
    let (mut tokens, mut decoder, mut out, started) =
        (Vec::new(), tokenizer.decode_stream(true), std::io::stdout(), Instant::now());
    write!(out, "{}", if arguments.chat { "" } else { &arguments.prompt })?;
    loop {
        let id = token.item::<u32>()?;
        tokens.push(id);
        write!(out, "{}", decoder.step(id)?.unwrap_or_default())?;
        out.flush()?;
        if config.ends_text(id) || tokens.len() == usize::from(arguments.tokens) {
            break;
        }
        (token, cache, _) = step.call((token, cache))?;
    }
    writeln!(out)?;
    let speed = (tokens.len() - 1) as f64 / started.elapsed().as_secs_f64();
    eprintln!("first token after {latency:.0?}, compiling included; then {speed:.1} tokens/s");
    if let Some(path) = &arguments.record {
        tracelo::save_safetensors(
            path,
            [("prompt", &prompt), ("logits", &first_logits), ("tokens", &tokens.into())],
        )?;
    }
    Ok(())
}

fn encoded(arguments: &Arguments, tokenizer: &Tokenizer) -> Outcome<Vec<u32>> {
    let mut text = arguments.prompt.clone();
    if arguments.chat {
        tokenizer
            .token_to_id("<|im_start|>")
            .ok_or("the model does not know ChatML; write its template in the prompt")?;
        text = format!("<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n");
    }
    Ok(tokenizer.encode(text, true)?.get_ids().to_vec())
}
