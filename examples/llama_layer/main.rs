//! All of a Llama layer from one attention to the next, in four launches: the output projection, the
//! two products of the MLP, and the next layer's QKV. Their epilogues do the rest.
//!
//! An RMSNorm is split between two launches. The first writes h · gamma and each row's sum of h². The
//! second multiplies its accumulators by that row's 1 / rms, which commutes with the product.
//!
//! Start with `plain.rs`. `fp8.rs` and `four_bits.rs` are the same layer for quantised weights.
//! On a GPU, build it with `--release`: the check makes and quantises 100 million weights.

#[path = "../common/mod.rs"]
mod common;

mod check;
mod four_bits;
mod fp8;
mod plain;

use anyhow::Result;
use gemm_runtime::{Buffer, Device, bf16};

use check::Sizes;

/// A model's linear layers, each `[N, K]`.
struct Weights<T> {
    output: T,
    /// Rows of the gate and of the up projection alternate, as `Layer::pair` leaves them.
    gate_up: T,
    down: T,
    /// q, k and v, as `Layer::stack` leaves them.
    qkv: T,
}

/// A layer's other parameters.
struct Vectors {
    /// The weights of the norm before the MLP, and of that before QKV.
    mlp_gamma: Buffer<bf16>,
    qkv_gamma: Buffer<bf16>,
    /// RoPE's frequency for each pair of QKV's columns. It is 0 for v, which is then not rotated.
    freq: Buffer<f32>,
}

/// What passes between the layer and attention, with a row for each token.
struct Tokens {
    attention: Buffer<bf16>,
    position: Buffer<i32>,
    /// The layer reads it, and then overwrites it.
    residual: Buffer<bf16>,
    qkv: Buffer<bf16>,
}

fn main() -> Result<()> {
    let device = Device::auto()?;
    let sizes = match device.stream() {
        Some(_) => Sizes::LLAMA_3_2_3B,
        None => Sizes::SMALL,
    };
    println!("device: {device}\n{sizes:?}");
    check::all(&device, sizes)
}
