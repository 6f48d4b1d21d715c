//! Llama itself. Activations are `f32`, whatever the weights are.

use tracelo::Result;
use tracelo::fuser::decode;
use tracelo::kernels::{Int4Blocks, Int8Channels};
use tracelo::nn::{Attention, Embedding, GroupedQueryAttention, KeyValueCache, Linear, Lora, RmsNorm};
use tracelo::prelude::*;

use crate::config::Config;

/// How the matrices are kept.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Precision {
    Bf16,
    /// With a scale for each output
    Int8,
    /// With a scale for each 32 inputs of each output; the embeddings stay int8
    Int4,
}

#[derive(Clone, Tree)]
pub struct Llama {
    embedding: Embedding,
    blocks: Vec<Block>,
    norm: RmsNorm,
    /// The output projection. Without one, the embedding also scores the tokens.
    head: Option<Embedding>,
    #[tree(static)]
    is_interleaved: bool,
}

#[derive(Clone, Tree)]
struct Block {
    attention_norm: RmsNorm,
    attention: GroupedQueryAttention,
    mlp_norm: RmsNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

pub type Cache = Vec<KeyValueCache>;

/// For each block, the adapters of its query and its value projections.
pub type Adapters = Vec<[Lora; 2]>;

impl Block {
    fn apply(&self, x: Array, cache: Option<&mut KeyValueCache>) -> Array {
        let normal = self.attention_norm.apply(&x);
        let x = x + match cache {
            Some(cache) => self.attention.decode(&normal, cache, Attention::new()),
            None => self.attention.apply(&normal, Attention::new().causal()),
        };
        let normal = self.mlp_norm.apply(&x);
        x + self.down.apply(&(nn::silu(&self.gate.apply(&normal)) * self.up.apply(&normal)))
    }
}

impl Llama {
    /// `weight` reads an array by Hugging Face's name for it. Each is converted as it is read, so that none is held twice.
    /// Without a precision, they stay as they are stored.
    pub fn load(
        config: &Config,
        weight: impl Fn(&str) -> Result<Array>,
        precision: Option<Precision>,
    ) -> Result<Self> {
        let int8 = jit(|stored: Array| Int8Channels::quantize(&decode(&stored).astype(DType::F32), 1));
        let int4 = jit(|stored: Array| Int4Blocks::quantize(&decode(&stored).t().astype(DType::F32), 32));
        let matrix = |name: &str| match (weight(&format!("{name}.weight"))?, precision) {
            (stored, None) => Ok(stored),
            (stored, Some(Precision::Bf16)) => Ok(decode(&stored).astype(DType::BF16)),
            (stored, _) => int8.call(stored),
        };
        let norm = |name: &str| {
            Result::<_>::Ok(RmsNorm::from_weights(weight(&format!("{name}.weight"))?, config.rms_norm_eps))
        };
        let block = |number: usize| {
            let linear = |part: &str| {
                let name = format!("model.layers.{number}.{part}_proj");
                let has_bias = config.attention_bias && part.starts_with("self_attn");
                let bias = has_bias.then(|| weight(&format!("{name}.bias"))).transpose()?;
                Result::<_>::Ok(match precision {
                    Some(Precision::Int4) => {
                        Linear::from_weights(int4.call(weight(&format!("{name}.weight"))?)?, bias)
                    }
                    _ => Linear::from_transposed(matrix(&name)?, bias),
                })
            };
            let [q, k, v, o] = ["q", "k", "v", "o"].map(|part| linear(&format!("self_attn.{part}")));
            let attention = GroupedQueryAttention::from_projections([q?, k?, v?, o?], config.head_features());
            Ok(Block {
                attention_norm: norm(&format!("model.layers.{number}.input_layernorm"))?,
                attention: attention.with_rotary(config.rotary()),
                mlp_norm: norm(&format!("model.layers.{number}.post_attention_layernorm"))?,
                gate: linear("mlp.gate")?,
                up: linear("mlp.up")?,
                down: linear("mlp.down")?,
            })
        };
        Ok(Self {
            embedding: Embedding::from_weights(matrix("model.embed_tokens")?),
            head: (!config.tie_word_embeddings)
                .then(|| matrix("lm_head"))
                .transpose()?
                .map(Embedding::from_weights),
            blocks: (0..config.num_hidden_layers).map(block).collect::<Result<_>>()?,
            norm: norm("model.norm")?,
            is_interleaved: config.rope_interleaved,
        })
    }

    /// The features of `tokens`, which follow those in the cache if there is one.
    pub fn features(&self, tokens: &Array, cache: Option<&mut Cache>) -> Array {
        let (x, mut caches) = (self.embedding.apply(tokens).astype(DType::F32), cache.into_iter().flatten());
        self.norm.apply(&self.blocks.iter().fold(x, |x, block| block.apply(x, caches.next())))
    }

    /// The score of every token that might come next.
    pub fn logits(&self, features: &Array) -> Array {
        self.head.as_ref().unwrap_or(&self.embedding).attend(features)
    }

    /// An empty cache for each of several sequences, along the first axis of every array. Each has a length of its own.
    pub fn caches(&self, sequences: usize, capacity: usize) -> Cache {
        let of_block = |block: &Block| {
            let mut cache = block.attention.cache(sequences, capacity, DType::F32);
            cache.length = zeros(sequences, DType::I32);
            cache
        };
        self.blocks.iter().map(of_block).collect()
    }

    pub fn new_adapters(&self, key: &Array, rank: usize) -> Adapters {
        let of_block = |(number, block): (usize, &Block)| {
            let [a, b] = random::split(&random::fold_in(key, number));
            [Lora::new(&a, &block.attention.query, rank), Lora::new(&b, &block.attention.value, rank)]
        };
        self.blocks.iter().enumerate().map(of_block).collect()
    }

    pub fn adapted(mut self, adapters: &Adapters) -> Self {
        for (block, [query, value]) in self.blocks.iter_mut().zip(adapters) {
            let mut query = query.clone();
            if self.is_interleaved {
                // Adapters keep Hugging Face's order of features, so that one serves both formats.
                let halves = query.up.reshape((query.up.extent(0), -1, 2, block.attention.head_features / 2));
                query.up = halves.swapaxes(2, 3).reshape(query.up.shape());
            }
            block.attention.query.adapter = Some(query);
            block.attention.value.adapter = Some(value.clone());
        }
        self
    }
}
