//! A language model's cross-entropy loss, in one launch that never stores the logits.
//!
//! A token's loss is the logsumexp of its logits, less the logit of its target. The launch writes those two
//! numbers for each token. In bf16, the logits of 4,096 tokens of Llama 3 would take a gigabyte.

#[path = "../common/mod.rs"]
mod common;

mod check;

use gemm_runtime::{Buffer, Device, Result, bf16, gemm_kernel};

gemm_kernel! {
    /// The closure has no final value, so there is no `out`.
    struct CrossEntropy {
        precision: bf16,
        epilogue: |logit, target: per_row<i32>, total: &mut row_logsumexp, picked: &mut row_sum| {
            *total = logit;
            *picked = if col_index == target { logit } else { 0.0 };
        },
    }
}

/// The loss of each token. `x` is `[tokens, width]`, and `head` is `[vocabulary, width]`.
fn losses(
    device: &Device,
    x: &Buffer<bf16>,
    head: &Buffer<bf16>,
    target: &Buffer<i32>,
) -> Result<Vec<f32>> {
    let mut total = Buffer::zeros(device, x.rows(), 1)?;
    let mut picked = Buffer::zeros(device, x.rows(), 1)?;
    CrossEntropy::load_lazy(device)?.launch(
        device,
        CrossEntropyArgs {
            a: x.view(),
            b: head.view().t(),
            target: target.view(),
            total: total.view_mut(),
            picked: picked.view_mut(),
        },
    )?;
    let pairs = total.to_vec()?.into_iter().zip(picked.to_vec()?);
    Ok(pairs.map(|(total, picked)| total - picked).collect())
}

fn main() -> anyhow::Result<()> {
    let device = Device::auto()?;
    println!("device: {device}");
    check::run(
        &device,
        if device.stream().is_some() {
            [200, 49152, 576]
        } else {
            check::SMALL
        },
    )
}
