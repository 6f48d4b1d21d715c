//! Generates text with a Llama model, and fine-tunes it: `make llama FLAGS="generate --chat 'What is a tensor?'"`.

mod config;
mod finetune;
mod generate;
mod gguf;
mod model;
mod sampler;
mod score;
#[cfg(test)]
mod tests;
mod vocabulary;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, Subcommand};
use hub::Outcome;
use tokenizers::Tokenizer;
use tracelo::{CompileOptions, Gguf, Safetensors, tree};

use config::Config;
use model::{Llama, Precision};

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    task: Task,
    /// A name on Hugging Face, a folder with config.json, tokenizer.json and safetensors, or a .gguf file
    #[arg(long, global = true, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// A tokenizer.json to use in place of the model's own
    #[arg(long, global = true, value_name = "FILE.json")]
    tokenizer: Option<PathBuf>,
    /// How to keep the weights [default: bf16, or as a .gguf file has them]
    #[arg(long, global = true, value_enum)]
    precision: Option<Precision>,
    /// Round what meets quantized weights to 8 bits too, as llama.cpp does, which is much faster
    #[arg(long, global = true)]
    int8_activations: bool,
}

#[derive(Subcommand)]
enum Task {
    /// Continue a text
    Generate(generate::Arguments),
    /// Measure the perplexity of a text
    Score(score::Arguments),
    /// Write the function from tokens to logits as a jax.export file. `tracelo quantize` takes one of unquantized weights
    Export { output: PathBuf },
    /// Train LoRA adapters on a text
    Finetune(finetune::Arguments),
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn read_tokenizer(path: &Path) -> Outcome<Tokenizer> {
    Ok(Tokenizer::from_file(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?)
}

fn load(
    Arguments { model: name, tokenizer, precision, .. }: &Arguments,
) -> Outcome<(Config, Llama, Tokenizer)> {
    if name.ends_with(".gguf") {
        let file = Gguf::open(name)?;
        let read = || {
            let config = gguf::config(&file)?;
            let tokenizer =
                tokenizer.as_deref().map_or_else(|| vocabulary::tokenizer(&file), read_tokenizer)?;
            let model = gguf::model(&file, &config, *precision)?;
            Outcome::Ok((config, model, tokenizer))
        };
        return Ok(read().map_err(|error| format!("cannot run {name}: {error}"))?);
    }
    let folder = hub::folder(name)?;
    let (config, file) = (Config::read(&folder)?, Safetensors::open(&folder)?);
    let model = Llama::load(&config, |name| file.get(name), precision.or(Some(Precision::Bf16)))?;
    Ok((config, model, read_tokenizer(tokenizer.as_ref().unwrap_or(&folder.join("tokenizer.json")))?))
}

fn run(arguments: Arguments) -> Outcome<()> {
    let started = Instant::now();
    let (config, model, tokenizer) = load(&arguments)?;
    let bytes = tree::reduce(&model, 0, |bytes, leaf| bytes + leaf.size() * leaf.dtype().size());
    let peak = peak_bytes()
        .map_or(String::new(), |peak| format!(", with the process at most {} MB", peak / 1_000_000));
    eprintln!("loaded {} MB of weights in {} ms{peak}", bytes / 1_000_000, started.elapsed().as_millis());
    let mut options = CompileOptions::default();
    options.allow.extend(arguments.int8_activations.then(|| "int8-activations".into()));
    match arguments.task {
        Task::Generate(arguments) => generate::run(&arguments, model, &config, &tokenizer, &options),
        Task::Score(arguments) => score::run(&arguments, model, &tokenizer, &options),
        Task::Export { output } => score::export(&output, &model, &config),
        Task::Finetune(arguments) => finetune::run(&arguments, &model, &tokenizer),
    }
}

/// The most memory that the process has had so far, where the system says.
fn peak_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(1024 * status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<usize>().ok()?)
}
