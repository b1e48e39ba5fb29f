//! Spreads the experts of a gpt-oss layer over every GPU, and sums their parts with NCCL.
//!
//! Every rank has all tokens and their logits, and so makes the same choices. It computes only those
//! of its own experts, and one all-reduce ends the layer. With no GPU, four simulators are the ranks.

mod common {
    pub mod gpt_oss;
    pub mod ranks;
}

use std::ops::Range;

use anyhow::Result;
use common::gpt_oss::{Model, Weights};
use common::ranks::Ranks;
use gemm_runtime::experts::{Choices, Experts, ExpertsArgs};
use gemm_runtime::{Buffer, Device, bf16};

const TOKENS: usize = 16;

/// One device, with its own experts and a copy of the inputs.
struct Rank {
    device: Device,
    experts: Experts,
    weights: Weights,
    x: Buffer<bf16>,
    logits: Buffer<f32>,
    part: Buffer<f32>,
    y: Buffer<f32>,
    workspace: Buffer<u8>,
}

fn main() -> Result<()> {
    let world = Ranks::open()?;
    let (mut model, count) = (Model::sized_for(&world.devices[0]), world.devices.len());
    let (x, logits) = model.draw(TOKENS);
    let mut ranks = Vec::new();
    for (index, device) in world.devices.iter().enumerate() {
        let local = model.experts * index / count..model.experts * (index + 1) / count;
        println!("rank {index}: experts {local:?} on {device}");
        ranks.push(Rank::new(device, &model, local, &x, &logits)?);
    }

    ranks.iter_mut().try_for_each(Rank::launch)?;
    world.all_reduce(ranks.iter_mut().map(|rank| (&rank.part, &mut rank.y)))?;

    for rank in &ranks {
        model.check(&x, &logits, &rank.y.to_vec()?)?;
    }
    println!(
        "ranks: {count}, summed by {}; on each, all {} elements match the f64 reference",
        world.summed_by(),
        x.len()
    );
    Ok(())
}

impl Rank {
    fn new(
        device: &Device,
        model: &Model,
        local: Range<usize>,
        x: &[bf16],
        logits: &[f32],
    ) -> Result<Self> {
        // A rank's sums are partial, so they stay in f32.
        let spec = (model.spec(local)?).combine("precision: bf16 -> f32".parse()?);
        let experts = Experts::load_lazy(device, &spec)?;
        Ok(Self {
            device: device.clone(),
            weights: model.upload(device, &experts)?,
            experts,
            x: Buffer::from_slice(device, TOKENS, model.width, x)?,
            logits: Buffer::from_slice(device, TOKENS, model.experts, logits)?,
            part: Buffer::zeros(device, TOKENS, model.width)?,
            y: Buffer::zeros(device, TOKENS, model.width)?,
            workspace: Buffer::zeros(device, 1, 0)?,
        })
    }

    fn launch(&mut self) -> Result<()> {
        let choices = Choices::logits(self.logits.view());
        let args = ExpertsArgs::new(self.x.view(), choices, self.part.view_mut());
        let args = self.weights.add_to(args);
        self.workspace = Buffer::zeros(&self.device, 1, self.experts.workspace_bytes(&args)?)?;
        Ok((self.experts).launch(&self.device, args, &mut self.workspace)?)
    }
}
