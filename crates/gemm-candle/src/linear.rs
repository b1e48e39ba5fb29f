//! A linear layer.

use std::fmt;
use std::sync::Arc;

use candle_core::{DType, Error, Module, Result, Tensor, bail};
use gemm_runtime::checkpoint::tools::Pairs;
use gemm_runtime::quantise::{
    Fp8Rule, MxRule, Narrow, QuantiseArgs, Recipe, ScaleLayout, Wide, host,
};
use gemm_runtime::{AnyScales, AnyView, Args, E2M1x2, E8M0, F8E4M3, bf16, f16};

use crate::checks::{borrowable, check_bias, expect_device, expect_dims, expect_dtype, matrix};
use crate::kernels::Kernels;
use crate::packed::Product;
use crate::{Element, Input, Output};

/// y = x · wᵀ + bias, in place of `candle_nn::Linear` for inference: its output has no gradient.
///
/// `x` is `[.., K]` and y is `[.., N]`. The bias is added before the one rounding. `x` is copied
/// only if [`Input::rows`] could not borrow it. Clones share the weights, and all layers of a device
/// share their kernels, each of which is compiled at the first launch that needs it.
#[derive(Clone)]
pub struct Linear {
    pub(crate) weights: Weights,
    bias: Option<Tensor>,
    pub(crate) kernels: Arc<Kernels>,
    /// What its checkpoint says of a gate and an up projection in it.
    pub(crate) pairs: Pairs,
}

/// What [`Linear::quantise`] makes of the weights. Activations keep their 16 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Format {
    /// e4m3, with an f32 scale for each output.
    Fp8,
    /// e2m1, with a power of two for each 32 inputs of an output, by the OCP specification's rule.
    Mxfp4,
}

#[derive(Clone)]
pub struct Weights {
    pub elements: Tensor,
    pub scales: Option<Tensor>,
    pub k: usize,
    /// The type of `x` and the output.
    pub dtype: DType,
    pub launch: Launch,
}

/// What multiplies by them, with the function for their types.
#[derive(Clone)]
pub enum Launch {
    Stored(fn(&Linear, &Tensor) -> Result<Tensor>),
    Packed(
        Arc<Product>,
        fn(&Linear, &Product, &Tensor) -> Result<Tensor>,
    ),
}

impl Linear {
    /// `weight` is `[N, K]` and `bias` is `[N]`, both of `BF16`, `F16`, `F32` or `F64`, as `x` then is.
    /// Any layer's bias may also be `F32`.
    pub fn new(weight: Tensor, bias: Option<Tensor>) -> Result<Self> {
        let (_, k) = matrix(&weight)?;
        let dtype = weight.dtype();
        let launch = match dtype {
            DType::BF16 => launch::<bf16, bf16, f32>,
            DType::F16 => launch::<f16, f16, f32>,
            DType::F32 => launch::<f32, f32, f32>,
            DType::F64 => launch::<f64, f64, f32>,
            _ => bail!(
                "`weight` is {dtype:?}, and needs to be BF16, F16, F32 or F64: quantised weights \
                 go to `Linear::fp8` or `Linear::mxfp4`"
            ),
        };
        let weights = Weights {
            elements: weight,
            scales: None,
            k,
            dtype,
            launch: Launch::Stored(launch),
        };
        Self::load(weights, bias)
    }

    /// FP8 weights as a checkpoint has them, for `BF16` activations and bias.
    ///
    /// `weight` is `F8E4M3` `[N, K]`. `scales` multiply it, and are `F32`, `BF16` or `F16`: one value,
    /// `[N]`, `[N, 1]`, or `[⌈N/128⌉, ⌈K/128⌉]`.
    pub fn fp8(weight: Tensor, scales: Tensor, bias: Option<Tensor>) -> Result<Self> {
        Self::fp8_for::<bf16>(DType::BF16, weight, scales, bias)
    }

    /// MXFP4 weights as a checkpoint has them, for `BF16` activations and bias.
    ///
    /// `blocks` are `U8` `[N, K/2]` or `[N, K/32, 16]`. `scales` are `U8` or `F8E8M0` `[N, ⌈K/32⌉]`.
    pub fn mxfp4(blocks: Tensor, scales: Tensor, bias: Option<Tensor>) -> Result<Self> {
        Self::mxfp4_for::<bf16>(DType::BF16, blocks, scales, bias)
    }

    /// This layer of `BF16` or `F16` weights with narrower ones, which are made on its device.
    /// MXFP4 needs an even K. [`pack`](Self::pack) the result, unless you need its tensors.
    pub fn quantise(&self, format: Format) -> Result<Self> {
        let layer = match self.weight().dtype() {
            _ if matches!(self.weights.launch, Launch::Packed(..)) => {
                bail!("the weights are quantised already")
            }
            DType::BF16 => self.quantise_from::<bf16>(format),
            DType::F16 => self.quantise_from::<f16>(format),
            other => bail!("`weight` is {other:?}, and needs to be BF16 or F16 to be quantised"),
        };
        Ok(layer?.with_pairs(self.pairs))
    }

