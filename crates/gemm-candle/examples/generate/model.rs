//! The Llama architecture, for one sequence: the embeddings and attention, around its other layers.

use anyhow::{Result, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::ops;

use crate::config::Config;
use crate::fused::FusedLayers;
use crate::unfused::UnfusedLayers;
use crate::weights::{Linears, Weights};

pub struct Model {
    pub linears: Linears,
    embeddings: Tensor,
    layers: Box<dyn Layers>,
    blocks: usize,
    heads: usize,
    kv_heads: usize,
}

/// All of a model but its embeddings and attention.
pub trait Layers {
    /// `x` has the embeddings of tokens that follow `before` others.
    fn forward(&self, x: Tensor, before: usize, attend: Attend<'_>, want: Want) -> Result<Tensor>;
}

/// The attention of the block with this index, from q, k and v after RoPE: `[tokens, heads, head size]`.
pub type Attend<'a> = &'a mut dyn FnMut(usize, &Tensor) -> Result<Tensor>;

#[derive(Clone, Copy)]
pub enum Want {
    /// Those of every token, in f32.
    Logits,
    /// The likeliest one after the last, as one integer.
    NextToken,
}

/// What attention keeps of the tokens so far.
#[derive(Default)]
pub struct Cache {
    tokens: usize,
    blocks: Vec<Option<KeysAndValues>>,
}

/// Each is `[heads, tokens, head size]`.
type KeysAndValues = (Tensor, Tensor);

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
        Ok(Self {
            linears,
            embeddings: weights.tensor(
                "model.embed_tokens",
                &[config.vocab_size, config.hidden_size],
            )?,
            layers: match linears {
                Linears::Candle => Box::new(UnfusedLayers::load(config, weights, positions)?),
                _ => Box::new(FusedLayers::load(config, weights, linears)?),
            },
            blocks: config.num_hidden_layers,
            heads: config.num_attention_heads,
            kv_heads: config.num_key_value_heads,
        })
    }

    /// The likeliest token after the cache's and these. It waits for the device.
    pub fn next_token(&self, tokens: &[u32], cache: &mut Cache) -> Result<u32> {
        let token = self
            .forward(tokens, cache, Want::NextToken)?
            .to_device(&Device::Cpu)?;
        Ok(token.to_dtype(DType::U32)?.squeeze(0)?.to_scalar()?)
    }

    /// For `tokens`, which follow the cache's and join them.
    pub fn forward(&self, tokens: &[u32], cache: &mut Cache, want: Want) -> Result<Tensor> {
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
        // One token alone may see all the others.
        let mask = (count > 1).then(mask).transpose()?;
        cache.tokens += count;
        cache.blocks.resize(self.blocks, None);

        let x = self.embeddings.embedding(&Tensor::new(tokens, device)?)?;
        let mut attend =
            |index: usize, qkv: &Tensor| self.attend(qkv, mask.as_ref(), &mut cache.blocks[index]);
        self.layers.forward(x, before, &mut attend, want)
    }

    /// Attention, in f32 and on candle's own operations.
    fn attend(
        &self,
        qkv: &Tensor,
        mask: Option<&Tensor>,
        kept: &mut Option<KeysAndValues>,
    ) -> Result<Tensor> {
        let (heads, kv_heads, count) = (self.heads, self.kv_heads, qkv.dim(0)?);
        let all = qkv.transpose(0, 1)?.to_dtype(DType::F32)?.contiguous()?;
        let size = all.dim(2)?;
        let mut keys = all.narrow(0, heads, kv_heads)?;
        let mut values = all.narrow(0, heads + kv_heads, kv_heads)?;
        if let Some((old_keys, old_values)) = kept {
            keys = Tensor::cat(&[&*old_keys, &keys], 1)?;
            values = Tensor::cat(&[&*old_values, &values], 1)?;
        }

        // The heads that share keys are rows of one product.
        let queries = all.narrow(0, 0, heads)?.reshape((kv_heads, (), size))?;
        let mut scores = (queries.matmul(&keys.t()?)? / (size as f64).sqrt())?;
        if let Some(mask) = mask {
            let masked = scores.reshape((heads, count, ()))?.broadcast_add(mask)?;
            scores = masked.reshape(scores.shape())?;
        }
        let mixed = ops::softmax_last_dim(&scores)?.matmul(&values)?;
        *kept = Some((keys, values));
        let mixed = mixed.reshape((heads, count, size))?.transpose(0, 1)?;
        Ok(mixed
            .reshape((count, heads * size))?
            .to_dtype(DType::BF16)?)
    }
}
