//! The same layers on candle's own operations, for comparison. Its products are cuBLAS's on a GPU.

use anyhow::Result;
use candle_core::{DType, Module, Tensor};
use candle_nn::{Linear, RmsNorm, ops, rotary_emb};

use crate::config::{Config, Projection};
use crate::model::{Attend, Layers, Want};
use crate::weights::{Join, Weights};

pub struct UnfusedLayers {
    blocks: Vec<Block>,
    norm: RmsNorm,
    head: Linear,
    /// The rotation of each position, `[positions, head size / 2]`.
    cos: Tensor,
    sin: Tensor,
    rope: fn(&Tensor, &Tensor, &Tensor) -> candle_core::Result<Tensor>,
    /// The heads of q and k.
    turning: usize,
}

struct Block {
    attention_norm: RmsNorm,
    qkv: Linear,
    out: Linear,
    mlp_norm: RmsNorm,
    gate_up: Linear,
    down: Linear,
}

impl UnfusedLayers {
    pub fn load(config: &Config, weights: &Weights, positions: usize) -> Result<Self> {
        let norm = |module: &str| {
            let gamma = weights.tensor(module, &[config.hidden_size])?;
            anyhow::Ok(RmsNorm::new(gamma, config.rms_norm_eps))
        };
        let linear = |parts: &[Projection]| {
            let weight = weights.joined(parts, Join::Stack)?;
            // candle does not multiply bf16 on the CPU.
            let dtype = if weight.device().is_cpu() {
                DType::F32
            } else {
                DType::BF16
            };
            anyhow::Ok(Linear::new(weight.to_dtype(dtype)?, None))
        };
        let block = |index| {
            let modules = config.modules(index);
            Ok(Block {
                attention_norm: norm(&config.norm_before(index))?,
                qkv: linear(&modules.qkv)?,
                out: linear(&modules.out)?,
                mlp_norm: norm(&modules.mlp_norm)?,
                gate_up: linear(&modules.gate_up)?,
                down: linear(&modules.down)?,
            })
        };
        let head = linear(&config.head())?;
        let device = head.weight().device();
        let angles = Tensor::arange(0.0, positions as f32, device)?.unsqueeze(1)?;
        let angles = angles.broadcast_mul(&Tensor::new(config.frequencies(), device)?)?;
        Ok(Self {
            blocks: (0..config.num_hidden_layers)
                .map(block)
                .collect::<Result<_>>()?,
            norm: norm(&config.norm_before(config.num_hidden_layers))?,
            head,
            cos: angles.cos()?,
            sin: angles.sin()?,
            rope: match weights.has_adjacent_pairs() {
                true => rotary_emb::rope_i,
                false => rotary_emb::rope,
            },
            turning: config.num_attention_heads + config.num_key_value_heads,
        })
    }

    /// In f32, and stored head by head, which is how attention takes it.
    fn rotate(&self, qkv: &Tensor, before: usize) -> Result<Tensor> {
        let (count, size) = (qkv.dim(0)?, 2 * self.cos.dim(1)?);
        let all = qkv.to_dtype(DType::F32)?.reshape((count, (), size))?;
        let all = all.transpose(0, 1)?.contiguous()?;
        let [cos, sin] = [&self.cos, &self.sin].map(|it| it.narrow(0, before, count));
        let turned = (self.rope)(&all.narrow(0, 0, self.turning)?.unsqueeze(0)?, &cos?, &sin?)?;
        let values = all.narrow(0, self.turning, all.dim(0)? - self.turning)?;
        Ok(Tensor::cat(&[turned.squeeze(0)?, values], 0)?.transpose(0, 1)?)
    }
}

fn multiply(layer: &Linear, x: &Tensor) -> Result<Tensor> {
    Ok(layer
        .forward(&x.to_dtype(layer.weight().dtype())?)?
        .to_dtype(x.dtype())?)
}

impl Layers for UnfusedLayers {
    fn forward(
        &self,
        mut x: Tensor,
        before: usize,
        attend: Attend<'_>,
        want: Want,
    ) -> Result<Tensor> {
        for (index, block) in self.blocks.iter().enumerate() {
            let qkv = multiply(&block.qkv, &block.attention_norm.forward(&x)?)?;
            x = (x + multiply(&block.out, &attend(index, &self.rotate(&qkv, before)?)?)?)?;
            let gate_up = multiply(&block.gate_up, &block.mlp_norm.forward(&x)?)?;
            x = (x + multiply(&block.down, &ops::swiglu(&gate_up)?)?)?;
        }
        let logits = |x: &Tensor| {
            anyhow::Ok(multiply(&self.head, &self.norm.forward(x)?)?.to_dtype(DType::F32)?)
        };
        match want {
            Want::Logits => logits(&x),
            Want::NextToken => Ok(logits(&x.narrow(0, x.dim(0)? - 1, 1)?)?.argmax(1)?),
        }
    }
}
