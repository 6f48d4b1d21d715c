//! Continues texts, a token at a time. It compiles twice: for a prompt of any length, and for one token of each sequence.

use std::io::Write;
use std::path::PathBuf;
use std::time::Instant;

use hub::Outcome;
use tokenizers::Tokenizer;
use tracelo::CompileOptions;
use tracelo::prelude::*;

use crate::config::Config;
use crate::model::Llama;
use crate::sampler::Sampler;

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
    /// How many of the texts to continue at once, which reads each weight once for them all
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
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

pub fn run(
    arguments: &Arguments,
    mut model: Llama,
    config: &Config,
    tokenizer: &Tokenizer,
    options: &CompileOptions,
) -> Outcome<()> {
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
    if let Some(position) = prompts.iter().position(Vec::is_empty) {
        return Err(format!("prompt {} is empty", position + 1).into());
    } else if length > limit {
        return Err(format!("a prompt and its new tokens may be at most {limit}, not {length}").into());
    }
    let capacity = arguments.capacity.unwrap_or(length);
    if !(length..=limit).contains(&capacity) {
        return Err(format!("the capacity must be from {length} to {limit}, not {capacity}").into());
    }
    let model = tracelo::freeze(model);
    let sampler = Sampler { model: &model, temperature: arguments.temperature, seed: arguments.seed };
    let read = jit(|(tokens, slot, caches)| sampler.read(&tokens, &slot, &caches))
        .donate(2)
        .with_options(options.clone());
    let advance =
        jit(|(tokens, caches)| sampler.advance(tokens, caches)).donate(1).with_options(options.clone());

    let (mut started, batch) = (Instant::now(), prompts.len().min(arguments.batch.into()));
    let (mut caches, mut compiled) = (model.caches(batch, capacity), None);
    let any_prompt = placeholder(Extent::symbol("length", 1..=capacity)?, DType::U32);
    let read = read.compile(&(any_prompt, Array::from(0), caches.clone()))?;
    for (texts, prompts) in arguments.prompts.chunks(batch).zip(prompts.chunks(batch)) {
        // In the last round some sequences may have no prompt, and what they give is dropped.
        let (mut latest, mut first_logits) = (vec![0; batch], Array::from(0));
        for (slot, prompt) in prompts.iter().enumerate() {
            let token;
            (token, caches, first_logits) =
                read.call((prompt.clone().into(), (slot as i32).into(), caches))?;
            latest[slot] = token.item::<u32>()?;
        }
        let (latency, included) = (
            started.elapsed().as_secs_f64() * 1e3,
            if compiled.is_none() { ", compiling included" } else { "" },
        );
        let advance = match &compiled {
            Some(compiled) => compiled,
            None => compiled.insert(advance.compile(&(latest.clone().into(), caches.clone()))?),
        };
        let is_whole = |tokens: &Vec<u32>| {
            tokens.len() == usize::from(arguments.tokens)
                || tokens.last().is_some_and(|&id| config.ends_text(id))
        };
        let (mut continuations, mut out) = (vec![Vec::new(); texts.len()], std::io::stdout());
        let opening = |slot: usize| if arguments.chat { "" } else { &texts[slot] };
        // The first text is shown as it grows, and the others when all are whole.
        let mut decoder = tokenizer.decode_stream(true);
        write!(out, "{}", opening(0))?;
        started = Instant::now();
        loop {
            if !is_whole(&continuations[0]) {
                write!(out, "{}", decoder.step(latest[0])?.unwrap_or_default())?;
                out.flush()?;
            }
            continuations
                .iter_mut()
                .zip(&latest)
                .filter(|it| !is_whole(it.0))
                .for_each(|(all, &id)| all.push(id));
            if continuations.iter().all(is_whole) {
                break;
            }
            let tokens;
            (tokens, caches) = advance.call((latest.into(), caches))?;
            latest = tokens.to_vec()?;
        }
        let decoded: usize = continuations.iter().map(|tokens| tokens.len() - 1).sum();
        let speed = decoded as f64 / started.elapsed().as_secs_f64();
        writeln!(out)?;
        for (slot, tokens) in continuations.iter().enumerate().skip(1) {
            writeln!(out, "{}{}", opening(slot), tokenizer.decode(tokens, true)?)?;
        }
        eprintln!("first token after {latency:.1} ms{included}; then {speed:.1} tokens/s");
        if let Some(path) = &arguments.record {
            let [prompt, tokens] =
                [prompts, &continuations].map(|all| Array::from(&all[texts.len() - 1][..]));
            tracelo::save_safetensors(
                path,
                [("prompt", &prompt), ("logits", &first_logits), ("tokens", &tokens)],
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
