//! A model's sizes, and the names that transformers gives its modules.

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

/// A linear layer's name, and its N and K.
pub struct Projection {
    pub module: String,
    pub size: [usize; 2],
}

/// Those of one block. Projections that read the same input are listed together.
pub struct Modules {
    pub qkv: [Projection; 3],
    pub out: [Projection; 1],
    pub mlp_norm: String,
    pub gate_up: [Projection; 2],
    pub down: [Projection; 1],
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

    /// RoPE's angle for each pair of a head, at position 1.
    pub fn frequencies(&self) -> Vec<f32> {
        let pairs = self.head_size() / 2;
        let frequency = |pair| self.rope_theta.powf(-(pair as f64) / pairs as f64) as f32;
        (0..pairs).map(frequency).collect()
    }

    pub fn modules(&self, block: usize) -> Modules {
        let (width, inner) = (self.hidden_size, self.intermediate_size);
        let kv = self.num_key_value_heads * self.head_size();
        let part = |name: &str, n, k| Projection {
            module: format!("model.layers.{block}.{name}_proj"),
            size: [n, k],
        };
        Modules {
            qkv: [("q", width), ("k", kv), ("v", kv)]
                .map(|(name, n)| part(&format!("self_attn.{name}"), n, width)),
            out: [part("self_attn.o", width, width)],
            mlp_norm: format!("model.layers.{block}.post_attention_layernorm"),
            gate_up: ["mlp.gate", "mlp.up"].map(|name| part(name, inner, width)),
            down: [part("mlp.down", width, inner)],
        }
    }

    /// The norm before a block's attention. After the last block, it is that before the head.
    pub fn norm_before(&self, block: usize) -> String {
        match block < self.num_hidden_layers {
            true => format!("model.layers.{block}.input_layernorm"),
            false => "model.norm".to_owned(),
        }
    }

    pub fn head(&self) -> [Projection; 1] {
        let module = match self.tie_word_embeddings {
            true => "model.embed_tokens",
            false => "lm_head",
        };
        let (module, size) = (module.to_owned(), [self.vocab_size, self.hidden_size]);
        [Projection { module, size }]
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