    /// The weights as they are stored: `[N, K]`, or for MXFP4 `[N, K/2]`. No tensor holds
    /// [packed](Self::pack) weights, so for those it is an empty one of `[N, 0]`.
    pub fn weight(&self) -> &Tensor {
        &self.weights.elements
    }

    /// The scales of quantised weights, unless those are packed.
    pub fn scales(&self) -> Option<&Tensor> {
        self.weights.scales.as_ref()
    }

    /// The bias.
    pub fn bias(&self) -> Option<&Tensor> {
        self.bias.as_ref()
    }

    fn fp8_for<T: Element>(
        dtype: DType,
        weight: Tensor,
        scales: Tensor,
        bias: Option<Tensor>,
    ) -> Result<Self> {
        expect_dtype("weight", &weight, &[DType::F8E4M3])?;
        let (n, k) = matrix(&weight)?;
        let blocks = [n.div_ceil(128), k.div_ceil(128)];
        let dims = scales.dims();
        if scales.elem_count() != 1 && dims != [n] && dims != [n, 1] && dims != blocks {
            bail!("`scales` is {dims:?}, and needs to be one value, [{n}], [{n}, 1] or {blocks:?}");
        }
        let launch = match scales.dtype() {
            DType::F32 => launch::<T, F8E4M3, f32>,
            DType::BF16 => launch::<T, F8E4M3, bf16>,
            DType::F16 => launch::<T, F8E4M3, f16>,
            other => bail!("`scales` is {other:?}, and needs to be F32, BF16 or F16"),
        };
        let weights = Weights {
            elements: weight,
            scales: Some(scales),
            k,
            dtype,
            launch: Launch::Stored(launch),
        };
        Self::load(weights, bias)
    }

    fn mxfp4_for<T: Element>(
        dtype: DType,
        blocks: Tensor,
        scales: Tensor,
        bias: Option<Tensor>,
    ) -> Result<Self> {
        expect_dtype("blocks", &blocks, &[DType::U8])?;
        expect_dtype("scales", &scales, &[DType::U8, DType::F8E8M0])?;
        let (n, bytes) = match *blocks.dims() {
            [n, bytes] => (n, bytes),
            [n, count, 16] => (n, count * 16),
            ref dims => bail!("`blocks` is {dims:?}, and needs to be [N, K/2] or [N, K/32, 16]"),
        };
        expect_dims("scales", &scales, &[n, bytes.div_ceil(16)])?;
        let weights = Weights {
            elements: blocks.flatten_from(1)?,
            scales: Some(scales),
            k: 2 * bytes,
            dtype,
            launch: Launch::Stored(launch::<T, E2M1x2, E8M0>),
        };
        Self::load(weights, bias)
    }

    pub(crate) fn load(mut weights: Weights, bias: Option<Tensor>) -> Result<Self> {
        let kernels = Kernels::of(weights.elements.device())?;
        if let Some(scales) = &weights.scales {
            expect_device("scales", scales, &kernels)?;
        }
        if let Some(bias) = &bias {
            check_bias(bias, weights.elements.dim(0)?, weights.dtype, &kernels)?;
        }
        weights.elements = borrowable(&weights.elements)?;
        weights.scales = weights.scales.as_ref().map(borrowable).transpose()?;
        Ok(Self {
            weights,
            bias: bias.as_ref().map(borrowable).transpose()?,
            kernels,
            pairs: Pairs::Unstated,
        })
    }

    pub(crate) fn with_pairs(self, pairs: Pairs) -> Self {
        Self { pairs, ..self }
    }

    pub(crate) fn check_input(&self, x: &Tensor) -> Result<()> {
        let Weights { k, dtype, .. } = self.weights;
        expect_device("x", x, &self.kernels)?;
        expect_dtype("x", x, &[dtype])?;
        if x.dims().last() != Some(&k) {
            bail!("`x` is {:?}, and needs to be [.., {k}]", x.dims());
        }
        Ok(())
    }

    fn quantise_from<T>(&self, format: Format) -> Result<Self>
    where
        T: Element + Wide + candle_core::WithDType,
    {
        let (Weights { k, dtype, .. }, bias) = (&self.weights, self.bias.clone());
        match format {
            Format::Fp8 => {
                let recipe = Recipe::Row(Fp8Rule::Amax);
                let (weight, scales) = self.narrowed::<T, F8E4M3, f32>(recipe, *k)?;
                Self::fp8_for::<T>(*dtype, weight, scales, bias)
            }
            Format::Mxfp4 if k % 2 == 1 => bail!("K is {k}, and needs to be even for MXFP4"),
            Format::Mxfp4 => {
                let recipe = Recipe::Mx(MxRule::Ocp, ScaleLayout::Strided);
                let (blocks, scales) = self.narrowed::<T, E2M1x2, E8M0>(recipe, k / 2)?;
                Self::mxfp4_for::<T>(*dtype, blocks, scales, bias)
            }
        }
    }

