//! A whole gpt-oss layer of experts, from the router's logits to its output. It is captured once in a
//! CUDA graph, and replayed under new routing. With no GPU, a smaller layer runs on the simulator.
//! On a GPU, build it with `--release`: the reference makes billions of multiplications.

mod common {
    pub mod gpt_oss;
}

use std::time::Instant;

use anyhow::{Context, Result};
use common::gpt_oss::{Model, Weights};
use gemm_runtime::cudarc::driver::CudaGraph;
use gemm_runtime::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use gemm_runtime::experts::{Choices, Experts, ExpertsArgs};
use gemm_runtime::{Buffer, Device, bf16};

const TOKENS: usize = 16;
const ROUTINGS: usize = 3;
const TIMED_REPLAYS: u32 = 100;

fn main() -> Result<()> {
    let device = capturable(Device::auto()?)?;
    let mut model = Model::sized_for(&device);
    let (experts, width) = (model.experts, model.width);
    println!("device: {device}\n{experts} experts of width {width}, and {TOKENS} tokens");

    let mut layer = Layer::new(&device, &model)?;
    let graph = layer.capture(&device)?;
    if graph.is_none() {
        println!("there is no GPU, so this is a smaller layer, launched without a graph");
    }

    for turn in 0..ROUTINGS {
        // The launches are the same each time. Only what their memory holds is new.
        let (x, logits) = model.draw(TOKENS);
        layer.x.copy_from_slice(&x)?;
        layer.logits.copy_from_slice(&logits)?;
        layer.y.copy_from_slice(&vec![bf16::NAN; x.len()])?;
        match &graph {
            Some(graph) => graph.launch()?,
            None => layer.launch(&device)?,
        }
        let y = Vec::from_iter(layer.y.to_vec()?.into_iter().map(f32::from));
        model.check(&x, &logits, &y)?;

        print!("routing {turn}: every element agrees with the f64 reference");
        if let Some(graph) = &graph {
            let start = Instant::now();
            (0..TIMED_REPLAYS).try_for_each(|_| graph.launch())?;
            device.synchronize()?;
            print!(", {:.1?} a replay", start.elapsed() / TIMED_REPLAYS);
        }
        println!();
    }
    Ok(())
}

/// A GPU's default stream cannot be captured, and nor can cudarc's tracking of events.
fn capturable(device: Device) -> Result<Device> {
    let Some(stream) = device.stream() else {
        return Ok(device);
    };
    // SAFETY: nothing has been allocated yet, and all of this program's work goes to one stream.
    #[allow(unsafe_code)]
    unsafe {
        stream.context().disable_event_tracking();
    }
    Ok(Device::from_stream(stream.context().new_stream()?)?)
}

/// Everything that a graph of the layer uses, and that must outlive it.
struct Layer {
    experts: Experts,
    weights: Weights,
    x: Buffer<bf16>,
    logits: Buffer<f32>,
    y: Buffer<bf16>,
    workspace: Buffer<u8>,
}

impl Layer {
    fn new(device: &Device, model: &Model) -> Result<Self> {
        let experts = Experts::load_lazy(device, &model.spec(0..model.experts)?)?;
        Ok(Self {
            weights: model.upload(device, &experts)?,
            experts,
            x: Buffer::zeros(device, TOKENS, model.width)?,
            logits: Buffer::zeros(device, TOKENS, model.experts)?,
            y: Buffer::zeros(device, TOKENS, model.width)?,
            workspace: Buffer::zeros(device, 1, 0)?,
        })
    }

    /// Queues the layer. The first call also compiles its products, and sizes the workspace.
    fn launch(&mut self, device: &Device) -> Result<()> {
        let choices = Choices::logits(self.logits.view());
        let args = ExpertsArgs::new(self.x.view(), choices, self.y.view_mut());
        let args = self.weights.add_to(args);
        if self.workspace.cols() == 0 {
            self.workspace = Buffer::zeros(device, 1, self.experts.workspace_bytes(&args)?)?;
        }
        Ok(self.experts.launch(device, args, &mut self.workspace)?)
    }

    /// The simulator has no graphs.
    fn capture(&mut self, device: &Device) -> Result<Option<CudaGraph>> {
        let Some(stream) = device.stream() else {
            return Ok(None);
        };
        self.launch(device)?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let launched = self.launch(device);
        let graph = stream.end_capture(CUgraphInstantiate_flags(0));
        launched?;
        Ok(Some(graph?.context("the graph is empty")?))
    }
}
