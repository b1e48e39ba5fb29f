//! Times launches in CUDA graphs.

use std::sync::Arc;

use anyhow::{Context, Result};
use gemm_runtime::Device;
use gemm_runtime::cudarc::driver::sys::{
    CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode,
};
use gemm_runtime::cudarc::driver::{CudaGraph, CudaStream};

/// Enough matrices that no large one is still in L2 when its turn comes again.
pub const MATRICES: usize = 4;
pub const LAUNCHES: usize = 6 * MATRICES;
const ROUNDS: usize = 15;

pub struct Stopwatch {
    pub stream: Arc<CudaStream>,
}

impl Stopwatch {
    pub fn new(device: &Device) -> Result<Self> {
        let stream = Arc::clone(device.stream().context("this needs a GPU")?);
        Ok(Self { stream })
    }

    /// [`LAUNCHES`] of them, each given the index of its matrix.
    pub fn capture(&self, mut launch: impl FnMut(usize) -> Result<()>) -> Result<CudaGraph> {
        self.stream
            .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        (0..LAUNCHES).try_for_each(|index| launch(index % MATRICES))?;
        self.stream
            .end_capture(CUgraphInstantiate_flags(0))?
            .context("the graph is empty")
    }

    /// The median time of one launch, where `round` queues [`LAUNCHES`] of them.
    pub fn micros(&self, mut round: impl FnMut() -> Result<()>) -> Result<f64> {
        let mut marks = Vec::new();
        for _ in 0..=ROUNDS {
            round()?;
            marks.push(
                self.stream
                    .record_event(Some(CUevent_flags::CU_EVENT_DEFAULT))?,
            );
        }
        let millis = marks.windows(2).map(|pair| pair[0].elapsed_ms(&pair[1]));
        let mut millis = millis.collect::<Result<Vec<_>, _>>()?;
        millis.sort_by(f32::total_cmp);
        Ok(f64::from(millis[ROUNDS / 2]) * 1e3 / LAUNCHES as f64)
    }
}
