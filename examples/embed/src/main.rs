//! Serves sentence embeddings from a model that `export.py` wrote: `make embed`.

use std::path::PathBuf;

use clap::Parser;
use tiny_http::{Request, Response, Server};
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};
use tracelo::Model;
use tracelo::prelude::*;

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const THREADS: usize = 2;
const MOST_SENTENCES: usize = 64;
const MOST_BYTES: usize = 1 << 20;
const MOST_TOKENS: usize = 256;

#[derive(Parser)]
struct Arguments {
    /// A folder with model.jax and tokenizer.json
    folder: PathBuf,
    /// Where to listen
    #[arg(long, default_value = "127.0.0.1:8080")]
    address: String,
}

/// Stands for the dictionary that the exported function takes.
#[derive(Tree)]
struct Tokens {
    ids: Array,
    mask: Array,
}

fn main() -> Outcome<()> {
    let Arguments { folder, address } = Arguments::parse();
    let model = Model::load(folder.join("model.jax"))?;
    let mut tokenizer = Tokenizer::from_file(folder.join("tokenizer.json"))?;
    // Each new shape is compiled, so lengths are rounded up to keep the shapes few.
    tokenizer.with_padding(Some(PaddingParams { pad_to_multiple_of: Some(16), ..Default::default() }));
    tokenizer.with_truncation(Some(TruncationParams { max_length: MOST_TOKENS, ..Default::default() }))?;

    let server = Server::http(address)?;
    println!("{model}\nPOST a JSON list of sentences to http://{}", server.server_addr());
    let serve = || {
        for mut request in server.incoming_requests() {
            let response = match answer(&model, &tokenizer, &mut request) {
                Ok(json) => Response::from_string(json),
                Err(error) => Response::from_string(error.to_string()).with_status_code(400),
            };
            request.respond(response).unwrap_or_else(|error| eprintln!("cannot respond: {error}"));
        }
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(serve))));
    Ok(())
}

/// From a JSON list of sentences to a JSON list of unit vectors.
fn answer(model: &Model, tokenizer: &Tokenizer, request: &mut Request) -> Outcome<String> {
    if request.body_length().is_none_or(|length| length > MOST_BYTES) {
        return Err(format!("send a Content-Length of at most {MOST_BYTES}").into());
    }
    let sentences: Vec<String> = serde_json::from_reader(request.as_reader())?;
    let count = sentences.len();
    if !(1..=MOST_SENTENCES).contains(&count) {
        return Err(format!("send 1 to {MOST_SENTENCES} sentences, not {count}").into());
    }
    let encodings = tokenizer.encode_batch(sentences, true)?;
    let rows = |row: fn(&tokenizers::Encoding) -> &[u32]| {
        let values = encodings.iter().flat_map(row).map(|&value| value as i32).collect();
        Array::new([count, encodings[0].len()], values)
    };
    let tokens = Tokens { ids: rows(|it| it.get_ids()), mask: rows(|it| it.get_attention_mask()) };
    let values = model.call(&tokens)?.leaf("embedding").to_vec::<f32>()?;
    Ok(serde_json::to_string(&values.chunks(values.len() / count).collect::<Vec<_>>())?)
}
