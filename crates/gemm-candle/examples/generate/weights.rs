//! Where a model's weights come from, and what runs its linear layers.

use std::fmt;

use anyhow::{Result, bail, ensure};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;
use clap::ValueEnum;
use gemm_candle::gemm_runtime::checkpoint::Layer;
use gemm_candle::{Format, Linear};

use crate::config::Projection;
use crate::gguf::Gguf;

/// What runs the linear layers.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Linears {
    /// Our kernels, on weights in bf16.
    Bf16,
    /// Our kernels, on weights quantised to FP8.
    Fp8,
    /// Our kernels, on weights quantised to MXFP4.
    Mxfp4,
    /// Our kernels, on a GGUF file's weights as they are.
    Gguf,
    /// candle's own operations, whose products are cuBLAS's on a GPU.
    Candle,
}

impl fmt::Display for Linears {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// How several projections make one layer.
#[derive(Clone, Copy)]
pub enum Join {
    /// One after another.
    Stack,
    /// The rows of a gate and of its up projection alternate.
    Pair,
    /// One after another, but the two halves of each of the first `heads` heads alternate.
    Interleave { heads: usize, size: usize },
}

/// Modules have the names that transformers gives them.
pub enum Weights {
    Safetensors(VarBuilder<'static>),
    Gguf(Box<Gguf>, Device),
}

impl Weights {
    /// A module's weights, in bf16.
    pub fn tensor(&self, module: &str, shape: &[usize]) -> Result<Tensor> {
        let tensor = match self {
            Self::Safetensors(tensors) => tensors.pp(module).get_unchecked("weight")?,
            Self::Gguf(file, device) => file.tensor(module, device)?,
        };
        let dims = tensor.dims();
        ensure!(
            dims == shape,
            "`{module}` is {dims:?}, and needs to be {shape:?}"
        );
        Ok(tensor)
    }

    /// The weights of several, in bf16.
    pub fn joined(&self, parts: &[Projection], join: Join) -> Result<Tensor> {
        let tensors = parts.iter().map(|it| self.tensor(&it.module, &it.size));
        let tensors = tensors.collect::<Result<Vec<_>>>()?;
        Ok(match join {
            Join::Stack => Tensor::cat(&tensors, 0)?,
            Join::Pair => Tensor::stack(&tensors, 1)?.flatten_to(1)?,
            Join::Interleave { heads, size } => {
                let all = Tensor::cat(&tensors, 0)?;
                let source = |row: usize| match row / size < heads {
                    true => row - row % size + row % size / 2 + row % 2 * (size / 2),
                    false => row,
                };
                let rows = (0..all.dim(0)?).map(|row| source(row) as u32);
                all.index_select(&Tensor::from_iter(rows, all.device())?, 0)?
            }
        })
    }

    /// The same as one layer on our kernels.
    pub fn linear(&self, linears: Linears, parts: &[Projection], join: Join) -> Result<Linear> {
        let plain = || anyhow::Ok(Linear::new(self.joined(parts, join)?, None)?);
        Ok(match (linears, self) {
            (Linears::Bf16 | Linears::Candle, _) => plain()?,
            (Linears::Fp8, _) => plain()?.quantise(Format::Fp8)?.pack()?,
            (Linears::Mxfp4, _) => plain()?.quantise(Format::Mxfp4)?.pack()?,
            (Linears::Gguf, Self::Gguf(file, device)) => {
                let layers = parts.iter().map(|it| file.layer(&it.module));
                let layer = match (join, &layers.collect::<Result<Vec<_>>>()?[..]) {
                    (Join::Pair, [gate, up]) => Layer::pair(gate, up, 1)?,
                    (_, layers) => Layer::stack(layers)?,
                };
                Linear::from_layer(&layer, DType::BF16, device)?
            }
            (Linears::Gguf, _) => bail!("`--linear gguf` needs a .gguf file as `--model`"),
        })
    }

    /// Whether two projections have one type, so that they can be one layer.
    pub fn are_alike(&self, linears: Linears, a: &Projection, b: &Projection) -> bool {
        let (Linears::Gguf, Self::Gguf(file, _)) = (linears, self) else {
            return true;
        };
        let [a, b] = [a, b].map(|it| file.layer(&it.module).map(|it| it.precision()).ok());
        a == b
    }

    /// Whether the columns that RoPE pairs are side by side, and not half a head apart. llama.cpp
    /// interleaves the rows of q and of k.
    pub fn has_adjacent_pairs(&self) -> bool {
        matches!(self, Self::Gguf(..))
    }
}
