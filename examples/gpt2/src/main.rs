//! Generates text with GPT-2: `make gpt2 PROMPT="..."`.

mod model;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Instant;

use clap::Parser;
use hub::Outcome;
use tokenizers::Tokenizer;
use tracelo::host::Callback;
use tracelo::prelude::*;

use model::{Cache, Model};

#[derive(Parser)]
struct Arguments {
    /// The text to continue
    prompt: String,
    /// The most tokens to generate
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
    /// How freely to choose among likely tokens; 0 always takes the likeliest
    #[arg(long, default_value_t = 0.0)]
    temperature: f64,
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Keep the weights as 8-bit integers, with a scale for each channel
    #[arg(long)]
    int8: bool,
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and model.safetensors
    #[arg(long, default_value = "openai-community/gpt2")]
    model: String,
    /// Write the first logits, the tokens and the speed there, for compare.py
    #[arg(long, value_name = "FILE.safetensors")]
    record: Option<PathBuf>,
}

fn main() -> ExitCode {
    let Err(error) = generate(&Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn generate(arguments: &Arguments) -> Outcome<()> {
    let folder = hub::folder(&arguments.model)?;
    let mut model = Model::load(&folder)?;
    if arguments.int8 {
        model = jit(Model::quantized).call(model)?;
    }
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))
        .map_err(|error| format!("cannot read the tokenizer in {}: {error}", folder.display()))?;
    let end_of_text = tokenizer.token_to_id("<|endoftext|>").ok_or("the tokenizer has no <|endoftext|>")?;
    let mut prompt = tokenizer.encode(&*arguments.prompt, false)?.get_ids().to_vec();
    if prompt.is_empty() {
        prompt.push(end_of_text);
    }
    let (first, end) = (prompt.len(), prompt.len() + usize::from(arguments.tokens));
    if end > model.context_length() {
        let limit = model.context_length();
        return Err(format!(
            "the prompt's {first} tokens and {} new ones are past the context length of {limit}",
            arguments.tokens
        )
        .into());
    }

    // Both functions are handed the only reference to the cache, so they update it in place.
    let read = jit(|(model, prompt, mut cache): (Model, Array, Cache)| {
        (model.logits(&prompt, &0.into(), &mut cache), cache)
    })
    .donate(2);
    let (sender, stream) = mpsc::channel::<Option<u32>>();
    let choose = |logits: &Array, position: &Array| match arguments.temperature {
        ..=0.0 => logits.argmax(0),
        temperature => random::categorical(
            &random::fold_in(&random::key(arguments.seed), position),
            &(logits / temperature),
            0,
        ),
    };
    let emit = |token: &Array| {
        let sender = sender.clone();
        Callback::new(move |token: &Array| Ok(sender.send(Some(token.item::<i32>()? as u32))?))
            .ordered()
            .io(&(), token);
    };
    let write = jit(|(model, logits, cache): (Model, Array, Cache)| {
        let token = choose(&logits, &Array::from(first as i32));
        emit(&token);
        let goes_on = |(token, position, _): &(Array, Array, Cache)| {
            token.not_equal(end_of_text as i32) & position.lt(end as i32 - 1)
        };
        while_loop((token, Array::from(first as i32), cache), goes_on, |(token, position, mut cache)| {
            let next = &position + 1;
            let token = choose(&model.logits(&token.reshape(1), &position, &mut cache), &next);
            emit(&token);
            (token, next, cache)
        })
    })
    .donate(2);

    let started = Instant::now();
    let (prompt, cache) = (Array::from(prompt).astype(DType::I32), model.empty_cache(end));
    let read = read.compile(&(model.clone(), prompt.clone(), cache.clone()))?;
    let write =
        write.compile(&(model.clone(), zeros(tokenizer.get_vocab_size(true), DType::F32), cache.clone()))?;
    let (compile_time, started) = (started.elapsed(), Instant::now());

    print!("{}", arguments.prompt);
    let (logits, arrivals) = std::thread::scope(|scope| {
        let printer = scope.spawn(|| print_tokens(&tokenizer, stream));
        let run = || {
            let (logits, cache) = read.call((model.clone(), prompt, cache))?;
            write.call((model.clone(), logits.clone(), cache)).map(|_| logits)
        };
        let logits = run();
        let _ = sender.send(None);
        Outcome::Ok((logits?, printer.join().expect("printing does not panic")?))
    })?;

    let (first_at, last_at) = (arrivals[0].1, arrivals[arrivals.len() - 1].1);
    let speed = (arrivals.len() - 1) as f64 / (last_at - first_at).as_secs_f64().max(1e-9);
    eprintln!(
        "\ncompiled in {compile_time:.0?}; first token after {:.0?}; then {speed:.1} tokens/s",
        first_at - started
    );
    if let Some(path) = &arguments.record {
        let tokens: Vec<u32> = arrivals.iter().map(|arrival| arrival.0).collect();
        let prompt = tokenizer.encode(&*arguments.prompt, false)?.get_ids().into();
        let record =
            [("prompt", prompt), ("logits", logits), ("tokens", tokens.into()), ("speed", speed.into())];
        tracelo::save_safetensors(path, record.iter().map(|(name, array)| (*name, array)))?;
    }
    Ok(())
}

/// Prints text as its tokens arrive, and returns them with their times. A character may take several tokens.
fn print_tokens(tokenizer: &Tokenizer, stream: mpsc::Receiver<Option<u32>>) -> Outcome<Vec<(u32, Instant)>> {
    let (mut decoder, mut arrivals, mut out) = (tokenizer.decode_stream(true), Vec::new(), std::io::stdout());
    for token in stream.iter().map_while(|token| token) {
        arrivals.push((token, Instant::now()));
        write!(out, "{}", decoder.step(token)?.unwrap_or_default())?;
        out.flush()?;
    }
    writeln!(out)?;
    Ok(arrivals)
}
