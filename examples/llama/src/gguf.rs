//! A Llama in a GGUF file, as llama.cpp writes it: the configuration and the weights, under Hugging Face's names.

use std::cell::RefCell;
use std::collections::BTreeSet;

use hub::Outcome;
use serde_json::json;
use tracelo::Gguf;
use tracelo::prelude::*;

use crate::config::Config;
use crate::model::{Llama, Precision};

/// The parts of Hugging Face's names, and what llama.cpp has for them.
const NAMES: [(&str, &str); 13] = [
    ("model.embed_tokens", "token_embd"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("model.layers", "blk"),
    ("input_layernorm", "attn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("post_attention_layernorm", "ffn_norm"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

/// What Llama 3 divides each rotary frequency by.
const DIVISORS: &str = "rope_freqs.weight";

pub fn text<'a>(file: &'a Gguf, key: &str) -> Option<&'a str> {
    file.metadata().get(key)?.as_text()
}

pub fn number(file: &Gguf, key: &str) -> Option<f64> {
    file.metadata().get(key)?.as_numbers()?.astype(DType::F64).item().ok()
}

pub fn config(file: &Gguf) -> Outcome<Config> {
    let architecture = text(file, "general.architecture").unwrap_or_default();
    if architecture != "llama" {
        return Err(format!("its architecture is {architecture:?}, not \"llama\"").into());
    }
    let own = |key: &str| number(file, &format!("llama.{key}"));
    let needed = |key: &str| own(key).ok_or_else(|| format!("it has no number llama.{key}"));
    let count = |key: &str| needed(key).map(|it| it as usize);
    let has = |name: &str| file.names().any(|own| own == name);
    let divisors =
        has(DIVISORS).then(|| file.get(DIVISORS)?.astype(DType::F64).to_vec::<f64>()).transpose()?;
    let ends = ["eos", "eot", "eom"].map(|kind| number(file, &format!("tokenizer.ggml.{kind}_token_id")));
    let config: Config = serde_json::from_value(json!({
        "model_type": "llama",
        "hidden_act": "silu",
        "hidden_size": count("embedding_length")?,
        "head_dim": count("attention.key_length").ok(),
        "num_attention_heads": count("attention.head_count")?,
        "num_hidden_layers": count("block_count")?,
        "max_position_embeddings": count("context_length")?,
        "rms_norm_eps": needed("attention.layer_norm_rms_epsilon")?,
        "tie_word_embeddings": !has("output.weight"),
        "attention_bias": has("blk.0.attn_q.bias"),
        "rope_interleaved": true,
        "rope_theta": own("rope.freq_base"),
        "rope_parameters": divisors.as_ref().map(|it| json!({"rope_type": "divided", "divisors": it})),
        "eos_token_id": ends.into_iter().flatten().map(|it| it as u32).collect::<Vec<_>>(),
    }))?;
    let features = config.head_features();
    let is_usual = text(file, "llama.rope.scaling.type").is_none_or(|it| it == "none")
        && ["scaling.factor", "scale_linear"]
            .iter()
            .all(|key| own(&format!("rope.{key}")).is_none_or(|it| it == 1.0))
        && own("rope.dimension_count").is_none_or(|it| it == features as f64)
        && divisors.is_none_or(|it| 2 * it.len() == features);
    if !is_usual {
        return Err("its rotary positions are scaled, or turn only a part of each head".into());
    }
    Ok(config)
}

pub fn model(file: &Gguf, config: &Config, precision: Option<Precision>) -> Outcome<Llama> {
    let unread = RefCell::new(file.names().filter(|&name| name != DIVISORS).collect::<BTreeSet<_>>());
    let weight = |name: &str| {
        let name = NAMES.iter().fold(name.to_owned(), |name, (ours, theirs)| name.replace(ours, theirs));
        unread.borrow_mut().remove(&*name);
        file.get(&name)
    };
    let model = Llama::load(config, weight, precision)?;
    match unread.into_inner().first() {
        Some(name) => Err(format!("it has the weight {name:?}, which a plain Llama lacks").into()),
        None => Ok(model),
    }
}
