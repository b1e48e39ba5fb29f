//! Runs the backward pass on random data, and holds it to the gradients in f64.

use anyhow::Result;
use gemm_runtime::{Buffer, Device, bf16};

use crate::common::Matrix;
use crate::{Backward, Gradients};

/// Tokens, outputs and inputs. Each ends within a block.
pub const SMALL: [usize; 3] = [150, 136, 72];
/// e4m3 has three bits of fraction, which leaves a product of two such operands about 4% off.
const FP8_ERROR: f64 = 0.05;
const F32_ERROR: f64 = 1e-6;

pub fn run(device: &Device, [tokens, outputs, inputs]: [usize; 3]) -> Result<()> {
    let x = Matrix::normal(1, [tokens, inputs], 0.0, 1.0);
    let w = Matrix::normal(2, [outputs, inputs], 0.0, 0.02);
    let dy = Matrix::normal(3, [tokens, outputs], 0.0, 1e-6);
    let mut d = Gradients {
        x: x.upload_as(device, |_| bf16::NAN)?,
        w: w.upload_as(device, |_| f32::NAN)?,
        bias: Buffer::from_slice(device, 1, outputs, &vec![f32::NAN; outputs])?,
    };
    let buffers = [x.upload(device)?, w.upload(device)?, dy.upload(device)?];
    Backward::load(device)?.launch(device, buffers.each_ref().map(|it| it.view()), &mut d)?;

    let t = |it: &Matrix| Matrix::from_fn([it.shape()[1], it.shape()[0]], |i, j| it.at(j, i));
    let dbias = Matrix::from_fn([1, outputs], |_, j| (0..tokens).map(|i| dy.at(i, j)).sum());
    println!(
        "{tokens} tokens, {inputs} inputs and {outputs} outputs; every element is within its bound\n\
         by norm, the error of dx is {:.3}, of dw {:.3}, and of the bias's gradient {:.1e}",
        dy.times_transpose(&t(&w))
            .check("dx", &d.x.to_vec()?, FP8_ERROR)?,
        t(&dy)
            .times_transpose(&t(&x))
            .check("dw", &d.w.to_vec()?, FP8_ERROR)?,
        dbias.check("the bias's gradient", &d.bias.to_vec()?, F32_ERROR)?,
    );
    Ok(())
}

#[test]
fn the_gradients_match_the_reference() -> Result<()> {
    run(&gemm_test_support::devices::named(), SMALL)
}
