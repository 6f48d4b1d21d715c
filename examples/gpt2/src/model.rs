//! GPT-2 itself.

use std::path::Path;

use tracelo::kernels::Int8Channels;
use tracelo::prelude::*;

use crate::Outcome;

#[derive(Clone, Tree)]
pub struct Model {
    /// One row for each token. It turns tokens into vectors, and vectors back into scores for tokens.
    tokens: Array,
    positions: Array,
    layers: Vec<Layer>,
    last_norm: Affine,
    #[tree(static)]
    heads: usize,
}

#[derive(Clone, Tree)]
struct Layer {
    attention_norm: Affine,
    qkv: Affine,
    mix: Affine,
    mlp_norm: Affine,
    up: Affine,
    down: Affine,
}

#[derive(Clone, Tree)]
struct Affine {
    weight: Array,
    bias: Array,
}

/// For each layer, the keys and the values of every position so far: heads by positions by width.
pub type Cache = Vec<(Array, Array)>;

impl Affine {
    fn project(&self, x: &Array) -> Array {
        x.matmul(&self.weight) + &self.bias
    }

    fn normalize(&self, x: &Array) -> Array {
        nn::layer_norm(x, 1e-5) * &self.weight + &self.bias
    }
}

impl Layer {
    /// `x` has one row for each position from `start` on.
    fn apply(&self, x: Array, start: &Array, (keys, values): &mut (Array, Array)) -> Array {
        let (count, &[heads, length, width]) = (x.shape()[0], keys.shape()) else {
            unreachable!("a cache has three axes")
        };
        let parts = self.qkv.project(&self.attention_norm.normalize(&x)).split(-1);
        let [query, key, value] = parts.map(|part| part.reshape([count, heads, width]).swapaxes(0, 1));
        let at = [Array::from(0), start.clone(), Array::from(0)];
        (*keys, *values) =
            (lax::dynamic_update_slice(keys, &key, &at), lax::dynamic_update_slice(values, &value, &at));

        let scores = einsum("hqd,hkd->hqk", [&query, &*keys]) / (width as f64).sqrt();
        let is_visible = arange(0..length).le((arange(0..count) + start).expand_dims(1));
        let weights = nn::softmax(&where_(&is_visible, &scores, f64::NEG_INFINITY), -1);
        let attended = einsum("hqk,hkd->qhd", [&weights, &*values]).reshape([count, heads * width]);

        let x = x + self.mix.project(&attended);
        &x + self.down.project(&nn::gelu(&self.up.project(&self.mlp_norm.normalize(&x))))
    }
}

impl Model {
    /// Reads `config.json` and `model.safetensors`.
    pub fn load(folder: &Path) -> Outcome<Model> {
        let path = folder.join("config.json");
        let config =
            std::fs::read(&path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        let config: serde_json::Value =
            serde_json::from_slice(&config).map_err(|error| format!("{}: {error}", path.display()))?;
        let count = |name: &str| {
            config[name]
                .as_u64()
                .filter(|&count| count > 0)
                .ok_or(format!("{} has no {name}", path.display()))
        };

        let arrays = tracelo::load_safetensors(folder)?;
        let array = |name: &str| {
            let found = arrays.get(name).or(arrays.get(&format!("transformer.{name}")));
            found.cloned().ok_or(format!("the model has no array {name:?}"))
        };
        let affine = |name: &str| {
            Outcome::Ok(Affine {
                weight: array(&format!("{name}.weight"))?,
                bias: array(&format!("{name}.bias"))?,
            })
        };
        let layer = |number: u64| {
            let part = |name: &str| affine(&format!("h.{number}.{name}"));
            Ok(Layer {
                attention_norm: part("ln_1")?,
                qkv: part("attn.c_attn")?,
                mix: part("attn.c_proj")?,
                mlp_norm: part("ln_2")?,
                up: part("mlp.c_fc")?,
                down: part("mlp.c_proj")?,
            })
        };
        Ok(Model {
            tokens: array("wte.weight")?,
            positions: array("wpe.weight")?,
            layers: (0..count("n_layer")?).map(layer).collect::<Outcome<_>>()?,
            last_norm: affine("ln_f")?,
            heads: count("n_head")? as usize,
        })
    }

    /// The same model with its matrices in 8 bits. The products decode them as they read them.
    pub fn quantized(mut self) -> Model {
        self.tokens = Int8Channels::quantize(&self.tokens, 1);
        for Layer { qkv, mix, up, down, .. } in &mut self.layers {
            for projection in [qkv, mix, up, down] {
                projection.weight = Int8Channels::quantize(&projection.weight, 0);
            }
        }
        self
    }

    /// The most positions that the model knows.
    pub fn context_length(&self) -> usize {
        self.positions.shape()[0]
    }

    pub fn empty_cache(&self, length: usize) -> Cache {
        let empty = || zeros([self.heads, length, self.positions.shape()[1] / self.heads], DType::F32);
        self.layers.iter().map(|_| (empty(), empty())).collect()
    }

    /// Reads `tokens`, which are at the positions from `start` on, and scores every token that might come next.
    pub fn logits(&self, tokens: &Array, start: &Array, cache: &mut Cache) -> Array {
        let embedded = self.tokens.get(tokens) + self.positions.get(arange(0..tokens.size()) + start);
        let x =
            self.layers.iter().zip(cache).fold(embedded, |x, (layer, cache)| layer.apply(x, start, cache));
        self.tokens.matmul(&self.last_norm.normalize(&x.get(-1)))
    }
}
