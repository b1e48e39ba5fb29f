//! The layer in FP8, with a scale for each row of the weights and each 128 columns of the activations.
//!
//! The epilogues are those of bf16, and the arrow in `scaling` quantises their results for the next
//! product. Only attention's output needs a launch for that.

use gemm_runtime::quantise::{Fp8Rule, QuantiseArgs, Quantiser, Recipe};
use gemm_runtime::{Buffer, Device, F8E4M3, Result, bf16, gemm_kernel};

use crate::{Tokens, Vectors, Weights};

gemm_kernel! {
    struct AddNorm {
        precision: e4m3 -> e4m3,
        scaling: block_1x128 * row -> block_1x128,
        epilogue: |acc, residual: matrix<bf16>, gamma: per_col<bf16>, h: &mut matrix<bf16>, squares: &mut row_sum| {
            let x = acc + residual;
            *h = x;
            *squares = x * x;
            x * gamma
        },
    }

    struct GateUp {
        precision: e4m3 -> e4m3,
        scaling: block_1x128 * row -> block_1x128,
        epilogue: |[gate, up], squares: per_row<f32>, width: scalar| {
            let r = rsqrt(squares / width + 1e-5);
            silu(r * gate) * (r * up)
        },
    }

    struct Qkv {
        precision: e4m3,
        scaling: block_1x128 * row,
        pair_distance: 64,
        epilogue: |[x, y], squares: per_row<f32>, width: scalar, position: per_row<i32>, freq: per_col<f32>| {
            let r = rsqrt(squares / width + 1e-5);
            let angle = position * freq;
            [r * (x * cos(angle) - y * sin(angle)), r * (x * sin(angle) + y * cos(angle))]
        },
    }
}

pub struct Scaled {
    pub elements: Buffer<F8E4M3>,
    pub scales: Buffer<f32>,
}

fn activations(device: &Device, tokens: usize, columns: usize) -> Result<Scaled> {
    let elements = Buffer::zeros(device, tokens, columns)?;
    let scales = Buffer::zeros(device, tokens, columns.div_ceil(128))?;
    Ok(Scaled { elements, scales })
}

/// The kernels, and what passes between them. One serves every layer of a model.
pub struct Layer {
    add_norm: AddNorm,
    gate_up: GateUp,
    qkv: Qkv,
    quantiser: Quantiser<bf16, F8E4M3>,
    attention: Scaled,
    /// The residual before the MLP.
    middle: Buffer<bf16>,
    squares: Buffer<f32>,
    normed: Scaled,
    hidden: Scaled,
}

impl Layer {
    pub fn new(device: &Device, tokens: usize, width: usize, hidden: usize) -> Result<Self> {
        Ok(Self {
            add_norm: AddNorm::load_lazy(device)?,
            gate_up: GateUp::load_lazy(device)?,
            qkv: Qkv::load_lazy(device)?,
            quantiser: Quantiser::load(device, Recipe::Block1x128(Fp8Rule::Amax))?,
            attention: activations(device, tokens, width)?,
            middle: Buffer::zeros(device, tokens, width)?,
            squares: Buffer::zeros(device, tokens, 1)?,
            normed: activations(device, tokens, width)?,
            hidden: activations(device, tokens, hidden)?,
        })
    }

    /// It allocates nothing and waits for nothing, so a CUDA graph can capture it.
    pub fn forward(
        &mut self,
        device: &Device,
        w: &Weights<Scaled>,
        v: &Vectors,
        x: &mut Tokens,
    ) -> Result<()> {
        let width = x.residual.cols() as f32;
        let args = QuantiseArgs::new(x.attention.view(), self.attention.elements.view_mut());
        self.quantiser
            .launch(device, args.scales(self.attention.scales.view_mut()))?;
        self.add_norm.launch(
            device,
            AddNormArgs {
                a: self.attention.elements.view(),
                scale_a: self.attention.scales.scales(),
                b: w.output.elements.view().t(),
                scale_b: w.output.scales.scales(),
                residual: x.residual.view(),
                gamma: v.mlp_gamma.view(),
                h: self.middle.view_mut(),
                squares: self.squares.view_mut(),
                out: self.normed.elements.view_mut(),
                scale_out: self.normed.scales.view_mut().into(),
            },
        )?;
        self.gate_up.launch(
            device,
            GateUpArgs {
                a: self.normed.elements.view(),
                scale_a: self.normed.scales.scales(),
                b: w.gate_up.elements.view().t(),
                scale_b: w.gate_up.scales.scales(),
                squares: self.squares.view(),
                width,
                out: self.hidden.elements.view_mut(),
                scale_out: self.hidden.scales.view_mut().into(),
            },
        )?;
        self.add_norm.launch(
            device,
            AddNormArgs {
                a: self.hidden.elements.view(),
                scale_a: self.hidden.scales.scales(),
                b: w.down.elements.view().t(),
                scale_b: w.down.scales.scales(),
                residual: self.middle.view(),
                gamma: v.qkv_gamma.view(),
                h: x.residual.view_mut(),
                squares: self.squares.view_mut(),
                out: self.normed.elements.view_mut(),
                scale_out: self.normed.scales.view_mut().into(),
            },
        )?;
        self.qkv.launch(
            device,
            QkvArgs {
                a: self.normed.elements.view(),
                scale_a: self.normed.scales.scales(),
                b: w.qkv.elements.view().t(),
                scale_b: w.qkv.scales.scales(),
                squares: self.squares.view(),
                width,
                position: x.position.view(),
                freq: v.freq.view(),
                out: x.qkv.view_mut(),
            },
        )
    }
}
