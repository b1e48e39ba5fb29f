//! A model in one GGUF file. candle reads its metadata and its tensors that are not linear layers.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use candle_core::quantized::gguf_file::{Content, Value};
use candle_core::quantized::tokenizer::TokenizerFromGguf;
use candle_core::{DType, Device, Tensor};
use gemm_candle::gemm_runtime::checkpoint::{Checkpoint, Layer};
use tokenizers::Tokenizer;
use tokenizers::pre_tokenizers::{byte_level::ByteLevel, digits::Digits, sequence::Sequence};

use crate::config::Config;

/// Parts of the names that transformers gives to tensors, and llama.cpp's for them.
const NAMES: [(&str, &str); 13] = [
    ("model.embed_tokens", "token_embd"),
    ("model.layers", "blk"),
    ("model.norm", "output_norm"),
    ("lm_head", "output"),
    ("input_layernorm", "attn_norm"),
    ("post_attention_layernorm", "ffn_norm"),
    ("self_attn.q_proj", "attn_q"),
    ("self_attn.k_proj", "attn_k"),
    ("self_attn.v_proj", "attn_v"),
    ("self_attn.o_proj", "attn_output"),
    ("mlp.gate_proj", "ffn_gate"),
    ("mlp.up_proj", "ffn_up"),
    ("mlp.down_proj", "ffn_down"),
];

pub struct Gguf {
    path: PathBuf,
    checkpoint: Checkpoint,
    content: Content,
}

impl Gguf {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            checkpoint: Checkpoint::open(path)?,
            content: Content::read(&mut BufReader::new(File::open(path)?))?,
        })
    }

    fn value(&self, key: &str) -> Result<&Value> {
        (self.content.metadata.get(key)).with_context(|| format!("it has no `{key}`"))
    }

    pub fn config(&self) -> Result<Config> {
        let model_type = self.value("general.architecture")?.to_string()?.clone();
        let value = |key: &str| self.value(&format!("{model_type}.{key}"));
        let count = |key| anyhow::Ok(value(key)?.to_u32()? as usize);
        let has = |end: &str| self.content.tensor_infos.keys().any(|it| it.ends_with(end));
        let scaling = value("rope.scaling.type").and_then(|it| Ok(it.to_string()?));
        let is_scaled = has("rope_freqs.weight") || scaling.is_ok_and(|it| it != "none");
        let config = Config {
            hidden_size: count("embedding_length")?,
            intermediate_size: count("feed_forward_length")?,
            num_hidden_layers: count("block_count")?,
            num_attention_heads: count("attention.head_count")?,
            num_key_value_heads: count("attention.head_count_kv")?,
            max_position_embeddings: count("context_length")?,
            rms_norm_eps: value("attention.layer_norm_rms_epsilon")?.to_f32()?.into(),
            rope_theta: value("rope.freq_base")?.to_f32()?.into(),
            rope_scaling: is_scaled.then_some(true.into()),
            attention_bias: has("attn_q.bias"),
            mlp_bias: has("ffn_up.bias"),
            tie_word_embeddings: !self.content.tensor_infos.contains_key("output.weight"),
            vocab_size: self.value("tokenizer.ggml.tokens")?.to_vec()?.len(),
            eos_token_id: self.value("tokenizer.ggml.eos_token_id")?.to_u32()?,
            model_type,
        };
        config.checked()
    }

    pub fn tokenizer(&self) -> Result<Tokenizer> {
        let kind = self.value("tokenizer.ggml.pre")?.to_string()?;
        ensure!(
            kind == "smollm",
            "this example has only SmolLM's tokenizer, and not `{kind}`"
        );
        let mut tokenizer = Tokenizer::from_gguf(&self.content)?;
        // candle does not know how SmolLM splits text.
        let steps = vec![
            Digits::new(true).into(),
            ByteLevel::new(false, true, true).into(),
        ];
        tokenizer.with_pre_tokenizer(Some(Sequence::new(steps)));
        Ok(tokenizer)
    }

    /// The weights of a module, dequantised.
    pub fn tensor(&self, module: &str, device: &Device) -> Result<Tensor> {
        let (mut file, name) = (File::open(&self.path)?, renamed(module) + ".weight");
        let tensor = self.content.tensor(&mut file, &name, &Device::Cpu)?;
        Ok((tensor.dequantize(&Device::Cpu)?.to_dtype(DType::BF16)?).to_device(device)?)
    }

    /// A linear layer, in the type that the file has for it.
    pub fn layer(&self, module: &str) -> Result<Layer<'_>> {
        Ok(self.checkpoint.layer(&renamed(module))?)
    }
}

pub fn renamed(module: &str) -> String {
    (NAMES.iter()).fold(module.to_owned(), |name, (old, new)| name.replace(old, new))
}
