//! Layers from a checkpoint's files.

use candle_core::{DType, Device, Error, Result, Tensor, bail};
use candle_nn::VarBuilder;
use gemm_runtime::checkpoint::tools::{Array, LayerExt, Pairs, pack, scale_parts};
use gemm_runtime::checkpoint::{Convention, Layer};

use crate::Linear;
use crate::kernels::Kernels;

impl Linear {
    /// A checkpoint's layer in any convention, with its scales and its bias, for activations of `dtype`.
    ///
    /// Unquantised weights are converted to `dtype`, as a `VarBuilder` converts them. Quantised ones
    /// are [packed](Self::pack), and take `BF16` or `F16` activations.
    pub fn from_layer(layer: &Layer<'_>, dtype: DType, device: &Device) -> Result<Self> {
        if layer.experts().is_some() {
            bail!("the layer {layer} has experts: pick one with `Layer::expert`");
        }
        let parts = layer.parts().clone().in_default_layout();
        let bias = parts.bias.as_ref().map(|array| {
            let bias = floats(array, device)?;
            let is_kept = dtype == DType::F64 || bias.dtype() == dtype;
            (bias.flatten_all()?).to_dtype(if is_kept { dtype } else { DType::F32 })
        });
        let bias = bias.transpose()?;
        if layer.convention() == Convention::Unquantised {
            let weight = floats(&parts.elements, device)?.to_dtype(dtype)?;
            return Ok(Self::new(weight, bias)?.with_pairs(layer.pairs()));
        }
        let (kernels, form) = (Kernels::of(device)?, [layer.precision(), layer.scaling()]);
        let form = form.each_ref().map(String::as_str);
        let packed = Self::packed(&kernels, form, layer.n(), bias, dtype, |kernel| {
            pack(&kernels.device, kernel, |role| parts.array(role)).map_err(Error::wrap)
        });
        Ok(packed?.with_pairs(layer.pairs()))
    }
}

fn floats(array: &Array<'_>, device: &Device) -> Result<Tensor> {
    let dtype: DType = array.dtype.to_string().parse().map_err(Error::wrap)?;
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
    load_plain(vb, in_dim == out_dim, |vb| {
        candle_nn::linear(in_dim, out_dim, vb)
    })
}

/// As `candle_nn::linear_no_bias`: the layer of the tensor `weight`.
///
/// Calling it says that a stored `bias` is not wanted. It is refused where [`linear`] is.
pub fn linear_no_bias(in_dim: usize, out_dim: usize, vb: VarBuilder<'_>) -> Result<Linear> {
    load_plain(vb, in_dim == out_dim, |vb| {
        candle_nn::linear_no_bias(in_dim, out_dim, vb)
    })
}

fn load_plain(
    vb: VarBuilder<'_>,
    is_square: bool,
    load: impl FnOnce(VarBuilder<'_>) -> Result<candle_nn::Linear>,
) -> Result<Linear> {
    check_plain(&vb, is_square)?;
    let pairs = Pairs::by_name(&vb.pp("weight").prefix());
    Ok(Linear::try_from(load(vb)?)?.with_pairs(pairs))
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
