//! Layers whose weights are packed.

use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Error, Result, Tensor, bail};
use gemm_runtime::{Buffer, E2M1x2, E8M0, F8E4M3, Kernel, PackArgs, Packed, bf16, f16};

use crate::checks::check_bias;
use crate::kernels::Kernels;
use crate::linear::{Launch, Weights, launch_packed};
use crate::{Element, Input, Linear};

/// Packed weights, and the kernel that multiplies by them.
pub struct Product {
    pub kernel: Kernel,
    pub b: Packed,
    /// The keys that describe them, with no epilogue.
    declaration: String,
}

/// What a declaration says of weights: their `precision` and their `scaling`.
pub type Form<'a> = [&'a str; 2];

impl Linear {
    /// A layer of a GGUF file that candle has read, on the same device, for activations of `dtype`.
    ///
    /// `weight` is `[N, K]`, in `Q4_0`, `Q4_1`, `Q5_0`, `Q5_1`, `Q8_0`, `Q4K`, `Q5K` or `Q6K`. It is packed,
    /// so the `QTensor` can be dropped, and `dtype` is `BF16` or `F16`. Floats are converted to `dtype`.
    pub fn from_qtensor(weight: &QTensor, bias: Option<Tensor>, dtype: DType) -> Result<Self> {
        let (kind, device) = (weight.dtype(), weight.device());
        let &[n, _] = weight.shape().dims() else {
            bail!(
                "`weight` is {:?}, and needs to be [N, K]",
                weight.shape().dims()
            );
        };
        if matches!(kind, GgmlDType::F32 | GgmlDType::F16 | GgmlDType::BF16) {
            return Self::new(weight.dequantize(&device)?.to_dtype(dtype)?, bias);
        }
        let precision = gguf_precision(kind)?;
        let kernels = Kernels::of(&device)?;
        Self::packed(&kernels, [precision, "none"], n, bias, dtype, |kernel| {
            pack_gguf(&kernels, kernel, weight)
        })
    }

    /// This layer with its FP8 or MXFP4 weights packed, which takes faster kernels. The new layer does
    /// not keep the weights' tensors. A layer that is packed already, or is not quantised, stays as it is.
    pub fn pack(&self) -> Result<Self> {
        let Some(scales) = self.scales() else {
            return Ok(self.clone());
        };
        let form = self.stored_form()?;
        let form = form.each_ref().map(String::as_str);
        let layer = match scales.dtype() {
            DType::BF16 => self.pack_as::<F8E4M3, bf16>(scales, form),
            DType::F16 => self.pack_as::<F8E4M3, f16>(scales, form),
            DType::F32 => self.pack_as::<F8E4M3, f32>(scales, form),
            _ => self.pack_as::<E2M1x2, E8M0>(scales, form),
        };
        Ok(layer?.with_pairs(self.pairs))
    }

    /// The keys that describe the activations and the weights.
    pub(crate) fn declaration(&self) -> Result<String> {
        Ok(match &self.weights.launch {
            Launch::Packed(product, _) => product.declaration.clone(),
            Launch::Stored(_) => {
                let form = self.stored_form()?;
                keys(
                    self.weights.dtype,
                    form.each_ref().map(String::as_str),
                    "col",
                )
            }
        })
    }

    /// The [`Form`] of weights that are in tensors.
    fn stored_form(&self) -> Result<[String; 2]> {
        let (weight, n) = (self.weight().dtype(), self.weight().dim(0)?);
        Ok(match self.scales() {
            None => [weight.as_str(), "none"].map(str::to_owned),
            Some(_) if weight == DType::U8 => ["e2m1", "mx"].map(str::to_owned),
            Some(scales) => {
                let recipe = match *scales.dims() {
                    _ if scales.elem_count() == 1 => "tensor",
                    [rows] | [rows, 1] if rows == n => "row",
                    _ => "block_128x128",
                };
                [
                    "e4m3".to_owned(),
                    format!("{recipe}<{}>", scales.dtype().as_str()),
                ]
            }
        })
    }

