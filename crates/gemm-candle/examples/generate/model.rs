//! The Llama architecture, for one sequence. It knows nothing of `gemm_candle`.

use anyhow::{Result, ensure};
use candle_core::{DType, Module, Tensor};
use candle_nn::{RmsNorm, ops, rotary_emb};

use crate::config::Config;
use crate::weights::{Layer, Linears, Weights};

/// Rotates pairs of a head's columns by a cosine and a sine.
type Rope = fn(&Tensor, &Tensor, &Tensor) -> candle_core::Result<Tensor>;

pub struct Model {
    pub linears: Linears,
    embeddings: Tensor,
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Layer,
    /// The rotation of each position, `[positions, head size / 2]`.
    cos: Tensor,
    sin: Tensor,
}

/// Projections that read the same input are one layer.
struct Block {
    attention_norm: RmsNorm,
    qkv: Layer,
    out: Layer,
    mlp_norm: RmsNorm,
    gate_up: Layer,
    down: Layer,
    heads: usize,
    kv_heads: usize,
    rope: Rope,
}

/// What attention keeps of the tokens so far.
#[derive(Default)]
pub struct Cache {
    tokens: usize,
    blocks: Vec<Option<KeysAndValues>>,
}

/// Each is `[heads, tokens, head size]`.
type KeysAndValues = (Tensor, Tensor);

/// Where the tokens of one step lie in the sequence.
struct Positions {
    cos: Tensor,
    sin: Tensor,
    /// One token alone may see all the others.
    mask: Option<Tensor>,
}

impl Model {
    /// For sequences of up to `positions` tokens.
    pub fn load(
        config: &Config,
        weights: &Weights,
        linears: Linears,
        positions: usize,
    ) -> Result<Self> {
        let most = config.max_position_embeddings;
        ensure!(
            positions <= most,
            "the prompt and `--tokens` make {positions} tokens, and the model takes {most}"
        );
        let (tokens, width) = (config.vocab_size, config.hidden_size);
        let embeddings = weights.tensor("model.embed_tokens", &[tokens, width])?;
        let head = match config.tie_word_embeddings {
            true => "model.embed_tokens",
            false => "lm_head",
        };
        let block = |index| Block::load(config, weights, index, linears);

        let pairs = config.head_size() / 2;
        let rotation = |function: fn(f64) -> f64| {
            let value = |at: usize| {
                let (position, pair) = ((at / pairs) as f64, (at % pairs) as f64);
                function(position / config.rope_theta.powf(pair / pairs as f64)) as f32
            };
            let values = (0..positions * pairs).map(value).collect();
            Tensor::from_vec(values, (positions, pairs), embeddings.device())
        };
        Ok(Self {
            linears,
            blocks: (0..config.num_hidden_layers)
                .map(block)
                .collect::<Result<_>>()?,
            norm: norm(config, weights, "model.norm")?,
            head: weights.layer(linears, width, &[(head.to_owned(), tokens)])?,
            cos: rotation(f64::cos)?,
            sin: rotation(f64::sin)?,
            embeddings,
        })
    }

    /// The likeliest token after the cache's and these. It waits for the device.
    pub fn next_token(&self, tokens: &[u32], cache: &mut Cache) -> Result<u32> {
        let last = self.hidden(tokens, cache)?.narrow(0, tokens.len() - 1, 1)?;
        Ok(self.logits(&last)?.squeeze(0)?.argmax(0)?.to_scalar()?)
    }

    /// The last block's output for each of `tokens`, which follow the cache's and join them.
    pub fn hidden(&self, tokens: &[u32], cache: &mut Cache) -> Result<Tensor> {
        let (device, before, count) = (self.embeddings.device(), cache.tokens, tokens.len());
        let mask = || {
            let hide = |row, col| {
                if col > before + row {
                    f32::NEG_INFINITY
                } else {
                    0.0
                }
            };
            let rows =
                (0..count).flat_map(|row| (0..before + count).map(move |col| hide(row, col)));
            Tensor::from_vec(rows.collect(), (count, before + count), device)
        };
        let positions = Positions {
            cos: self.cos.narrow(0, before, count)?,
            sin: self.sin.narrow(0, before, count)?,
            mask: (count > 1).then(mask).transpose()?,
        };
        cache.tokens += count;
        cache.blocks.resize(self.blocks.len(), None);

        let mut x = self.embeddings.embedding(&Tensor::new(tokens, device)?)?;
        for (block, kept) in self.blocks.iter().zip(&mut cache.blocks) {
            let qkv = block.qkv.forward(&block.attention_norm.forward(&x)?)?;
            x = (x + block.out.forward(&block.attend(&qkv, &positions, kept)?)?)?;
            let gate_up = block.gate_up.forward(&block.mlp_norm.forward(&x)?)?;
            x = (x + block.down.forward(&ops::swiglu(&gate_up)?)?)?;
        }
        Ok(x)
    }

