//! Layers from a checkpoint's files.

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use candle_nn::VarBuilder;
use gemm_runtime::checkpoint::Layer;
use gemm_runtime::checkpoint::tools::{Array, LayerExt, scale_parts};
use gemm_runtime::{E2M1x2, E8M0, F8E4M3, F8E5M2, bf16, f16};

use crate::linear::{Launch, Weights, launch};
use crate::{Element, Linear};

impl Linear {
    /// A checkpoint's layer in any convention, with its scales and its bias, for activations of `dtype`.
    ///
    /// Unquantised weights are converted to `dtype`, as a `VarBuilder` converts them. Quantised ones
    /// keep their format, and take `BF16` or `F16` activations.
    pub fn from_layer(layer: &Layer<'_>, dtype: DType, device: &Device) -> Result<Self> {
        if layer.experts().is_some() {
            bail!("the layer {layer} has experts: pick one with `Layer::expert`");
        }
        let parts = layer.parts().clone().in_default_layout();
        let read =
            |array: &Option<Array<'_>>| array.as_ref().map(|it| tensor(it, device)).transpose();
        let bias = read(&parts.bias)?.map(|bias| {
            let is_kept = dtype == DType::F64 || bias.dtype() == dtype;
            (bias.flatten_all()?).to_dtype(if is_kept { dtype } else { DType::F32 })
        });
        let (elements, bias) = (tensor(&parts.elements, device)?, bias.transpose()?);
        let Some(scales) = &parts.scales else {
            return Self::new(elements.to_dtype(dtype)?, bias);
        };
        let types = [layer.precision(), scales.dtype.to_string()];
        let launch = match dtype {
            DType::BF16 => launch_for::<bf16>(&types),
            DType::F16 => launch_for::<f16>(&types),
            _ => bail!("`dtype` is {dtype:?}, and needs to be BF16 or F16 for the layer {layer}"),
        };
        let weights = Weights {
            elements,
            scales: read(&parts.scales)?,
            global_scale: read(&parts.global_scale)?,
            k: layer.k(),
            dtype,
            launch,
        };
        Self::load(weights, bias)
    }
}

/// For the names of the types of the elements and of their scales.
fn launch_for<T: Element>([elements, scales]: &[String; 2]) -> Launch {
    fn fp8<T: Element, W: Element>(scales: &str) -> Launch {
        match scales {
            "bf16" => launch::<T, W, bf16>,
            "f16" => launch::<T, W, f16>,
            "e8m0" => launch::<T, W, E8M0>,
            _ => launch::<T, W, f32>,
        }
    }
    match [elements.as_str(), scales] {
        ["e4m3", _] => fp8::<T, F8E4M3>(scales),
        ["e5m2", _] => fp8::<T, F8E5M2>(scales),
        [_, "e8m0"] => launch::<T, E2M1x2, E8M0>,
        _ => launch::<T, E2M1x2, F8E4M3>,
    }
}

fn tensor(array: &Array<'_>, device: &Device) -> Result<Tensor> {
    let dtype = match array.dtype.to_string().as_str() {
        "e4m3" => DType::F8E4M3,
        "e5m2" | "e2m1" | "e8m0" => DType::U8,
        name => name.parse().map_err(Error::wrap)?,
    };
    let [_, rows, cols] = array.shape();
    let len = rows * cols * dtype.size_in_bytes();
    let mut aligned = vec![0_u64; len.div_ceil(size_of::<u64>())];
    let bytes = &mut bytemuck::cast_slice_mut(&mut aligned)[..len];
    array.read(bytes).map_err(Error::wrap)?;
    Tensor::from_raw_buffer(bytes, dtype, &[rows, cols], device)
}

/// As `candle_nn::linear`: the layer of the tensors `weight` and `bias`.
///
/// It is refused if those two would not be the whole layer. [`Linear::from_layer`] loads any.
pub fn linear(in_dim: usize, out_dim: usize, vb: VarBuilder<'_>) -> Result<Linear> {
    check_plain(&vb, in_dim == out_dim)?;
    candle_nn::linear(in_dim, out_dim, vb)?.try_into()
}

/// As `candle_nn::linear_no_bias`: the layer of the tensor `weight`.
///
/// Calling it says that a stored `bias` is not wanted. It is refused where [`linear`] is.
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder<'_>) -> Result<Linear> {
    check_plain(&vb, in_dim == out_dim)?;
    candle_nn::linear_no_bias(in_dim, out_dim, vb)?.try_into()
}

/// A `VarBuilder` converts FP8 weights without their scales, and cannot tell which way round a
/// square matrix lies.
fn check_plain(vb: &VarBuilder<'_>, is_square: bool) -> Result<()> {
    // `VarBuilder::zeros` has every name, and no checkpoint behind it.
    if vb.contains_tensor("\0") {
        return Ok(());
    }
    let name = vb.prefix();
    if let Some(part) = scale_parts().find(|part| vb.contains_tensor(part)) {
        bail!(
            "the layer `{name}` has a `{part}`, which would be left out: load it with `Linear::from_layer`"
        );
    }
    if let Some(module) = name
        .strip_suffix("c_proj")
        .filter(|it| it.is_empty() || it.ends_with('.'))
        && is_square
        && vb.contains_tensor("weight")
    {
        // Its neighbour has more outputs than inputs.
        let neighbour = vb.root().get_unchecked(&format!("{module}c_attn.weight"));
        if !neighbour.is_ok_and(|it| matches!(it.dims(), [n, k] if n > k)) {
            bail!(
                "the layer `{name}` may be stored as [K, N], as GPT-2's is: load it with `Linear::from_layer`"
            );
        }
    }
    Ok(())
}
