//! The layer in bf16.

use gemm_runtime::{Buffer, Device, Result, bf16, gemm_kernel};

use crate::{Tokens, Vectors, Weights};

gemm_kernel! {
    /// The output and down projections. Each adds the residual, and starts the next norm.
    struct AddNorm {
        precision: bf16,
        epilogue: |acc, residual: matrix<bf16>, gamma: per_col<bf16>, h: &mut matrix<bf16>, squares: &mut row_sum| {
            let x = acc + residual;
            *h = x;
            *squares = x * x;
            x * gamma
        },
    }

    /// Finishes a norm, and applies SwiGLU.
    struct GateUp {
        precision: bf16,
        epilogue: |[gate, up], squares: per_row<f32>, width: scalar| {
            let r = rsqrt(squares / width + 1e-5);
            silu(r * gate) * (r * up)
        },
    }

    /// Finishes a norm, and applies RoPE to heads of 128.
    struct Qkv {
        precision: bf16,
        pair_distance: 64,
        epilogue: |[x, y], squares: per_row<f32>, width: scalar, position: per_row<i32>, freq: per_col<f32>| {
            let r = rsqrt(squares / width + 1e-5);
            let angle = position * freq;
            [r * (x * cos(angle) - y * sin(angle)), r * (x * sin(angle) + y * cos(angle))]
        },
    }
}

/// The kernels, and what passes between them. One serves every layer of a model.
pub struct Layer {
    add_norm: AddNorm,
    gate_up: GateUp,
    qkv: Qkv,
    /// The residual before the MLP.
    middle: Buffer<bf16>,
    squares: Buffer<f32>,
    normed: Buffer<bf16>,
    hidden: Buffer<bf16>,
}

impl Layer {
    pub fn new(device: &Device, tokens: usize, width: usize, hidden: usize) -> Result<Self> {
        Ok(Self {
            add_norm: AddNorm::load_lazy(device)?,
            gate_up: GateUp::load_lazy(device)?,
            qkv: Qkv::load_lazy(device)?,
            middle: Buffer::zeros(device, tokens, width)?,
            squares: Buffer::zeros(device, tokens, 1)?,
            normed: Buffer::zeros(device, tokens, width)?,
            hidden: Buffer::zeros(device, tokens, hidden)?,
        })
    }

    /// It allocates nothing and waits for nothing, so a CUDA graph can capture it.
    pub fn forward(
        &mut self,
        device: &Device,
        w: &Weights<Buffer<bf16>>,
        v: &Vectors,
        x: &mut Tokens,
    ) -> Result<()> {
        let width = x.residual.cols() as f32;
        self.add_norm.launch(
            device,
            AddNormArgs {
                a: x.attention.view(),
                b: w.output.view().t(),
                residual: x.residual.view(),
                gamma: v.mlp_gamma.view(),
                h: self.middle.view_mut(),
                squares: self.squares.view_mut(),
                out: self.normed.view_mut(),
            },
        )?;
        self.gate_up.launch(
            device,
            GateUpArgs {
                a: self.normed.view(),
                b: w.gate_up.view().t(),
                squares: self.squares.view(),
                width,
                out: self.hidden.view_mut(),
            },
        )?;
        self.add_norm.launch(
            device,
            AddNormArgs {
                a: self.hidden.view(),
                b: w.down.view().t(),
                residual: self.middle.view(),
                gamma: v.qkv_gamma.view(),
                h: x.residual.view_mut(),
                squares: self.squares.view_mut(),
                out: self.normed.view_mut(),
            },
        )?;
        self.qkv.launch(
            device,
            QkvArgs {
                a: self.normed.view(),
                b: w.qkv.view().t(),
                squares: self.squares.view(),
                width,
                position: x.position.view(),
                freq: v.freq.view(),
                out: x.qkv.view_mut(),
            },
        )
    }
}
