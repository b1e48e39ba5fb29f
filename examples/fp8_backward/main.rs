//! The backward pass of a linear layer, y = x · wᵀ + bias, with both of its products in FP8.
//!
//! Scales run along the sum of a product. dx = dy · w sums over the outputs, and dw = dyᵀ · x over the
//! tokens, so three of the four operands are transposes. A quantiser reads those in place.

#[path = "../common/mod.rs"]
mod common;

mod check;

use gemm_runtime::quantise::{Fp8Rule, QuantiseArgs, Quantiser, Recipe};
use gemm_runtime::{Buffer, Device, F8E4M3, Layout, Result, View, bf16, gemm_kernel};

gemm_kernel! {
    /// dx = dy · w
    struct InputGradient { precision: e4m3, scaling: block_1x128_128x128 }

    /// dw = dyᵀ · x
    struct WeightGradient { precision: e4m3 -> f32, scaling: block_1x128_1x128 }

    /// The sum of dy over the tokens. With K = 0, only the epilogue runs. Where a product of yours makes
    /// dy, give its epilogue the `col_sum` instead, and save this launch.
    struct BiasGradient {
        precision: bf16,
        epilogue: |_, dy: matrix<bf16>, dbias: &mut col_sum| { *dbias = dy; },
    }
}

struct Gradients {
    x: Buffer<bf16>,
    w: Buffer<f32>,
    bias: Buffer<f32>,
}

struct Backward {
    input: InputGradient,
    weight: WeightGradient,
    bias: BiasGradient,
    strips: Quantiser<bf16, F8E4M3>,
    squares: Quantiser<bf16, F8E4M3>,
}

impl Backward {
    fn load(device: &Device) -> Result<Self> {
        Ok(Self {
            input: InputGradient::load_lazy(device)?,
            weight: WeightGradient::load_lazy(device)?,
            bias: BiasGradient::load_lazy(device)?,
            strips: Quantiser::load(device, Recipe::Block1x128(Fp8Rule::Amax))?,
            squares: Quantiser::load(device, Recipe::Block128x128(Fp8Rule::Amax))?,
        })
    }

    /// `x` is `[tokens, inputs]`, `w` is `[outputs, inputs]`, and `dy` is `[tokens, outputs]`.
    fn launch(
        &self,
        device: &Device,
        [x, w, dy]: [View<'_, bf16>; 3],
        d: &mut Gradients,
    ) -> Result<()> {
        let (a, scale_a) = quantise(device, &self.strips, dy)?;
        let (b, scale_b) = quantise(device, &self.squares, w.t())?;
        self.input.launch(
            device,
            InputGradientArgs {
                a: a.view(),
                b: b.view().t(),
                scale_a: scale_a.scales(),
                scale_b: scale_b.scales(),
                out: d.x.view_mut(),
            },
        )?;

        let (a, scale_a) = quantise(device, &self.strips, dy.t())?;
        let (b, scale_b) = quantise(device, &self.strips, x.t())?;
        self.weight.launch(
            device,
            WeightGradientArgs {
                a: a.view(),
                b: b.view().t(),
                scale_a: scale_a.scales(),
                scale_b: scale_b.scales(),
                out: d.w.view_mut(),
            },
        )?;

        self.bias.launch(
            device,
            BiasGradientArgs {
                a: x.slice(.., ..0)?,
                b: w.slice(.., ..0)?.t(),
                dy,
                dbias: d.bias.view_mut(),
            },
        )
    }
}

/// Row-major elements and their scales, from an input in either layout.
fn quantise(
    device: &Device,
    quantiser: &Quantiser<bf16, F8E4M3>,
    input: View<'_, bf16, impl Layout>,
) -> Result<(Buffer<F8E4M3>, Buffer<f32>)> {
    let [down, across] = quantiser.recipe().scale_shape(input.rows(), input.cols());
    let mut elements = Buffer::zeros(device, input.rows(), input.cols())?;
    let mut scales = Buffer::zeros(device, down, across)?;
    let args = QuantiseArgs::new(input, elements.view_mut()).scales(scales.view_mut());
    quantiser.launch(device, args)?;
    Ok((elements, scales))
}

fn main() -> anyhow::Result<()> {
    let device = Device::auto()?;
    println!("device: {device}");
    check::run(
        &device,
        if device.stream().is_some() {
            [1000, 3072, 768]
        } else {
            check::SMALL
        },
    )
}
