//! A product of the list, as a user of candle would compute it with our kernels and without.

use anyhow::{Result, anyhow, bail};
use candle_core::quantized::{GgmlDType, QMatMul, QStorage, QTensor};
use candle_core::{D, DType, Device, Module, Tensor};
use gemm_candle::gemm_runtime::{self, AnyView, Args, Matmul, bf16, f16};
use gemm_candle::{Element, Format, Input, Linear, Output};
use serde::Deserialize;

/// candle quantises on one core of the CPU, so GGUF weights repeat after this many rows.
const GGUF_ROWS: usize = 13;

pub type Call<'a> = Box<dyn Fn() -> Result<Tensor> + 'a>;
type Launcher<'a> = (&'a gemm_runtime::Device, &'a Matmul);

#[derive(Deserialize)]
pub struct Product {
    r#type: String,
    spec: String,
    shape: String,
    layout: String,
    batch: String,
    batches: Option<usize>,
    epilogue: Epilogue,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Epilogue {
    None,
    Bias,
    Gelu,
    Residual,
    Swiglu,
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy)]
pub enum Weights {
    Plain(DType),
    Quantised(Format),
    Gguf(GgmlDType),
}

pub struct Contenders<'a> {
    pub ours: Call<'a>,
    pub peer: Call<'a>,
}

impl Product {
    /// `None` unless a `Linear` or a `Matmul` computes it, and candle has a peer for that.
    pub fn weights(&self) -> Option<Weights> {
        let weights = match self.r#type.as_str() {
            "bf16" => Weights::Plain(DType::BF16),
            "f16" => Weights::Plain(DType::F16),
            "f32" => Weights::Plain(DType::F32),
            "f64" => Weights::Plain(DType::F64),
            "w-fp8-row" => Weights::Quantised(Format::Fp8),
            "w-mxfp4" => Weights::Quantised(Format::Mxfp4),
            "q4_0" => Weights::Gguf(GgmlDType::Q4_0),
            "q4_1" => Weights::Gguf(GgmlDType::Q4_1),
            "q5_0" => Weights::Gguf(GgmlDType::Q5_0),
            "q5_1" => Weights::Gguf(GgmlDType::Q5_1),
            "q8_0" => Weights::Gguf(GgmlDType::Q8_0),
            "q4_k" => Weights::Gguf(GgmlDType::Q4K),
            "q5_k" => Weights::Gguf(GgmlDType::Q5K),
            "q6_k" => Weights::Gguf(GgmlDType::Q6K),
            _ => return None,
        };
        let is_bare = self.epilogue == Epilogue::None;
        let exists = match weights {
            Weights::Plain(_) if is_bare => ["single", "strided"].contains(&self.batch.as_str()),
            Weights::Gguf(_) => self.is_layer() && is_bare,
            _ => self.is_layer() && self.epilogue != Epilogue::Other,
        };
        exists.then_some(weights)
    }

    pub fn operand_elements(&self) -> Result<usize> {
        let [m, n, k] = self.sides()?;
        Ok((self.batches.unwrap_or(1) * (m + n) * k).max(1))
    }

    fn is_layer(&self) -> bool {
        self.batch == "single" && ["row * col", "row * packed"].contains(&self.layout.as_str())
    }

    fn sides(&self) -> Result<[usize; 3]> {
        let sides: Result<Vec<_>, _> = self.shape.split('x').map(str::parse).collect();
        (sides?.try_into()).map_err(|_| anyhow!("`{}` is not MxNxK", self.shape))
    }
}

impl Weights {
    /// What candle computes, in the words of `gemm bench`.
    pub fn peer(self) -> &'static str {
        match self {
            Self::Quantised(_) => "bf16",
            _ => "same",
        }
    }

    /// It covers the quantising of our weights, and that of candle's activations for GGUF.
    pub fn tolerance(self) -> f64 {
        match self {
            Self::Plain(DType::F64) => 1e-11,
            Self::Plain(DType::F32) => 1e-4,
            Self::Plain(_) => 0.02,
            Self::Gguf(_) | Self::Quantised(Format::Fp8) => 0.08,
            Self::Quantised(_) => 0.3,
        }
    }
}

impl<'a> Contenders<'a> {
    /// On new random operands.
    pub fn new(
        product: &Product,
        weights: Weights,
        device: &Device,
        launcher: Launcher<'a>,
    ) -> Result<Self> {
        match weights {
            Weights::Gguf(format) => Self::gguf(product, format, device),
            Weights::Quantised(format) => Self::layer(product, DType::BF16, Some(format), device),
            Weights::Plain(dtype) if product.is_layer() => {
                Self::layer(product, dtype, None, device)
            }
            Weights::Plain(dtype) => Self::matmul(product, dtype, device, launcher),
        }
    }

