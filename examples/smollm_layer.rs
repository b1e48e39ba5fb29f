//! Multiplies token embeddings by a real layer of SmolLM2-135M-Instruct, and checks every element.

use anyhow::{Context, Result, bail};
use gemm_check::{Matrix, Tolerance, compare};
use gemm_runtime::{Buffer, Device, bf16, gemm_kernel};
use safetensors::{Dtype, SafeTensors};

gemm_kernel! {
    /// y = x · wᵀ, with `w` as PyTorch's `nn.Linear` stores it.
    pub struct Linear {
        precision: bf16,
    }
}

const LAYER: &str = "model.layers.0.mlp.gate_proj.weight";
const EMBEDDINGS: &str = "model.embed_tokens.weight";
const TOKENS: usize = 500;

const USAGE: &str = "give the path of the model's weights:

  pip install huggingface_hub
  hf download HuggingFaceTB/SmolLM2-135M-Instruct model.safetensors --local-dir smollm
  cargo run --release --example smollm_layer -- smollm/model.safetensors";

fn main() -> Result<()> {
    let path = std::env::args().nth(1).context(USAGE)?;
    let file = std::fs::read(&path).with_context(|| format!("cannot read {path}"))?;
    let model = SafeTensors::deserialize(&file)
        .with_context(|| format!("{path} is not a whole safetensors file"))?;

    let (w_host, [n, k]) = matrix(&model, LAYER)?;
    let (embeddings, _) = matrix(&model, EMBEDDINGS)?;
    let x_host = embeddings
        .get(..TOKENS * k)
        .context("the embedding table is too small")?;

    let device = Device::auto()?;
    println!("device: {device}");
    let x = Buffer::from_slice(&device, TOKENS, k, x_host)?;
    let w = Buffer::from_slice(&device, n, k, &w_host)?;
    let mut y = Buffer::<bf16>::zeros(&device, TOKENS, n)?;

    let linear = Linear::load(&device)?;
    linear.launch(
        &device,
        LinearArgs {
            a: x.view(),
            b: w.view().t(),
            out: y.view_mut(),
        },
    )?;

    let outcome = compare(
        Matrix::new(x_host, TOKENS, k)?,
        Matrix::new(&w_host, n, k)?.t(),
        Matrix::new(&y.to_vec()?, TOKENS, n)?,
        Tolerance::Bound,
    )?;
    println!("{TOKENS} token embeddings times {LAYER} [{n}, {k}]");
    println!(
        "all {} elements match the f64 reference; the worst error is {:.3} of its bound",
        TOKENS * n,
        outcome.worst_error
    );
    Ok(())
}

fn matrix(model: &SafeTensors<'_>, name: &str) -> Result<(Vec<bf16>, [usize; 2])> {
    let tensor = model.tensor(name)?;
    let (Dtype::BF16, &[rows, cols]) = (tensor.dtype(), tensor.shape()) else {
        bail!(
            "{name} is {} {:?}, and not a BF16 matrix",
            tensor.dtype(),
            tensor.shape()
        );
    };
    let elements = tensor
        .data()
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(bf16::from_le_bytes);
    Ok((elements.collect(), [rows, cols]))
}
