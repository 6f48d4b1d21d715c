//! A tiny checkpoint of random weights. `reference.py` checks a real one against its reference.

use tracelo::prelude::*;
use tracelo::{Safetensors, save_safetensors};

use crate::config::Config;
use crate::model::{Llama, Precision};
use crate::sampler::Sampler;

const CONFIG: &str = r#"{"model_type": "llama", "hidden_act": "silu", "hidden_size": 32, "num_attention_heads": 4,
    "num_hidden_layers": 1, "max_position_embeddings": 8, "rms_norm_eps": 1e-5, "rope_scaling": null}"#;

fn load(precision: Precision) -> Llama {
    let attention = [("q", 32), ("k", 16), ("v", 16), ("o", 32)]
        .map(|(part, rows)| (format!("self_attn.{part}_proj"), vec![rows, 32]));
    let mlp = ["gate", "up", "down"].map(|part| (format!("mlp.{part}_proj"), vec![32, 32]));
    let norms = ["input", "post_attention"].map(|part| (format!("{part}_layernorm"), vec![32]));
    let block = attention
        .into_iter()
        .chain(mlp)
        .chain(norms)
        .map(|(name, shape)| (format!("model.layers.0.{name}"), shape));
    let rest = [("model.embed_tokens", vec![9, 32]), ("lm_head", vec![9, 32]), ("model.norm", vec![32])];
    let array = |((name, shape), seed): ((String, Vec<usize>), u64)| {
        (format!("{name}.weight"), random::normal(&random::key(seed), shape, DType::BF16) / 4)
    };
    let arrays: Vec<_> =
        block.chain(rest.map(|(name, shape)| (name.into(), shape))).zip(0..).map(array).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    save_safetensors(&file, arrays.iter().map(|(name, array)| (name, array))).unwrap();
    let (config, file) = (serde_json::from_str::<Config>(CONFIG).unwrap(), Safetensors::open(&file).unwrap());
    Llama::load(&config, |name| file.get(name), Some(precision)).unwrap()
}

#[test]
fn decoding_gives_the_logits_of_the_whole_text_in_each_precision() {
    let (tokens, exact) = (Array::from([3, 1, 4, 1, 5]), load(Precision::Bf16));
    let expected = exact.logits(&exact.features(&tokens, None).get(-1));
    for (precision, tolerance) in [(Precision::Bf16, 1e-5), (Precision::Int8, 0.03), (Precision::Int4, 0.3)] {
        let model = load(precision);
        let (model, mut cache) = (
            model.clone().adapted(&model.new_adapters(&random::key(0), 2)),
            model.caches(1, 5).map_leaves(|all| all.get(0)),
        );
        model.features(&tokens.get(..4), Some(&mut cache));
        let found = model.logits(&model.features(&tokens.get(4..), Some(&mut cache)).get(0));
        let error = linalg::norm(&(found - &expected), 0) / linalg::norm(&expected, 0);
        assert!(error.item::<f32>().unwrap() < tolerance, "{error}");
    }
}

#[test]
fn sequences_of_different_lengths_continue_together_as_each_does_without_a_cache() -> tracelo::Result<()> {
    let model = load(Precision::Bf16);
    let sampler = Sampler { model: &model, temperature: 0.0, seed: 0 };
    let advance = jit(|(tokens, caches)| sampler.advance(tokens, caches)).donate(1);
    let (mut texts, mut caches) = ([vec![3u32, 1, 4, 1], vec![5], vec![2, 6]], model.caches(3, 8));
    caches = sampler.read(&Array::from([8; 7]), &1.into(), &caches).1;
    for (text, slot) in texts.iter_mut().zip(0..) {
        let token;
        (token, caches, _) = sampler.read(&text.clone().into(), &Array::from(slot), &caches);
        text.push(token.item()?);
    }
    for _ in 0..4 {
        let tokens;
        (tokens, caches) =
            advance.call((texts.each_ref().map(|text| text[text.len() - 1]).into(), caches))?;
        for (text, token) in texts.iter_mut().zip(tokens.to_vec::<u32>()?) {
            let logits = model.logits(&model.features(&text.clone().into(), None).get(-1));
            assert_eq!(token as i32, logits.argmax(0).item::<i32>()?);
            text.push(token);
        }
    }
    Ok(())
}
