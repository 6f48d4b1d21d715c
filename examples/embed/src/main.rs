//! Serves sentence embeddings from one compiled file, without the compiler: `make embed`.

use std::path::PathBuf;

use clap::Parser;
use tiny_http::{Request, Response, Server};
use tokenizers::{PaddingParams, Tokenizer, TruncationParams};
use tracelo_runtime::{Array, Program};

type Outcome<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

const THREADS: usize = 2;

const MOST_BYTES: usize = 1 << 20;

#[derive(Parser)]
struct Arguments {
    /// A folder with model.tracelo and tokenizer.json
    folder: PathBuf,
    /// Where to listen
    #[arg(long, default_value = "127.0.0.1:8080")]
    address: String,
}

fn main() -> Outcome<()> {
    let Arguments { folder, address } = Arguments::parse();
    let model = Program::load(folder.join("model.tracelo"))?;
    let (entry, mut tokenizer) = (&model.entries()[0], Tokenizer::from_file(folder.join("tokenizer.json"))?);
    let lengths =
        entry.bounds().into_iter().find(|bound| bound.0 == "length").ok_or("the model has no `length`")?.1;
    tokenizer.with_truncation(Some(TruncationParams { max_length: *lengths.end(), ..Default::default() }))?;
    // The sentences of one request are the rows of one array, so each is as long as the longest.
    tokenizer.with_padding(Some(PaddingParams::default()));

    let server = Server::http(address)?;
    println!("{entry}\nPOST a JSON list of sentences to http://{}", server.server_addr());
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
fn answer(model: &Program, tokenizer: &Tokenizer, request: &mut Request) -> Outcome<String> {
    if request.body_length().is_none_or(|length| length > MOST_BYTES) {
        return Err(format!("send a Content-Length of at most {MOST_BYTES}").into());
    }
    let sentences: Vec<String> = serde_json::from_reader(request.as_reader())?;
    let count = sentences.len();
    let batches = model.entries()[0]
        .bounds()
        .into_iter()
        .find(|bound| bound.0 == "batch")
        .ok_or("the model has no `batch`")?
        .1;
    if !batches.contains(&count) {
        return Err(format!("send {} to {} sentences, not {count}", batches.start(), batches.end()).into());
    }
    let encodings = tokenizer.encode_batch(sentences, true)?;
    let rows = |row: fn(&tokenizers::Encoding) -> &[u32]| {
        let values = encodings.iter().flat_map(row).map(|&value| value as i32).collect();
        Array::new(&[count, encodings[0].len()], values)
    };
    let inputs = [("ids", rows(|it| it.get_ids())?), ("mask", rows(|it| it.get_attention_mask())?)];
    let results = model.call_named("main", inputs)?;
    let values = results["embedding"].as_slice::<f32>()?;
    Ok(serde_json::to_string(&values.chunks(values.len() / count).collect::<Vec<_>>())?)
}
