//! A layer like gpt-oss's with random MXFP4 weights: on the host, on a device, and in f64.
//!
//! For real weights, `Checkpoint::experts` gives the declaration and uploads them.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use gemm_runtime::experts::{
    Activation, Experts, ExpertsArgs, ExpertsSpec, Projection, ProjectionView, Routing,
};
use gemm_runtime::{Buffer, Device, E2M1x2, E8M0, PackArgs, Packed, Spec, bf16};
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{Rng, RngExt, SeedableRng};
use rayon::prelude::*;

const MX_BLOCK: usize = 32;
const TOP_K: usize = 4;
const PROJECTIONS: [Projection; 2] = [Projection::GateUp, Projection::Down];

/// The layer on the host. An expert's hidden layer is as wide as the model.
pub struct Model {
    pub experts: usize,
    pub width: usize,
    projections: [Stored; 2],
    random: Random,
}

/// Every expert's weights and biases, laid out as in a checkpoint.
struct Stored {
    n: usize,
    blocks: Vec<E2M1x2>,
    scales: Vec<E8M0>,
    bias: Vec<bf16>,
}

/// The weights and biases of the local experts, on a device.
pub struct Weights(Vec<(Projection, Packed, Buffer<bf16>)>);

impl Model {
    /// Of the size of gpt-oss-20b, or a small one for the simulator.
    pub fn sized_for(device: &Device) -> Self {
        let [experts, width] = if device.is_simulator() {
            [8, 96]
        } else {
            [32, 2880]
        };
        let mut random = Random::seed_from_u64(0);
        Self {
            experts,
            width,
            projections: [2 * width, width].map(|n| Stored::draw([experts, n, width], &mut random)),
            random,
        }
    }

    pub fn spec(&self, local: Range<usize>) -> Result<ExpertsSpec> {
        let linear: Spec = "precision: bf16 * e2m1, scaling: none * mx, layout: row * packed,
            epilogue: |acc, bias: per_col<bf16>| acc + bias"
            .parse()?;
        let routing = Routing::new(self.experts, TOP_K)
            .renormalised()
            .local(local);
        Ok(ExpertsSpec::new(routing)
            .projection(Projection::GateUp, linear.clone())
            .projection(Projection::Down, linear)
            .activation(Activation::ClampedSwiglu {
                alpha: 1.702,
                limit: 7.0,
            }))
    }

    pub fn upload(&self, device: &Device, experts: &Experts) -> Result<Weights> {
        let (local, k) = (experts.spec().routing().local_experts(), self.width);
        let upload = |(projection, stored): (Projection, &Stored)| {
            let (count, rows) = (local.len(), local.start * stored.n..local.end * stored.n);
            let of_local = |cols| rows.start * cols..rows.end * cols;
            let [bytes, blocks] = [k / 2, k / MX_BLOCK];
            let codes =
                Buffer::from_slice(device, rows.len(), bytes, &stored.blocks[of_local(bytes)])?;
            let scales =
                Buffer::from_slice(device, rows.len(), blocks, &stored.scales[of_local(blocks)])?;
            let bias = Buffer::from_slice(device, count, stored.n, &stored.bias[rows])?;
            let args =
                PackArgs::new(codes.view().batched(count)?).scale_b(scales.view().batched(count)?);
            let kernel = experts.kernel(projection).context("it was declared")?;
            Ok((projection, kernel.pack(device, args)?, bias))
        };
        let weights = PROJECTIONS.into_iter().zip(&self.projections).map(upload);
        weights.collect::<Result<_>>().map(Weights)
    }

    /// New activations, and new logits that favour some experts.
    pub fn draw(&mut self, tokens: usize) -> (Vec<bf16>, Vec<f32>) {
        let favour = uniform(self.experts, &mut self.random);
        let logit = |at: usize| favour[at % self.experts].to_f32() + self.random.random::<f32>();
        let logits = (0..tokens * self.experts).map(logit).collect();
        (uniform(tokens * self.width, &mut self.random), logits)
    }