    fn pack_as<W: Element, S: Element>(&self, scales: &Tensor, form: Form<'_>) -> Result<Self> {
        let (kernels, n) = (&self.kernels, self.weight().dim(0)?);
        let bias = self.bias().cloned();
        Self::packed(kernels, form, n, bias, self.weights.dtype, |kernel| {
            let (elements, scales) = (Input::<W>::rows(self.weight())?, Input::<S>::rows(scales)?);
            let args = PackArgs::new(elements.view()).scale_b(scales.scales());
            kernel.pack(&kernels.device, args).map_err(Error::wrap)
        })
    }

    /// A layer of `n` outputs, whose weights `pack` makes with its kernel.
    pub(crate) fn packed(
        kernels: &Kernels,
        form @ [b, _]: Form<'_>,
        n: usize,
        bias: Option<Tensor>,
        dtype: DType,
        pack: impl FnOnce(&Kernel) -> Result<Packed>,
    ) -> Result<Self> {
        let launch = match dtype {
            DType::BF16 => launch_packed::<bf16>,
            DType::F16 => launch_packed::<f16>,
            _ => bail!("`dtype` is {dtype:?}, and needs to be BF16 or F16 for {b} weights"),
        };
        let (declaration, mut epilogue) = (keys(dtype, form, "packed"), String::new());
        if let Some(bias) = &bias {
            check_bias(bias, n, dtype, kernels)?;
            let dtype = bias.dtype().as_str();
            epilogue = format!(", epilogue: |acc, bias: per_col<{dtype}>| acc + bias");
        }
        let kernel = kernels.product(format!("{declaration}{epilogue}"))?;
        let b = pack(&kernel)?;
        let weights = Weights {
            elements: Tensor::zeros((n, 1), DType::U8, &kernels.candle)?.narrow(1, 0, 0)?,
            scales: None,
            k: b.k(),
            dtype,
            launch: Launch::Packed(
                Arc::new(Product {
                    kernel,
                    b,
                    declaration,
                }),
                launch,
            ),
        };
        Self::load(weights, bias)
    }
}

pub fn gguf_precision(kind: GgmlDType) -> Result<&'static str> {
    Ok(match kind {
        GgmlDType::Q4_0 => "q4_0",
        GgmlDType::Q4_1 => "q4_1",
        GgmlDType::Q5_0 => "q5_0",
        GgmlDType::Q5_1 => "q5_1",
        GgmlDType::Q8_0 => "q8_0",
        GgmlDType::Q4K => "q4_k",
        GgmlDType::Q5K => "q5_k",
        GgmlDType::Q6K => "q6_k",
        _ => bail!("`weight` is in GGUF's {kind:?}, which is not supported"),
    })
}

/// `weight` is `[N, K]`, or has a matrix for each expert.
pub fn pack_gguf(kernels: &Kernels, kernel: &Kernel, weight: &QTensor) -> Result<Packed> {
    let (kind, device) = (weight.dtype(), &kernels.device);
    let (experts, n, k) = match *weight.shape().dims() {
        [experts, n, k] => (experts, n, k),
        _ => weight.shape().dims2().map(|(n, k)| (1, n, k))?,
    };
    let (row_bytes, data) = (k / kind.block_size() * kind.type_size(), weight.data()?);
    let pack = || {
        let blocks = Buffer::from_slice(device, experts * n, row_bytes, &data)?;
        kernel.pack(device, PackArgs::new(blocks.view().batched(experts)?))
    };
    pack().map_err(Error::wrap)
}

fn keys(activations: DType, [b, scaling]: Form<'_>, layout: &str) -> String {
    let a = activations.as_str();
    format!("precision: {a} * {b}, scaling: none * {scaling}, layout: row * {layout}")
}