    pub fn logits(&self, hidden: &Tensor) -> Result<Tensor> {
        let logits = self.head.forward(&self.norm.forward(hidden)?)?;
        Ok(logits.to_dtype(DType::F32)?)
    }
}

fn norm(config: &Config, weights: &Weights, module: &str) -> Result<RmsNorm> {
    let weight = weights.tensor(module, &[config.hidden_size])?;
    Ok(RmsNorm::new(weight, config.rms_norm_eps))
}

impl Block {
    fn load(config: &Config, weights: &Weights, index: usize, linears: Linears) -> Result<Self> {
        let (width, inner) = (config.hidden_size, config.intermediate_size);
        let kv = config.num_key_value_heads * config.head_size();
        let module = |name| format!("model.layers.{index}.{name}");
        let layer = |k: usize, parts: &[(&'static str, usize)]| {
            let modules = Vec::from_iter(parts.iter().map(|&(name, n)| (module(name), n)));
            weights.layer(linears, k, &modules)
        };
        let norm = |name| norm(config, weights, &module(name));
        let qkv = [
            ("self_attn.q_proj", width),
            ("self_attn.k_proj", kv),
            ("self_attn.v_proj", kv),
        ];
        Ok(Self {
            attention_norm: norm("input_layernorm")?,
            qkv: layer(width, &qkv)?,
            out: layer(width, &[("self_attn.o_proj", width)])?,
            mlp_norm: norm("post_attention_layernorm")?,
            gate_up: layer(width, &[("mlp.gate_proj", inner), ("mlp.up_proj", inner)])?,
            down: layer(inner, &[("mlp.down_proj", width)])?,
            heads: config.num_attention_heads,
            kv_heads: config.num_key_value_heads,
            rope: match weights {
                Weights::Safetensors(_) => rotary_emb::rope,
                // llama.cpp interleaves the rows of q and of k, so a pair is side by side.
                Weights::Gguf(..) => rotary_emb::rope_i,
            },
        })
    }

    /// Attention, in f32 and on candle's own operations.
    fn attend(
        &self,
        qkv: &Tensor,
        positions: &Positions,
        kept: &mut Option<KeysAndValues>,
    ) -> Result<Tensor> {
        let (heads, kv_heads, count) = (self.heads, self.kv_heads, qkv.dim(0)?);
        let all = qkv
            .to_dtype(DType::F32)?
            .reshape((count, heads + 2 * kv_heads, ()))?;
        let all = all.transpose(0, 1)?.contiguous()?;
        let size = all.dim(2)?;

        let turning = all.narrow(0, 0, heads + kv_heads)?.unsqueeze(0)?;
        let turned = (self.rope)(&turning, &positions.cos, &positions.sin)?.squeeze(0)?;
        let mut keys = turned.narrow(0, heads, kv_heads)?;
        let mut values = all.narrow(0, heads + kv_heads, kv_heads)?;
        if let Some((old_keys, old_values)) = kept {
            keys = Tensor::cat(&[&*old_keys, &keys], 1)?;
            values = Tensor::cat(&[&*old_values, &values], 1)?;
        }

        // The heads that share keys are rows of one product.
        let queries = turned.narrow(0, 0, heads)?.reshape((kv_heads, (), size))?;
        let mut scores = (queries.matmul(&keys.t()?)? / (size as f64).sqrt())?;
        if let Some(mask) = &positions.mask {
            let masked = scores.reshape((heads, count, ()))?.broadcast_add(mask)?;
            scores = masked.reshape(scores.shape())?;
        }
        let mixed = ops::softmax_last_dim(&scores)?.matmul(&values)?;
        *kept = Some((keys, values));
        let mixed = mixed.reshape((heads, count, size))?.transpose(0, 1)?;
        Ok(mixed
            .reshape((count, heads * size))?
            .to_dtype(qkv.dtype())?)
    }
}
