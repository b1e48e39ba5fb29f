//! Thousands of short races. `gemm bench` is the careful way to time one.

use std::collections::HashSet;
use std::sync::Arc;

use cudarc::driver::sys::{CUevent_flags, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaGraph, CudaStream};
use gemm_check::{Distribution, Frame, HostMemory};
use gemm_dsl::{Choice, DType, Major, Shape};
use gemm_runtime::{Args, Buffer, Device, Kernel, Spec, View, ViewMut, bf16, cudarc};
use rayon::prelude::*;

use crate::Result;

/// Each launch reads the next part of a pool this long, so that none finds its inputs in L2.
const POOL_ELEMENTS: usize = 1 << 29;
const WORKSPACE_BYTES: usize = 1 << 30;
const GRAPH_US: f64 = 300.0;
const ROUNDS: usize = 5;
/// A choice this much slower than the best is timed only once, and left out.
const HOPELESS: f64 = 1.6;

pub fn run(words: &[String]) -> Result<()> {
    let (declarations, shapes): (Vec<_>, Vec<_>) =
        words.iter().partition(|word| word.contains(':'));
    let mut specs = declarations
        .iter()
        .map(|text| text.parse())
        .collect::<std::result::Result<Vec<Spec>, _>>()?;
    let mut shapes = shapes
        .iter()
        .map(|text| text.parse())
        .collect::<std::result::Result<Vec<Shape>, _>>()?;
    if specs.is_empty() {
        // `auto` has no stream-K kernel, but a stated tile does.
        let stream_k = "precision: bf16, tile: 128x256x64, reduction: stream_k";
        specs = vec!["precision: bf16".parse()?, stream_k.parse()?];
    }
    if shapes.is_empty() {
        shapes = spread_of_shapes();
    }
    let mut track = Track::new()?;
    let load = |spec| Kernel::load(&track.device, spec);
    let kernels = specs
        .par_iter()
        .map(load)
        .collect::<gemm_runtime::Result<Vec<_>>>()?;
    for shape in shapes {
        let entrants = kernels.iter().flat_map(|kernel| {
            kernel
                .choices(shape)
                .into_iter()
                .map(move |choice| (kernel, choice))
        });
        for ((kernel, choice), micros) in track.race(shape, entrants.collect())? {
            let name = kernel.spec().plan().kernels[choice.kernel()].name();
            println!(
                "{}\t{shape}\t{name}\t{}\t{micros:.2}",
                kernel.spec(),
                choice.splits()
            );
        }
    }
    Ok(())
}

/// An even spread over the logarithms of the sides, on the round sizes that models have: half of
/// the shapes on powers of two, and half on quarters between them.
fn spread_of_shapes() -> Vec<Shape> {
    let side = |index: u32, stride: f64, [least, most]: [f64; 2]| {
        let size = least * (most / least).powf((f64::from(index) * stride).fract());
        let step = 1 << (size as u32).ilog2().saturating_sub(index % 2 * 2);
        (size as u32 + step / 2) / step * step
    };
    let shape = |index| Shape {
        m: side(index, 0.819_172_5, [4.0, 16384.0]),
        n: side(index, 0.671_043_6, [128.0, 32768.0]),
        k: side(index, 0.549_700_5, [512.0, 65536.0]),
    };
    let is_typical = |&Shape { m, n, k }: &Shape| {
        let [m, n, k] = [m, n, k].map(f64::from);
        (1e6..1.5e8).contains(&((m + n) * k)) && m * n * k < 6e11 && m * n < 1.5e8
    };
    let mut seen = HashSet::new();
    let shapes = (0..).map(shape).filter(is_typical);
    shapes
        .filter(|&shape| seen.insert(shape))
        .take(560)
        .collect()
}

type Entrant<'a> = (&'a Kernel, Choice);

struct Track {
    device: Device,
    stream: Arc<CudaStream>,
    inputs: Buffer<bf16>,
    outputs: Buffer<bf16>,
    workspace: Buffer<u8>,
    /// The next free element of each pool.
    cursors: [usize; 2],
}

