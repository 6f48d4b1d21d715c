//! Continues texts, a token at a time. It compiles twice: for a prompt of any length, and for one token.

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
    /// The texts to continue, each by itself
    #[arg(required = true)]
    prompts: Vec<String>,
    /// Put the text to the model as a user's turn, in ChatML
    #[arg(long)]
    chat: bool,
    /// The most tokens to generate
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// The positions that the cache has room for [default: those of the longest prompt and the new tokens]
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
    /// Write the last prompt's tokens, the first logits and the new tokens there, for reference.py
    #[arg(long, value_name = "FILE.safetensors")]
    record: Option<PathBuf>,
}

pub fn run(arguments: &Arguments, mut model: Llama, config: &Config, tokenizer: &Tokenizer) -> Outcome<()> {
    if let Some(path) = &arguments.adapters {
        let adapters = crate::finetune::load(path, &model)?;
        model = model.adapted(&adapters);
    }
    let prompts = arguments
        .prompts
        .iter()
        .map(|text| encoded(text, arguments.chat, tokenizer))
        .collect::<Outcome<Vec<_>>>()?;
    let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
    let (length, limit) = (longest + usize::from(arguments.tokens), config.max_position_embeddings);
    if prompts.iter().any(Vec::is_empty) || length > limit {
        return Err(format!(
            "a prompt must have a token, and with the new ones at most {limit}, not {length}"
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

    let (mut started, mut cache) = (Instant::now(), model.cache(capacity));
    let any_prompt = placeholder(Extent::symbol("length", 1..=capacity)?, DType::U32);
    let (read, mut advance) = (step.compile(&(any_prompt, cache.clone()))?, None);
    for (text, ids) in arguments.prompts.iter().zip(prompts) {
        cache.iter_mut().for_each(|layer| layer.length = 0.into());
        let prompt = Array::from(ids);
        let (mut token, first_logits);
        (token, cache, first_logits) = read.call((prompt.clone(), cache))?;
        let (latency, included) =
            (started.elapsed(), if advance.is_none() { ", compiling included" } else { "" });
        let step = match &advance {
            Some(compiled) => compiled,
            None => advance.insert(step.compile(&(token.clone(), cache.clone()))?),
        };
        let (mut tokens, mut decoder, mut out) =
            (Vec::new(), tokenizer.decode_stream(true), std::io::stdout());
        write!(out, "{}", if arguments.chat { "" } else { text })?;
        started = Instant::now();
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
        eprintln!("first token after {latency:.0?}{included}; then {speed:.1} tokens/s");
        if let Some(path) = &arguments.record {
            tracelo::save_safetensors(
                path,
                [("prompt", &prompt), ("logits", &first_logits), ("tokens", &tokens.into())],
            )?;
        }
        started = Instant::now();
    }
    Ok(())
}

fn encoded(text: &str, is_chat: bool, tokenizer: &Tokenizer) -> Outcome<Vec<u32>> {
    let mut text = text.to_owned();
    if is_chat {
        tokenizer
            .token_to_id("<|im_start|>")
            .ok_or("the model does not know ChatML; write its template in the prompt")?;
        text = format!("<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n");
    }
    Ok(tokenizer.encode(text, true)?.get_ids().to_vec())
}
