//! Where a model's weights come from, and what runs its linear layers.

use std::fmt;

use anyhow::{Result, bail, ensure};
use candle_core::{DType, Device, Module, Tensor};
use candle_nn::VarBuilder;
use clap::ValueEnum;
use gemm_candle::{Format, Linear};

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
    /// candle's own layer, which is cuBLAS on a GPU.
    Candle,
}

impl fmt::Display for Linears {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub type Layer = Box<dyn Module>;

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

    /// One layer with the outputs of all these modules, each of which has its name and its N.
    pub fn layer(&self, linears: Linears, k: usize, modules: &[(String, usize)]) -> Result<Layer> {
        let weight = || {
            let parts = modules.iter().map(|(name, n)| self.tensor(name, &[*n, k]));
            anyhow::Ok(Tensor::cat(&parts.collect::<Result<Vec<_>>>()?, 0)?)
        };
        let quantised =
            |format| anyhow::Ok(Linear::new(weight()?, None)?.quantise(format)?.pack()?);
        Ok(match (linears, self) {
            (Linears::Bf16, _) => Box::new(Linear::new(weight()?, None)?),
            (Linears::Fp8, _) => Box::new(quantised(Format::Fp8)?),
            (Linears::Mxfp4, _) => Box::new(quantised(Format::Mxfp4)?),
            // The modules may differ in type, so each has a launch of its own.
            (Linears::Gguf, Self::Gguf(file, device)) => {
                let parts = modules.iter().map(|(name, _)| file.linear(name, device));
                let parts = parts.collect::<Result<Vec<_>>>()?;
                Box::new(move |x: &Tensor| {
                    let outputs = parts.iter().map(|part| part.forward(x));
                    Tensor::cat(&outputs.collect::<Result<Vec<_>, _>>()?, 1)
                })
            }
            (Linears::Gguf, _) => bail!("`--linear gguf` needs a .gguf file as `--model`"),
            (Linears::Candle, _) => candle_layer(weight()?)?,
        })
    }
}

fn candle_layer(weight: Tensor) -> Result<Layer> {
    if !weight.device().is_cpu() {
        return Ok(Box::new(candle_nn::Linear::new(weight, None)));
    }
    // candle does not multiply bf16 on the CPU.
    let layer = candle_nn::Linear::new(weight.to_dtype(DType::F32)?, None);
    Ok(Box::new(move |x: &Tensor| {
        layer.forward(&x.to_dtype(DType::F32)?)?.to_dtype(x.dtype())
    }))
}
