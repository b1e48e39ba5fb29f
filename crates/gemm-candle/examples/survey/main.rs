//! candle's part of the survey: times each product of a list against candle's own kernels, and
//! prints a line of JSON for it.

mod contenders;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::time::Instant;
use std::{fs, panic};

use anyhow::{Result, anyhow, ensure};
use candle_core::{DType, Device, Tensor};
use clap::Parser;
use gemm_candle::Linear;
use gemm_candle::gemm_runtime::Matmul;
use gemm_candle::gemm_runtime::cudarc::driver::sys::CUevent_flags;
use serde_json::{Value, json};

use crate::contenders::{Call, Contenders, Product};

/// Calls take turns among operands of this many elements in all, so that they seldom find them in L2.
const ROTATING_ELEMENTS: usize = 1 << 28;
const MOST_COPIES: usize = 32;
const TURN_US: f64 = 2000.0;
const ROUNDS: usize = 5;

#[derive(Parser)]
struct Options {
    /// What `python3 -m benches.survey draw` prints
    list: PathBuf,
    /// Run on the CPU and the simulator, whose times mean nothing
    #[arg(long)]
    cpu: bool,
}

struct Track {
    candle: Device,
    device: gemm_candle::gemm_runtime::Device,
    matmul: Matmul,
    /// A device's kernels stay loaded while it has a layer.
    _layer: Linear,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let track = Track::new(match options.cpu {
        true => Device::Cpu,
        false => Device::new_cuda(0)?,
    })?;
    for line in fs::read_to_string(options.list)?.lines() {
        println!("{}", track.answer(line));
        // After a fault in a kernel, the driver refuses all further work from this process.
        track.candle.synchronize()?;
    }
    Ok(())
}

impl Track {
    fn new(candle: Device) -> Result<Self> {
        let device = gemm_candle::device(&candle)?;
        Ok(Self {
            _layer: Linear::new(Tensor::zeros((1, 1), DType::F32, &candle)?, None)?,
            matmul: Matmul::new(&device),
            device,
            candle,
        })
    }

    fn answer(&self, line: &str) -> Value {
        let race = panic::AssertUnwindSafe(|| self.race(&serde_json::from_str(line)?));
        (panic::catch_unwind(race).unwrap_or_else(|_| Err(anyhow!("it panicked"))))
            .unwrap_or_else(|error| json!({ "error": format!("{error:#}") }))
    }

    fn race(&self, product: &Product) -> Result<Value> {
        let Some(weights) = product.weights() else {
            return Ok(json!({}));
        };
        let copies = match self.candle.is_cpu() {
            true => 1,
            false => (ROTATING_ELEMENTS / product.operand_elements()?).clamp(1, MOST_COPIES),
        };
        let copy =
            |_| Contenders::new(product, weights, &self.candle, (&self.device, &self.matmul));
        let copies = (0..copies).map(copy).collect::<Result<Vec<_>>>()?;
        compare(
            &(copies[0].ours)()?,
            &(copies[0].peer)()?,
            weights.tolerance(),
        )?;

        let (ours, peer): (Vec<_>, Vec<_>) =
            copies.into_iter().map(|it| (it.ours, it.peer)).unzip();
        let sides = [ours, peer];
        let mut counts = [0; 2];
        for (count, calls) in counts.iter_mut().zip(&sides) {
            *count = (TURN_US / self.time_us(calls, calls.len())?.max(1.0)).ceil() as usize;
        }
        let mut times_us = [Vec::new(), Vec::new()];
        for round in 0..ROUNDS {
            for side in [round % 2, 1 - round % 2] {
                times_us[side].push(self.time_us(&sides[side], counts[side])?);
            }
        }
        let [ours_us, peer_us] = times_us.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        Ok(json!({ "ours_us": ours_us, "peer_us": peer_us, "peer": weights.peer() }))
    }

    /// The time of one of `count` eager calls, which is the host's if that is the longer.
    fn time_us(&self, calls: &[Call<'_>], count: usize) -> Result<f64> {
        let run = || (calls.iter().cycle().take(count)).try_for_each(|call| call().map(drop));
        let Some(stream) = self.device.stream() else {
            let start = Instant::now();
            run()?;
            return Ok(start.elapsed().as_secs_f64() * 1e6 / count as f64);
        };
        // The driver's pool gives its memory back at each wait, and this call takes it again.
        calls[calls.len() - 1]()?;
        let now = || stream.record_event(Some(CUevent_flags::CU_EVENT_DEFAULT));
        let start = now()?;
        run()?;
        let end = now()?;
        end.synchronize()?;
        Ok(f64::from(start.elapsed_ms(&end)?) * 1e3 / count as f64)
    }
}

/// The norm of the difference may be `tolerance` of the norm of candle's result.
fn compare(ours: &Tensor, peer: &Tensor, tolerance: f64) -> Result<()> {
    let (ours, peer) = (ours.to_dtype(DType::F64)?, peer.to_dtype(DType::F64)?);
    // One sum over everything would take a single CTA.
    let norm = |x: &Tensor| {
        let rows = x.sqr()?.sum(candle_core::D::Minus1)?;
        anyhow::Ok(rows.sum_all()?.to_scalar::<f64>()?.sqrt())
    };
    let error = norm(&(&ours - &peer)?)? / norm(&peer)?;
    ensure!(
        error <= tolerance,
        "our result differs from candle's by {error:.1e} of its norm, and may by {tolerance:.1e}"
    );
    Ok(())
}