impl Track {
    fn new() -> Result<Self> {
        let default = Device::cuda(0)?;
        let context = default.stream().ok_or("no stream")?.context();
        // SAFETY: all of this program's memory is used on one stream.
        #[allow(unsafe_code)]
        unsafe {
            context.disable_event_tracking();
        }
        let stream = context.new_stream()?;
        let device = Device::from_stream(Arc::clone(&stream))?;
        let (rows, cols) = (POOL_ELEMENTS / 4096, 4096);
        let mut normal = HostMemory::poisoned(DType::Bf16, POOL_ELEMENTS)?;
        normal.fill(
            Frame::dense(rows, cols, Major::Row),
            Distribution::Normal,
            0,
        );
        Ok(Self {
            inputs: Buffer::from_slice(&device, rows, cols, bytemuck::cast_slice(normal.bytes()))?,
            outputs: Buffer::zeros(&device, rows, cols)?,
            workspace: Buffer::zeros(&device, 1, WORKSPACE_BYTES)?,
            cursors: [0; 2],
            device,
            stream,
        })
    }

    fn race<'a>(
        &mut self,
        shape: Shape,
        entrants: Vec<Entrant<'a>>,
    ) -> Result<Vec<(Entrant<'a>, f64)>> {
        let singles = entrants
            .iter()
            .map(|&entrant| self.capture(shape, entrant, 1))
            .collect::<Result<Vec<_>>>()?;
        let first_us = self.time(&singles, 1)?;
        let best_us = first_us.iter().copied().fold(f64::INFINITY, f64::min);
        let hopeful = entrants
            .into_iter()
            .zip(first_us)
            .filter(|(_, us)| *us < HOPELESS * best_us);
        let entrants: Vec<_> = hopeful.map(|(entrant, _)| entrant).collect();
        let launches = (GRAPH_US / best_us).ceil().max(3.0);
        let graphs = entrants
            .iter()
            .map(|&entrant| self.capture(shape, entrant, launches as usize));
        let graphs = graphs.collect::<Result<Vec<_>>>()?;
        let micros = self
            .time(&graphs, ROUNDS)?
            .into_iter()
            .map(|us| us / launches);
        Ok(entrants.into_iter().zip(micros).collect())
    }

    /// Each graph's median time in microseconds, with the graphs taking turns.
    fn time(&self, graphs: &[CudaGraph], rounds: usize) -> Result<Vec<f64>> {
        let now = || {
            self.stream
                .record_event(Some(CUevent_flags::CU_EVENT_DEFAULT))
        };
        graphs.iter().try_for_each(CudaGraph::launch)?;
        let mut marks = vec![now()?];
        for graph in (0..rounds).flat_map(|_| graphs) {
            graph.launch()?;
            marks.push(now()?);
        }
        let mut times = vec![Vec::new(); graphs.len()];
        for (turn, pair) in marks.windows(2).enumerate() {
            times[turn % graphs.len()].push(f64::from(pair[0].elapsed_ms(&pair[1])?) * 1e3);
        }
        let median =
            |mut times: Vec<f64>| *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1;
        Ok(times.into_iter().map(median).collect())
    }

    fn capture(
        &mut self,
        shape: Shape,
        (kernel, choice): Entrant,
        launches: usize,
    ) -> Result<CudaGraph> {
        let [m, n, k] = [shape.m, shape.n, shape.k].map(|side| side as usize);
        self.stream
            .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        for _ in 0..launches {
            let [at_a, at_b, at_out] =
                [(0, m * k), (0, n * k), (1, m * n)].map(|(pool, len)| self.take(pool, len));
            let a = View::strided(&self.inputs, at_a, m, k, k)?;
            let b = View::strided(&self.inputs, at_b, n, k, k)?.t();
            let out = ViewMut::strided(&mut self.outputs, at_out, m, n, n)?;
            kernel.launch_choice(
                &self.device,
                Args::new(a, b, out),
                &mut self.workspace,
                choice,
            )?;
        }
        Ok(self
            .stream
            .end_capture(CUgraphInstantiate_flags(0))?
            .ok_or("the graph is empty")?)
    }

    fn take(&mut self, pool: usize, len: usize) -> usize {
        let cursor = &mut self.cursors[pool];
        let start = if *cursor + len > POOL_ELEMENTS {
            0
        } else {
            *cursor
        };
        *cursor = (start + len).next_multiple_of(512);
        start
    }
}
