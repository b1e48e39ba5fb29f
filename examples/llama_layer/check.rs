//! Runs each form of the layer on random data, and holds it to the textbook's layer in f64.

use anyhow::Result;
use gemm_runtime::quantise::{Fp8Rule, Recipe, host};
use gemm_runtime::{Buffer, Device, PackArgs};

use crate::common::Matrix;
use crate::{Tokens, Vectors, Weights, four_bits, fp8, plain};

const HEAD: usize = 128;
const GROUP: usize = 128;
/// The errors that rounding the activations leads to, over the size of the outputs.
const BF16_ERROR: f64 = 0.006;
const FP8_ERROR: f64 = 0.05;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    tokens: usize,
    width: usize,
    hidden: usize,
    /// The columns of k, and of v.
    kv: usize,
}

impl Sizes {
    pub const LLAMA_3_2_3B: Self = Self {
        tokens: 16,
        width: 3072,
        hidden: 8192,
        kv: 1024,
    };
    pub const SMALL: Self = Self {
        tokens: 5,
        width: 256,
        hidden: 384,
        kv: 128,
    };
}

pub fn all(device: &Device, sizes: Sizes) -> Result<()> {
    let case = Case::new(device, sizes);
    println!("the error of the residual and of QKV, by norm; every element is within its bound");
    println!("bf16:   {:.4?}", case.bf16()?);
    println!("FP8:    {:.4?}", case.fp8()?);
    println!("4 bits: {:.4?}", case.four_bits()?);
    Ok(())
}

struct Case<'a> {
    device: &'a Device,
    sizes: Sizes,
    attention: Matrix,
    residual: Matrix,
    gammas: [Matrix; 2],
    position: Vec<i32>,
    /// Of the pairs of one head.
    freq: Vec<f32>,
}

impl<'a> Case<'a> {
    fn new(device: &'a Device, sizes: Sizes) -> Self {
        let Sizes { tokens, width, .. } = sizes;
        let freq = |pair| 500_000_f32.powf(-2.0 * pair as f32 / HEAD as f32);
        Self {
            device,
            sizes,
            attention: Matrix::normal(1, [tokens, width], 0.0, 1.0),
            residual: Matrix::normal(2, [tokens, width], 0.0, 2.0),
            gammas: [3, 4].map(|seed| Matrix::normal(seed, [1, width], 1.0, 0.25)),
            position: Vec::from_iter((0..tokens as i32).map(|it| 37 * it + 1)),
            freq: Vec::from_iter((0..HEAD / 2).map(freq)),
        }
    }

    fn bf16(&self) -> Result<[f64; 2]> {
        let Sizes {
            tokens,
            width,
            hidden,
            ..
        } = self.sizes;
        let (w, exact) = self.weights(|it| Ok((it.upload(self.device)?, it)))?;
        let mut layer = plain::Layer::new(self.device, tokens, width, hidden)?;
        self.check(&exact, BF16_ERROR, |v, x| {
            layer.forward(self.device, &w, v, x)
        })
    }

    fn fp8(&self) -> Result<[f64; 2]> {
        let (
            Sizes {
                tokens,
                width,
                hidden,
                ..
            },
            device,
        ) = (self.sizes, self.device);
        let (w, exact) = self.weights(|it| {
            let (recipe, shape @ [n, k]) = (Recipe::Row(Fp8Rule::Amax), it.shape());
            let values = Vec::from_iter((0..n).flat_map(|row| it.row(row)).map(|&it| it as f32));
            let q = host::quantise(recipe, shape, &values, None)?;
            let values = host::dequantise(recipe, shape, &q.elements, &q.scales, None)?;
            let elements = Buffer::from_slice(device, n, k, &q.elements)?;
            let scales = Buffer::from_slice(device, n, 1, &q.scales)?;
            let exact = Matrix::from_fn(shape, |row, col| values[row * k + col].into());
            Ok((fp8::Scaled { elements, scales }, exact))
        })?;
        let mut layer = fp8::Layer::new(device, tokens, width, hidden)?;
        self.check(&exact, FP8_ERROR, |v, x| layer.forward(device, &w, v, x))
    }

    fn four_bits(&self) -> Result<[f64; 2]> {
        let (
            Sizes {
                tokens,
                width,
                hidden,
                ..
            },
            device,
        ) = (self.sizes, self.device);
        let mut layer = four_bits::Layer::new(device, tokens, width, hidden)?;
        let (w, exact) = self.weights(|it| {
            let [n, k] = it.shape();
            let scales = Matrix::normal(
                9,
                [n, k / GROUP],
                0.4 / (k as f64).sqrt(),
                0.05 / (k as f64).sqrt(),
            );
            let zero = |row: usize, group: usize| (7 + (row + group) % 3) as f64;
            let code = |row, col| {
                let steps = it.at(row, col) / scales.at(row, col / GROUP);
                (steps + zero(row, col / GROUP)).round().clamp(0.0, 15.0)
            };
            let bytes = |shape, value: &(dyn Fn(usize, usize) -> f64 + Sync)| {
                Matrix::from_fn(shape, value).upload_as(device, |it| it as u8)
            };
            let codes = bytes([n, k / 2], &|row, at| {
                code(row, 2 * at) + 16.0 * code(row, 2 * at + 1)
            })?;
            let (zeros, scale_b) = (bytes(scales.shape(), &zero)?, scales.upload(device)?);
            let stored = PackArgs::new(codes.view())
                .scale_b(scale_b.view())
                .zero_b(zeros.view());
            let weight =
                |row, col| (code(row, col) - zero(row, col / GROUP)) * scales.at(row, col / GROUP);
            Ok((layer.pack(device, stored)?, Matrix::from_fn([n, k], weight)))
        })?;
        self.check(&exact, BF16_ERROR, |v, x| layer.forward(device, &w, v, x))
    }

