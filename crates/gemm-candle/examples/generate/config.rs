//! A model's sizes.

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};

/// Its fields are those of config.json.
#[derive(serde::Deserialize)]
pub struct Config {
    pub model_type: String,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    pub rope_theta: f64,
    pub rope_scaling: Option<serde_json::Value>,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    pub mlp_bias: bool,
    pub tie_word_embeddings: bool,
    pub vocab_size: usize,
    pub eos_token_id: u32,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        serde_json::from_slice::<Self>(&std::fs::read(path)?)?.checked()
    }

    /// Refuses a model that this example would not compute in full.
    pub fn checked(self) -> Result<Self> {
        let has_extras = self.rope_scaling.is_some() || self.attention_bias || self.mlp_bias;
        ensure!(
            self.model_type == "llama" && !has_extras,
            "this example runs only `llama` models with no biases and no `rope_scaling`"
        );
        let (heads, kv_heads) = (self.num_attention_heads, self.num_key_value_heads);
        ensure!(
            heads > 0 && heads.is_multiple_of(kv_heads) && self.hidden_size.is_multiple_of(heads),
            "{heads} heads over {kv_heads} of keys do not share a width of {} evenly",
            self.hidden_size
        );
        Ok(self)
    }

    pub fn head_size(&self) -> usize {
        self.hidden_size / self.num_attention_heads
    }
}

impl fmt::Display for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (layers, width, tokens) = (self.num_hidden_layers, self.hidden_size, self.vocab_size);
        write!(
            f,
            "{layers} layers of width {width}, and a vocabulary of {tokens}"
        )
    }
}
