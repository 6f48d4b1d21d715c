//! Generates text with a Llama model, and fine-tunes it: `make llama FLAGS="generate --chat 'What is a tensor?'"`.

mod config;
mod finetune;
mod generate;
mod model;
#[cfg(test)]
mod tests;

use std::process::ExitCode;
use std::time::Instant;

use clap::{Parser, Subcommand};
use hub::Outcome;
use tokenizers::Tokenizer;
use tracelo::{Safetensors, tree};

use config::Config;
use model::{Llama, Precision};

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    task: Task,
    /// A name on Hugging Face, or a folder with config.json, tokenizer.json and safetensors
    #[arg(long, global = true, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// How to keep the weights
    #[arg(long, global = true, value_enum, default_value = "bf16")]
    precision: Precision,
}

#[derive(Subcommand)]
enum Task {
    /// Continue a text
    Generate(generate::Arguments),
    /// Train LoRA adapters on a text
    Finetune(finetune::Arguments),
}

fn main() -> ExitCode {
    let Err(error) = run(Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn run(arguments: Arguments) -> Outcome<()> {
    let folder = hub::folder(&arguments.model)?;
    let (config, started) = (Config::read(&folder)?, Instant::now());
    let model = Llama::load(&config, &Safetensors::open(&folder)?, arguments.precision)?;
    let bytes = tree::reduce(&model, 0, |bytes, leaf| bytes + leaf.size() * leaf.dtype().size());
    let peak = peak_bytes()
        .map_or(String::new(), |peak| format!(", with the process at most {} MB", peak / 1_000_000));
    eprintln!("loaded {} MB of weights in {:.0?}{peak}", bytes / 1_000_000, started.elapsed());
    let tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))
        .map_err(|error| format!("cannot read the tokenizer in {}: {error}", folder.display()))?;
    match arguments.task {
        Task::Generate(arguments) => generate::run(&arguments, model, &config, &tokenizer),
        Task::Finetune(arguments) => finetune::run(&arguments, &model, &tokenizer),
    }
}

/// The most memory that the process has had so far, where the system says.
fn peak_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(1024 * status.split_once("VmHWM:")?.1.split_whitespace().next()?.parse::<usize>().ok()?)
}