    /// Random weights, in the form that `store` gives them and with the values that it stands for.
    fn weights<T>(
        &self,
        store: impl Fn(Matrix) -> Result<(T, Matrix)>,
    ) -> Result<(Weights<T>, Weights<Matrix>)> {
        let Sizes {
            width, hidden, kv, ..
        } = self.sizes;
        let new =
            |seed, n, k: usize| store(Matrix::normal(seed, [n, k], 0.0, 1.0 / (k as f64).sqrt()));
        let (output, gate_up) = (new(5, width, width)?, new(6, 2 * hidden, width)?);
        let (down, qkv) = (new(7, width, hidden)?, new(8, width + 2 * kv, width)?);
        Ok((
            Weights {
                output: output.0,
                gate_up: gate_up.0,
                down: down.0,
                qkv: qkv.0,
            },
            Weights {
                output: output.1,
                gate_up: gate_up.1,
                down: down.1,
                qkv: qkv.1,
            },
        ))
    }

    fn check(
        &self,
        w: &Weights<Matrix>,
        allowed: f64,
        forward: impl FnOnce(&Vectors, &mut Tokens) -> gemm_runtime::Result<()>,
    ) -> Result<[f64; 2]> {
        let (
            Sizes {
                tokens, width, kv, ..
            },
            device,
        ) = (self.sizes, self.device);
        let mut freq = self.freq.repeat((width + kv) / HEAD);
        freq.resize(width / 2 + kv, 0.0);
        let vectors = Vectors {
            mlp_gamma: self.gammas[0].upload(device)?,
            qkv_gamma: self.gammas[1].upload(device)?,
            freq: Buffer::from_slice(device, 1, freq.len(), &freq)?,
        };
        let mut x = Tokens {
            attention: self.attention.upload(device)?,
            position: Buffer::from_slice(device, tokens, 1, &self.position)?,
            residual: self.residual.upload(device)?,
            qkv: Matrix::from_fn([tokens, width + 2 * kv], |_, _| f64::NAN).upload(device)?,
        };
        forward(&vectors, &mut x)?;
        let [residual, qkv] = self.exact(w);
        Ok([
            residual.check("the residual", &x.residual.to_vec()?, allowed)?,
            qkv.check("QKV", &x.qkv.to_vec()?, allowed)?,
        ])
    }

    /// The residual and QKV, with each norm before its product.
    fn exact(&self, w: &Weights<Matrix>) -> [Matrix; 2] {
        let Sizes {
            tokens,
            width,
            hidden,
            kv,
        } = self.sizes;
        let add =
            |a: &Matrix, b: Matrix| Matrix::from_fn(a.shape(), |i, j| a.at(i, j) + b.at(i, j));
        let norm = |x: &Matrix, gamma: &Matrix| {
            let rms = Vec::from_iter((0..tokens).map(|i| (x.mean_square(i) + 1e-5).sqrt()));
            Matrix::from_fn(x.shape(), |i, j| x.at(i, j) / rms[i] * gamma.at(0, j))
        };
        let h = add(&self.residual, self.attention.times_transpose(&w.output));
        let pairs = norm(&h, &self.gammas[0]).times_transpose(&w.gate_up);
        let gated = Matrix::from_fn([tokens, hidden], |i, j| {
            let (gate, up) = (pairs.at(i, 2 * j), pairs.at(i, 2 * j + 1));
            gate / (1.0 + (-gate).exp()) * up
        });
        let h = add(&h, gated.times_transpose(&w.down));
        let qkv = norm(&h, &self.gammas[1]).times_transpose(&w.qkv);
        let turned = Matrix::from_fn(qkv.shape(), |i, j| {
            let half = HEAD / 2;
            let (sin, cos) =
                (f64::from(self.position[i]) * f64::from(self.freq[j % half])).sin_cos();
            match j % HEAD < half {
                _ if j >= width + kv => qkv.at(i, j),
                true => qkv.at(i, j) * cos - qkv.at(i, j + half) * sin,
                false => qkv.at(i, j) * cos + qkv.at(i, j - half) * sin,
            }
        });
        [h, turned]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_matches_the_reference() -> Result<()> {
        all(&gemm_test_support::devices::named(), Sizes::SMALL)
    }

    #[test]
    fn even_the_loosest_check_finds_the_norms_swapped() -> Result<()> {
        let (
            device,
            Sizes {
                tokens,
                width,
                hidden,
                ..
            },
        ) = (Device::simulator(), Sizes::SMALL);
        let case = Case::new(&device, Sizes::SMALL);
        let (w, exact) = case.weights(|it| Ok((it.upload(&device)?, it)))?;
        let mut layer = plain::Layer::new(&device, tokens, width, hidden)?;
        let [qkv_gamma, mlp_gamma] = case.gammas.each_ref().map(|it| it.upload(&device).unwrap());
        let outcome = case.check(&exact, FP8_ERROR, |v, x| {
            let freq = Buffer::from_slice(&device, 1, v.freq.cols(), &v.freq.to_vec()?)?;
            layer.forward(
                &device,
                &w,
                &Vectors {
                    mlp_gamma,
                    qkv_gamma,
                    freq,
                },
                x,
            )
        });
        assert!(outcome.unwrap_err().to_string().contains("is off"));
        Ok(())
    }
}