    /// Holds every element of an output to the whole layer in f64.
    pub fn check(&self, x: &[bf16], logits: &[f32], y: &[f32]) -> Result<()> {
        let tokens = x
            .par_chunks(self.width)
            .zip(logits.par_chunks(self.experts));
        (tokens.zip(y.par_chunks(self.width)).enumerate()).try_for_each(
            |(token, ((x, logits), y))| {
                let exact = self.apply(x, logits);
                // The results of the experts and their sum are rounded to bf16.
                let bound = exact.iter().fold(0.0, |most, it| it.abs().max(most)) / 100.0;
                for (col, (&got, exact)) in y.iter().zip(exact).enumerate() {
                    let is_close = (f64::from(got) - exact).abs() <= bound;
                    ensure!(
                        is_close,
                        "y[{token}, {col}] is {got}, and should be {exact}"
                    );
                }
                Ok(())
            },
        )
    }

    fn apply(&self, x: &[bf16], logits: &[f32]) -> Vec<f64> {
        let mut ids = Vec::from_iter(0..self.experts);
        ids.sort_by(|&a, &b| logits[b].total_cmp(&logits[a]));
        let score = |&id: &usize| f64::from(logits[id]).exp();
        let total: f64 = ids[..TOP_K].iter().map(score).sum();
        let ([gate_up, down], mut y) = (&self.projections, vec![0.0; self.width]);
        for id in &ids[..TOP_K] {
            let swiglu = |pair: &[f64]| {
                let (gate, up) = (pair[0].min(7.0), pair[1].clamp(-7.0, 7.0));
                bf16::from_f64(gate / (1.0 + (-1.702 * gate).exp()) * (up + 1.0))
            };
            let hidden = Vec::from_iter(gate_up.apply(*id, x).chunks(2).map(swiglu));
            for (sum, result) in y.iter_mut().zip(down.apply(*id, &hidden)) {
                *sum += score(id) / total * result;
            }
        }
        y
    }
}

impl Weights {
    pub fn add_to<'a>(&'a self, args: ExpertsArgs<'a>) -> ExpertsArgs<'a> {
        self.0
            .iter()
            .fold(args, |args, (projection, packed, bias)| {
                args.projection(
                    *projection,
                    ProjectionView::new(packed.view()).bias(bias.view()),
                )
            })
    }
}

fn uniform(len: usize, random: &mut Random) -> Vec<bf16> {
    let value = |_| bf16::from_f32(random.random_range(-2.0..2.0));
    (0..len).map(value).collect()
}

impl Stored {
    fn draw([experts, n, k]: [usize; 3], random: &mut Random) -> Self {
        let mut blocks = vec![0_u8; experts * n * k / 2];
        let mut scales = vec![0_u8; experts * n * k / MX_BLOCK];
        // Scales near 1/√K make sums of a few units, so that some reach the limits of 7.
        let smallest = 125 - (k.ilog2() / 2) as u8;
        let seed: u64 = random.random();
        let rows = blocks
            .par_chunks_mut(k / 2)
            .zip(scales.par_chunks_mut(k / MX_BLOCK));
        rows.enumerate().for_each(|(row, (blocks, scales))| {
            let mut random = Random::seed_from_u64(seed ^ row as u64);
            random.fill_bytes(blocks);
            scales.fill_with(|| smallest + random.random_range(0..4));
        });
        Self {
            n,
            blocks: bytemuck::cast_vec(blocks),
            scales: bytemuck::cast_vec(scales),
            bias: uniform(experts * n, random),
        }
    }

    /// One expert's `w · x + bias`.
    fn apply(&self, expert: usize, x: &[bf16]) -> Vec<f64> {
        const E2M1: [f64; 16] = [
            0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0,
        ];
        let x = Vec::from_iter(x.iter().map(|it| it.to_f64()));
        let bytes: &[u8] = bytemuck::cast_slice(&self.blocks);
        let output = |row: usize| {
            let mut sum = self.bias[row].to_f64();
            for (block, x) in (row * x.len() / MX_BLOCK..).zip(x.chunks(MX_BLOCK)) {
                let pair = |(&byte, x): (&u8, &[f64])| {
                    E2M1[usize::from(byte & 15)] * x[0] + E2M1[usize::from(byte >> 4)] * x[1]
                };
                let pairs = bytes[block * MX_BLOCK / 2..].iter().zip(x.chunks(2));
                sum += f64::from(self.scales[block].to_f32()) * pairs.map(pair).sum::<f64>();
            }
            sum
        };
        (expert * self.n..(expert + 1) * self.n)
            .map(output)
            .collect()
    }
}