    fn layer(
        product: &Product,
        dtype: DType,
        format: Option<Format>,
        device: &Device,
    ) -> Result<Self> {
        let ([m, n, k], epilogue) = (product.sides()?, product.epilogue);
        let random = |dims: &[usize]| random(dims, dtype, device);
        let (x, w) = (random(&[m, k])?, random(&[n, k])?);
        let has_bias = matches!(epilogue, Epilogue::Bias | Epilogue::Gelu);
        let bias = has_bias.then(|| random(&[n])).transpose()?;
        let residual = (epilogue == Epilogue::Residual)
            .then(|| random(&[m, n]))
            .transpose()?;

        let mut layer = Linear::new(w.clone(), bias.clone())?;
        if let Some(format) = format {
            layer = layer.quantise(format)?.pack()?;
        }
        let (input, added) = (x.clone(), residual.clone());
        let ours: Call<'_> = match product.spec.find("epilogue:") {
            Some(keys) if epilogue != Epilogue::Bias => {
                let fused = layer.fuse(&product.spec[keys..])?;
                Box::new(move || {
                    let inputs = added.as_ref().map(|it| ("residual", it));
                    let [y] = fused.forward(&input, inputs.as_slice())?;
                    Ok(y)
                })
            }
            _ => Box::new(move || Ok(layer.forward(&input)?)),
        };

        // Our gate and up rows alternate, and candle's are two halves.
        let w = match epilogue {
            Epilogue::Swiglu => w.reshape((n / 2, 2, k))?.transpose(0, 1)?.reshape((n, k))?,
            _ => w,
        };
        let layer = candle_nn::Linear::new(w, bias);
        let peer = Box::new(move || {
            let y = layer.forward(&x)?;
            Ok(match (epilogue, &residual) {
                (_, Some(residual)) => (y + residual)?,
                (Epilogue::Gelu, _) => y.gelu()?,
                (Epilogue::Swiglu, _) => {
                    let halves = y.chunk(2, D::Minus1)?;
                    (halves[0].silu()? * &halves[1])?
                }
                _ => y,
            })
        });
        Ok(Self { ours, peer })
    }

    fn gguf(product: &Product, format: GgmlDType, device: &Device) -> Result<Self> {
        let [m, n, k] = product.sides()?;
        let rows = QTensor::quantize(&random(&[GGUF_ROWS, k], DType::F32, &Device::Cpu)?, format)?;
        let mut bytes = rows.data()?.repeat(n.div_ceil(GGUF_ROWS));
        bytes.truncate(n * k / format.block_size() * format.type_size());
        let w = QTensor::new(
            QStorage::from_data(bytes[..].into(), device, format)?,
            (n, k),
        )?;
        let (layer, theirs) = (
            Linear::from_qtensor(&w, None, DType::BF16)?,
            QMatMul::from_qtensor(w)?,
        );
        let x = random(&[m, k], DType::BF16, device)?;
        // candle's quantised models have f32 activations.
        let wide = x.to_dtype(DType::F32)?;
        Ok(Self {
            ours: Box::new(move || Ok(layer.forward(&x)?)),
            peer: Box::new(move || Ok(theirs.forward(&wide)?)),
        })
    }

    fn matmul(
        product: &Product,
        dtype: DType,
        device: &Device,
        launcher: Launcher<'a>,
    ) -> Result<Self> {
        let ([m, n, k], batches) = (product.sides()?, product.batches.unwrap_or(1));
        let operand = |rows, cols, is_col| match is_col {
            true => anyhow::Ok(random(&[batches, cols, rows], dtype, device)?.t()?),
            false => random(&[batches, rows, cols], dtype, device),
        };
        let are_col = [
            product.layout.starts_with("col"),
            product.layout.ends_with("col"),
        ];
        let (a, b) = (operand(m, k, are_col[0])?, operand(k, n, are_col[1])?);
        let stored = |x: &Tensor, is_col| if is_col { x.t() } else { Ok(x.clone()) };
        let stored = [stored(&a, are_col[0])?, stored(&b, are_col[1])?];
        let multiply = match dtype {
            DType::BF16 => multiply::<bf16>,
            DType::F16 => multiply::<f16>,
            DType::F32 => multiply::<f32>,
            DType::F64 => multiply::<f64>,
            _ => bail!("a `Matmul` has no {dtype:?}"),
        };
        Ok(Self {
            ours: Box::new(move || multiply(launcher, &stored, are_col, [batches, m, n])),
            peer: Box::new(move || Ok(a.matmul(&b)?)),
        })
    }
}

fn multiply<T: Element>(
    (device, matmul): Launcher<'_>,
    stored: &[Tensor; 2],
    are_col: [bool; 2],
    dims: [usize; 3],
) -> Result<Tensor> {
    let inputs = [
        Input::<T>::batches(&stored[0])?,
        Input::batches(&stored[1])?,
    ];
    let [a, b] = [0, 1].map(|side| match are_col[side] {
        true => AnyView::from(inputs[side].view().t()),
        false => inputs[side].view().into(),
    });
    let mut out = Output::<T>::new(&dims, stored[0].device())?;
    matmul.launch(device, Args::new(a, b, out.view_mut().batched(dims[0])?))?;
    Ok(out.into_tensor()?)
}

/// On a GPU, candle draws no 16-bit values.
fn random(dims: &[usize], dtype: DType, device: &Device) -> Result<Tensor> {
    Ok(Tensor::randn(0_f32, 1.0, dims, device)?.to_dtype(dtype)?)
}