    /// The quantised weights, which have `cols` columns, and their scales.
    fn narrowed<T, W, S>(&self, recipe: Recipe, cols: usize) -> Result<(Tensor, Tensor)>
    where
        T: Element + Wide + candle_core::WithDType,
        W: Element + Narrow,
        S: Element,
    {
        let (weight, device) = (self.weight(), &self.kernels.candle);
        let (n, k) = weight.dims2()?;
        let grid = recipe.scale_shape(n, k);
        if device.is_cpu() {
            // The host gives the same bytes as the simulator would, and far sooner.
            let values = weight.flatten_all()?.to_vec1::<T>()?;
            let made =
                host::quantise::<W, S>(recipe, [n, k], &values, None).map_err(Error::wrap)?;
            let elements: &[W::Stored] = bytemuck::cast_slice(&made.elements);
            let scales: &[S::Stored] = bytemuck::cast_slice(&made.scales);
            return Ok((
                Tensor::from_slice(elements, (n, cols), device)?,
                Tensor::from_slice(scales, &grid, device)?,
            ));
        }
        let wide = Input::<T>::rows(weight)?;
        let mut elements = Output::<W>::new((n, cols), device)?;
        let mut scales = Output::<S>::new(&grid, device)?;
        let args = QuantiseArgs::new(wide.view(), elements.view_mut()).scales(scales.view_mut());
        let quantiser = self.kernels.quantiser(recipe)?;
        quantiser
            .launch(&self.kernels.device, args)
            .map_err(Error::wrap)?;
        Ok((elements.into_tensor()?, scales.into_tensor()?))
    }
}

impl Module for Linear {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.check_input(x)?;
        match &self.weights.launch {
            Launch::Stored(launch) => launch(self, &borrowable(x)?),
            Launch::Packed(product, launch) => launch(self, product, &borrowable(x)?),
        }
    }
}

/// For activations of `T`, and weights of `W` with any scales of `S`.
fn launch<T: Element, W: Element, S: Element>(layer: &Linear, x: &Tensor) -> Result<Tensor> {
    let w = Input::<W>::rows(layer.weight())?;
    let scales = layer.scales().map(Input::<S>::rows).transpose()?;
    // A vector is borrowed as one row, and scales have a row for each output.
    let is_vector = layer.scales().is_some_and(|it| it.rank() == 1);
    let scales = scales.as_ref().map(|it| {
        if is_vector {
            it.scales().t()
        } else {
            it.scales()
        }
    });
    let Kernels { device, matmul, .. } = &*layer.kernels;
    let b = (w.view().t().into(), scales.map(Into::into));
    apply::<T>(layer, x, b, |args| matmul.launch(device, args))
}

pub fn launch_packed<T: Element>(layer: &Linear, product: &Product, x: &Tensor) -> Result<Tensor> {
    let (b, device) = ((product.b.view().into(), None), &layer.kernels.device);
    apply::<T>(layer, x, b, |args| product.kernel.launch(device, args))
}

/// Has `launch` compute the layer, from these weights and any scales of theirs.
fn apply<T: Element>(
    layer: &Linear,
    x: &Tensor,
    (b, scales): (AnyView<'_>, Option<AnyScales<'_>>),
    launch: impl FnOnce(Args<'_>) -> gemm_runtime::Result<()>,
) -> Result<Tensor> {
    let mut dims = x.dims().to_vec();
    dims[x.rank() - 1] = layer.weight().dim(0)?;
    let (mut y, x) = (Output::<T>::new(dims, x.device())?, Input::<T>::rows(x)?);
    let (single, own) = match layer.bias() {
        Some(bias) if bias.dtype() == DType::F32 => (Some(Input::<f32>::rows(bias)?), None),
        bias => (None, bias.map(Input::<T>::rows).transpose()?),
    };
    let bias: Option<AnyView<'_>> =
        (single.as_ref().map(|it| it.view().into())).or(own.as_ref().map(|it| it.view().into()));

    let mut args = Args::new(x.view(), b, y.view_mut());
    if let Some(scales) = scales {
        args = args.scale_b(scales);
    }
    if let Some(bias) = bias {
        args = args.input("bias", bias);
    }
    launch(args).map_err(Error::wrap)?;
    y.into_tensor()
}

/// The same layer, over the same tensors.
impl TryFrom<candle_nn::Linear> for Linear {
    type Error = Error;

    fn try_from(layer: candle_nn::Linear) -> Result<Self> {
        Self::new(layer.weight().clone(), layer.bias().cloned())
    }
}

impl fmt::Debug for Linear {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (n, k) = (self.weight().dims()[0], self.weights.k);
        if let Launch::Packed(product, _) = &self.weights.launch {
            return write!(f, "Linear({k} to {n}, {})", product.kernel.spec());
        }
        let (x, w) = (self.weights.dtype, self.weight().dtype());
        write!(f, "Linear({k} to {n}, {x:?} by {w:?}")?;
        if let Some(scales) = self.scales() {
            write!(f, " with {:?} scales", scales.dims())?;
        }
        f.write_str(if self.bias.is_some() {
            ", and a bias)"
        } else {
            ")"
        })
    }
}
