//! Computes the loss of random data, and holds it to the softmax in f64.

use anyhow::Result;
use gemm_runtime::Device;

use crate::common::Matrix;

/// Tokens, the vocabulary and the width.
pub const SMALL: [usize; 3] = [21, 1003, 72];
const F32_ERROR: f64 = 1e-5;

pub fn run(device: &Device, [tokens, vocabulary, width]: [usize; 3]) -> Result<()> {
    // Some logits are over 89, whose exponential no f32 holds.
    let x = Matrix::normal(1, [tokens, width], 0.0, 30.0);
    let head = Matrix::normal(2, [vocabulary, width], 0.0, 1.0 / (width as f64).sqrt());
    // They run from the first column to the last.
    let target = Matrix::from_fn([tokens, 1], |i, _| {
        (i * (vocabulary - 1) / (tokens - 1)) as f64
    });
    let targets = target.upload_as(device, |it| it as i32)?;
    let losses = crate::losses(device, &x.upload(device)?, &head.upload(device)?, &targets)?;

    let logits = x.times_transpose(&head);
    let exact = Matrix::from_fn([1, tokens], |_, i| {
        let total: f64 = logits.row(i).iter().map(|it| it.exp()).sum();
        -(logits.at(i, target.at(i, 0) as usize).exp() / total).ln()
    });
    let error = exact.check("the loss", &losses, F32_ERROR)?;
    println!(
        "the losses of {tokens} tokens over {vocabulary} words match f64, to {error:.1e} by norm"
    );
    Ok(())
}

#[test]
fn the_losses_match_the_reference() -> Result<()> {
    run(&gemm_test_support::devices::named(), SMALL)
}
