//! The tokenizer that a GGUF file describes. The file has the tokens and the merges, but only names how text is cut into words.

use hub::Outcome;
use serde_json::{Value, json};
use tokenizers::Tokenizer;
use tracelo::Gguf;

use crate::gguf::{number, text};

const LLAMA_3_WORDS: &str = concat!(
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|",
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
);

/// The kinds of token that are found in the text as a whole, before it is cut.
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

fn byte_level(cuts_words: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": cuts_words})
}

pub fn tokenizer(file: &Gguf) -> Outcome<Tokenizer> {
    let key = |name: &str| format!("tokenizer.ggml.{name}");
    let [model, words] = ["model", "pre"].map(|name| text(file, &key(name)).unwrap_or_default());
    let steps = match (model, words) {
        ("gpt2", "gpt-2") => vec![byte_level(true)],
        ("gpt2", "smollm") => vec![json!({"type": "Digits", "individual_digits": true}), byte_level(true)],
        ("gpt2", "llama-bpe") => vec![
            json!({"type": "Split", "pattern": {"Regex": LLAMA_3_WORDS}, "behavior": "Isolated", "invert": false}),
            byte_level(false),
        ],
        _ => {
            return Err(format!(
                "its tokenizer is {model:?} with {words:?}; give its tokenizer.json to --tokenizer"
            )
            .into());
        }
    };
    let value = |name: &str| file.metadata().get(&key(name));
    let texts = |name: &str| {
        value(name).and_then(|it| it.as_texts()).ok_or_else(|| format!("it has no {}", key(name)))
    };
    let (tokens, is_llama_3) = (texts("tokens")?, words == "llama-bpe");
    let kinds =
        value("token_type").and_then(|it| it.as_numbers()).map_or(Ok(Vec::new()), |it| it.to_vec::<i32>())?;
    let whole = tokens.iter().zip(kinds).enumerate().filter(|it| matches!(it.1.1, CONTROL | USER_DEFINED));
    let added = whole.map(|(id, (token, kind))| {
        json!({"id": id, "content": token, "special": kind == CONTROL,
            "single_word": false, "lstrip": false, "rstrip": false, "normalized": false})
    });
    let mut opening = None;
    if number(file, &key("add_bos_token")).map_or(is_llama_3, |it| it != 0.0) {
        let id = number(file, &key("bos_token_id")).ok_or("it has no token to begin a text with")? as u32;
        let pieces =
            json!([{"SpecialToken": {"id": "begin", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
        opening = Some(json!({"type": "TemplateProcessing", "single": pieces, "pair": pieces,
            "special_tokens": {"begin": {"id": "begin", "ids": [id], "tokens": [""]}}}));
    }
    let vocabulary: Value = tokens.iter().map(String::as_str).zip(0..).collect();
    let description = json!({
        "model": {"type": "BPE", "vocab": vocabulary, "merges": texts("merges")?, "ignore_merges": is_llama_3},
        "added_tokens": added.collect::<Vec<_>>(),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "post_processor": opening,
        "decoder": byte_level(true),
    });
    description.to_string().parse()
}
