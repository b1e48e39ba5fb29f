//! Shards an MLP over every GPU, by columns and then by rows, and sums the parts with NCCL.
//!
//! y = relu(x · upᵀ) · downᵀ + bias. Each rank has some of the hidden units: its `up` gives those
//! columns of the hidden layer, and its `down` sums over them alone. So one all-reduce ends the layer.
//!
//! With no GPU, four simulators are the ranks, and the host sums their parts.

mod common {
    pub mod ranks;
}

use std::ops::Range;

use anyhow::{Result, ensure};
use common::ranks::{Part, Ranks};
use gemm_runtime::{Buffer, Device, bf16, gemm_kernel};

gemm_kernel! {
    /// Sharded along N. A rank's sums are whole, so the activation can be fused.
    struct Up {
        precision: bf16,
        epilogue: |acc| relu(acc),
    }

    /// Sharded along K. A rank's sums are partial, so they stay in f32, and only one rank adds the bias.
    struct Down {
        precision: bf16 -> f32,
        epilogue: |acc, bias: per_col<bf16>, share: scalar| acc + scaled(share, bias),
    }
}

/// A shard is a multiple of this many units, which keeps its rows aligned.
const GRAIN: usize = 64;

/// The whole layer and its input, on the host. `up` is `[hidden, width]`, and `down` is `[width, hidden]`.
struct Layer {
    tokens: usize,
    width: usize,
    hidden: usize,
    x: Vec<bf16>,
    up: Vec<bf16>,
    down: Vec<bf16>,
    bias: Vec<bf16>,
}

/// One device, with its own weights and a copy of the input.
struct Rank {
    device: Device,
    kernels: (Up, Down),
    bias_share: f32,
    x: Buffer<bf16>,
    up: Buffer<bf16>,
    down: Buffer<bf16>,
    bias: Buffer<bf16>,
    hidden: Buffer<bf16>,
    part: Buffer<f32>,
    y: Buffer<f32>,
}

fn main() -> Result<()> {
    let layer = Layer::new(24, 256, 704);
    let world = Ranks::open()?;
    let mut ranks = layer.shard(&world.devices)?;
    for (index, rank) in ranks.iter().enumerate() {
        let units = units(layer.hidden, index, ranks.len());
        println!("rank {index}: hidden units {units:?} on {}", rank.device);
    }

    ranks.iter_mut().try_for_each(Rank::multiply)?;
    world.all_reduce(ranks.iter_mut().map(Rank::part))?;

    layer.check(&ranks)?;
    println!(
        "ranks: {}, summed by {}; on each, all {} elements match the f64 reference",
        ranks.len(),
        world.summed_by(),
        layer.tokens * layer.width
    );
    Ok(())
}

/// A rank's hidden units. Shards need not be equal, and may be empty.
fn units(hidden: usize, rank: usize, ranks: usize) -> Range<usize> {
    let start = |rank: usize| (hidden.div_ceil(GRAIN) * rank / ranks * GRAIN).min(hidden);
    start(rank)..start(rank + 1)
}

impl Rank {
    fn part(&mut self) -> Part<'_> {
        (&self.part, &mut self.y)
    }

    fn multiply(&mut self) -> gemm_runtime::Result<()> {
        let (up, down) = &self.kernels;
        let args = UpArgs {
            a: self.x.view(),
            b: self.up.view().t(),
            out: self.hidden.view_mut(),
        };
        up.launch(&self.device, args)?;
        let args = DownArgs {
            a: self.hidden.view(),
            b: self.down.view().t(),
            bias: self.bias.view(),
            share: self.bias_share,
            out: self.part.view_mut(),
        };
        down.launch(&self.device, args)
    }
}

impl Layer {
    /// Of small integers, whose sums are exact in any order. So any sharding must give the same bits.
    fn new(tokens: usize, width: usize, hidden: usize) -> Self {
        let mut state = 1_u32;
        let mut integers = |len: usize| -> Vec<bf16> {
            let next = || {
                state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                bf16::from_f32(((state >> 16) % 7) as f32 - 3.0)
            };
            std::iter::repeat_with(next).take(len).collect()
        };
        Self {
            tokens,
            width,
            hidden,
            x: integers(tokens * width),
            up: integers(hidden * width),
            down: integers(width * hidden),
            bias: integers(width),
        }
    }

