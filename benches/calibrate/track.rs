//! Races the choices at one shape, as CUDA graphs.
//!
//! Half of a graph's launches overlap the one before, and half follow a foreign kernel. A launch that
//! finds the GPU idle has its CTAs placed in another order, which favours other choices.

use std::iter::zip;
use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};
use gemm_check::ForeignKernel;
use gemm_dsl::{Choice, Size};
use gemm_runtime::tools::KernelExt;
use gemm_runtime::{Buffer, Device, Kernel, cudarc};

use crate::pool::Pools;

/// A choice this much slower than the best, by estimate or in one launch, is left out.
pub const HOPELESS: f64 = 1.35;
/// What the host may add to the time of one launch. Without it, chance would leave short ones out.
const JITTER_US: f64 = 30.0;
const WORKSPACE_BYTES: usize = 2 << 30;
const ROUNDS: usize = 5;

pub struct Track {
    device: Device,
    stream: Arc<CudaStream>,
    pools: Pools,
    workspace: Buffer<u8>,
    foreign: ForeignKernel,
    graph_us: f64,
}

impl Track {
    pub fn new(graph_us: f64) -> Result<Self> {
        let default = Device::cuda(0)?;
        let context = default.stream().context("no stream")?.context();
        // SAFETY: all of this program's memory is used on one stream.
        #[allow(unsafe_code)]
        unsafe {
            context.disable_event_tracking();
        }
        let stream = context.new_stream()?;
        let device = Device::from_stream(Arc::clone(&stream))?;
        Ok(Self {
            pools: Pools::new(&device),
            workspace: Buffer::zeros(&device, 1, WORKSPACE_BYTES)?,
            foreign: ForeignKernel::load(&stream)?,
            graph_us,
            device,
            stream,
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The microseconds of each choice that is not hopeless.
    pub fn race(
        &mut self,
        kernel: &Kernel,
        size: Size,
        choices: &[Choice],
    ) -> Result<Vec<(Choice, f64)>> {
        // This fills the pools, which a capture may not.
        self.launch(kernel, size, choices[0])?;
        let singles = choices.iter().map(|&it| self.capture(kernel, size, it, 1));
        let singles = singles.collect::<Result<Vec<_>>>()?;
        // Each is run twice, so that none is timed on its first launch or on an idle GPU.
        singles.iter().try_for_each(CudaGraph::launch)?;
        let first_us = self.time(&singles, 1)?;

        let best_us = first_us.iter().copied().fold(f64::INFINITY, f64::min);
        let launches = 2.0 * (self.graph_us / best_us / 2.0).ceil().max(1.0);
        let (mut hopeful, mut graphs) = (Vec::new(), Vec::new());
        for (&choice, us) in choices.iter().zip(first_us) {
            if us < HOPELESS * best_us + JITTER_US {
                graphs.push(self.capture(kernel, size, choice, launches as usize)?);
                hopeful.push(choice);
            }
        }
        graphs.iter().try_for_each(CudaGraph::launch)?;
        let times = self.time(&graphs, ROUNDS)?.into_iter();
        Ok(zip(hopeful, times.map(|us| us / launches)).collect())
    }

    /// Each graph's time in microseconds, with the graphs taking turns. The clock may drop in any round,
    /// so a time is the graph's median share of a round, times the median round. It also follows what ran
    /// just before, so the rounds are rotated, and every other one is reversed.
    fn time(&self, graphs: &[CudaGraph], rounds: usize) -> Result<Vec<f64>> {
        let now = || {
            self.stream
                .record_event(Some(CUevent_flags::CU_EVENT_DEFAULT))
        };
        let mut marks = vec![now()?];
        let count = graphs.len();
        let order = |round: usize| {
            (0..count).map(move |turn| {
                let turn = if round % 2 == 1 {
                    count - 1 - turn
                } else {
                    turn
                };
                (turn + round * count / rounds) % count
            })
        };
        for index in (0..rounds).flat_map(order) {
            graphs[index].launch()?;
            marks.push(now()?);
        }
        let elapsed = |from: usize, turns: usize| -> Result<f64> {
            Ok(f64::from(marks[from].elapsed_ms(&marks[from + turns])?) * 1e3)
        };
        let (mut shares, mut totals) = (vec![Vec::new(); count], Vec::new());
        for round in 0..rounds {
            let total = elapsed(round * count, count)?;
            for (turn, index) in (round * count..).zip(order(round)) {
                shares[index].push(elapsed(turn, 1)? / total);
            }
            totals.push(total);
        }
        let round = median(totals);
        Ok(shares.into_iter().map(|it| median(it) * round).collect())
    }

    fn capture(
        &mut self,
        kernel: &Kernel,
        size: Size,
        choice: Choice,
        launches: usize,
    ) -> Result<CudaGraph> {
        self.stream
            .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let launched = (0..launches).try_for_each(|turn| {
            self.launch(kernel, size, choice)?;
            if turn >= launches / 2 {
                self.foreign.launch()?;
            }
            anyhow::Ok(())
        });
        // The capture must end even if a launch failed.
        let graph = self.stream.end_capture(CUgraphInstantiate_flags(0));
        launched?;
        let graph = graph?.context("the graph is empty")?;
        graph.upload()?;
        Ok(graph)
    }

    fn launch(&mut self, kernel: &Kernel, size: Size, choice: Choice) -> Result<()> {
        let args = self.pools.next_args(kernel, size)?;
        Ok(kernel.launch_choice(&self.device, args, &mut self.workspace, choice)?)
    }
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[(times.len() - 1) / 2].midpoint(times[times.len() / 2])
}
