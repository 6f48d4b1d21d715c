//! A checkpoint's `config.json`.

use std::f64::consts::TAU;
use std::path::Path;

use hub::Outcome;
use serde::Deserialize;
use serde_json::Value;
use tracelo::nn::Rotary;

#[derive(Deserialize)]
pub struct Config {
    model_type: String,
    hidden_act: String,
    hidden_size: usize,
    head_dim: Option<usize>,
    num_attention_heads: std::num::NonZeroUsize,
    pub num_hidden_layers: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    mlp_bias: bool,
    /// Whether the two features that turn together are neighbours, as llama.cpp has them.
    #[serde(default)]
    pub rope_interleaved: bool,
    rope_theta: Option<f64>,
    #[serde(alias = "rope_scaling")]
    rope_parameters: Option<Rope>,
    /// A token, or a list of them.
    #[serde(default)]
    eos_token_id: Value,
}

#[derive(Clone, Deserialize)]
#[serde(tag = "rope_type", rename_all = "lowercase")]
enum Rope {
    Default {
        rope_theta: Option<f64>,
    },
    /// Slows the low frequencies by `factor`, and blends those between the two limits.
    Llama3 {
        rope_theta: Option<f64>,
        factor: f64,
        low_freq_factor: f64,
        high_freq_factor: f64,
        original_max_position_embeddings: f64,
    },
    /// A GGUF file has the outcome of that for each frequency.
    Divided {
        divisors: Vec<f64>,
    },
}

impl Config {
    pub fn read(folder: &Path) -> Outcome<Self> {
        let path = folder.join("config.json");
        let read = || {
            Outcome::Ok(serde_json::from_str(std::fs::read_to_string(&path)?.trim_start_matches('\u{feff}'))?)
        };
        let config: Self = read().map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        if config.model_type != "llama" || config.hidden_act != "silu" || config.mlp_bias {
            return Err(
                format!("{} is not of a Llama with silu and no bias in its MLP", path.display()).into()
            );
        }
        Ok(config)
    }

    pub fn head_features(&self) -> usize {
        self.head_dim.unwrap_or(self.hidden_size / self.num_attention_heads)
    }

    pub fn rotary(&self) -> Rotary {
        let features = self.head_features();
        let frequencies = |base: Option<f64>| {
            let base = base.or(self.rope_theta).unwrap_or(1e4);
            (0..features / 2).map(move |pair| base.powf(-2.0 * pair as f64 / features as f64))
        };
        let rotary = match self.rope_parameters.clone().unwrap_or(Rope::Default { rope_theta: None }) {
            Rope::Default { rope_theta } => Rotary::from_frequencies(frequencies(rope_theta)),
            Rope::Divided { divisors } => {
                Rotary::from_frequencies(frequencies(None).zip(divisors).map(|(own, divisor)| own / divisor))
            }
            Rope::Llama3 {
                rope_theta,
                factor,
                low_freq_factor: low,
                high_freq_factor: high,
                original_max_position_embeddings: length,
            } => Rotary::from_frequencies(frequencies(rope_theta).map(|frequency| {
                let kept = ((length * frequency / TAU - low) / (high - low)).clamp(0.0, 1.0);
                frequency * (kept + (1.0 - kept) / factor)
            })),
        };
        if self.rope_interleaved { rotary.interleaved() } else { rotary }
    }

    pub fn ends_text(&self, token: u32) -> bool {
        self.eos_token_id == token
            || self.eos_token_id.as_array().is_some_and(|ends| ends.contains(&token.into()))
    }
}