    fn shard(&self, devices: &[Device]) -> Result<Vec<Rank>> {
        let (tokens, width) = (self.tokens, self.width);
        let rank = |(index, device): (usize, &Device)| {
            let units = units(self.hidden, index, devices.len());
            let up = &self.up[units.start * width..units.end * width];
            let down = self.down.chunks(self.hidden);
            let down: Vec<_> = down.flat_map(|row| &row[units.clone()]).copied().collect();
            Ok(Rank {
                device: device.clone(),
                // A kernel belongs to the GPU that it was loaded for.
                kernels: (Up::load_lazy(device)?, Down::load_lazy(device)?),
                bias_share: f32::from(index == 0),
                x: Buffer::from_slice(device, tokens, width, &self.x)?,
                up: Buffer::from_slice(device, units.len(), width, up)?,
                down: Buffer::from_slice(device, width, units.len(), &down)?,
                bias: Buffer::from_slice(device, 1, width, &self.bias)?,
                hidden: Buffer::zeros(device, tokens, units.len())?,
                part: Buffer::zeros(device, tokens, width)?,
                y: Buffer::zeros(device, tokens, width)?,
            })
        };
        devices.iter().enumerate().map(rank).collect()
    }

    /// Holds each rank's output to the layer with no shards, in f64.
    fn check(&self, ranks: &[Rank]) -> Result<()> {
        let dot = |a: &[bf16], b: &[bf16]| -> f64 {
            a.iter().zip(b).map(|(a, b)| a.to_f64() * b.to_f64()).sum()
        };
        let mut exact = Vec::new();
        for x in self.x.chunks(self.width) {
            let unit = |up| bf16::from_f64(dot(x, up).clamp(0.0, f64::INFINITY));
            let hidden: Vec<_> = self.up.chunks(self.width).map(unit).collect();
            let outputs = self.down.chunks(self.hidden).zip(&self.bias);
            exact.extend(outputs.map(|(down, bias)| dot(&hidden, down) + bias.to_f64()));
        }
        for (index, rank) in ranks.iter().enumerate() {
            for (at, (got, exact)) in rank.y.to_vec()?.into_iter().zip(&exact).enumerate() {
                let (row, col) = (at / self.width, at % self.width);
                ensure!(
                    f64::from(got) == *exact,
                    "y[{row}, {col}] of rank {index} is {got}, not {exact}"
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    fn sum_on_host(ranks: &mut [Rank]) -> Result<()> {
        Ranks::simulated(ranks.len()).all_reduce(ranks.iter_mut().map(Rank::part))
    }

    fn multiplied(layer: &Layer, ranks: usize) -> Result<Vec<Rank>> {
        let mut ranks = layer.shard(&Ranks::simulated(ranks).devices)?;
        ranks.iter_mut().try_for_each(Rank::multiply)?;
        Ok(ranks)
    }

    /// The last shard is ragged and unaligned. Of five, two are empty, and one of those adds the bias.
    #[test]
    fn any_number_of_ranks_gives_the_whole_layer() -> Result<()> {
        let layer = Layer::new(5, 40, 2 * GRAIN + 11);
        for count in [1, 2, 3, 5] {
            let mut ranks = multiplied(&layer, count)?;
            sum_on_host(&mut ranks)?;
            layer
                .check(&ranks)
                .with_context(|| format!("with {count} ranks"))?;
        }
        Ok(())
    }

    #[test]
    fn the_check_misses_no_rank() -> Result<()> {
        let layer = Layer::new(5, 40, 2 * GRAIN);
        let mut ranks = multiplied(&layer, 2)?;
        sum_on_host(&mut ranks)?;
        sum_on_host(&mut ranks[1..])?;
        let message = layer.check(&ranks).unwrap_err().to_string();
        assert!(message.contains("of rank 1"), "{message}");
        Ok(())
    }
}
