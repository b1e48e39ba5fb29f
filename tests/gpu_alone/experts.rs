//! A layer of experts in a CUDA graph.

use bytemuck::cast_slice;
use gemm_runtime::cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use gemm_runtime::experts::{
    Choices, Experts, ExpertsArgs, ExpertsSpec, Projection, ProjectionView, Routing,
};
use gemm_runtime::{Buffer, Device, bf16};
use gemm_test_support::devices::untracked_stream;
use gemm_test_support::sample::garbage;

use crate::take_turn;

const EXPERTS: usize = 16;
const WIDTH: usize = 256;

fn wavy(device: &Device, rows: usize, cols: usize, step: f32) -> anyhow::Result<Buffer<bf16>> {
    let values = (0..rows * cols).map(|at| bf16::from_f32((at as f32 * step).sin() / 4.0));
    Ok(Buffer::from_slice(
        device,
        rows,
        cols,
        &Vec::from_iter(values),
    )?)
}

/// Three layers overlap in one workspace, each reading what the one before wrote.
#[test]
#[ignore = "needs a GPU"]
fn a_graph_of_layers_gives_what_lone_launches_do_under_any_routing() -> anyhow::Result<()> {
    let (_turn, device) = (take_turn(), untracked_stream());
    let spec = ExpertsSpec::new(Routing::new(EXPERTS, 4).renormalised())
        .projection(Projection::GateUp, "precision: bf16".parse()?)
        .projection(Projection::Down, "precision: bf16".parse()?)
        .combine("precision: bf16, epilogue: |acc| tanh(acc)".parse()?);
    let experts = Experts::load_lazy(&device, &spec)?;
    let gate_up = wavy(&device, EXPERTS * 2 * WIDTH, WIDTH, 0.71)?;
    let down = wavy(&device, EXPERTS * WIDTH, WIDTH, 0.37)?;
    let stream = device.stream().expect("a GPU has a stream");
    for tokens in [1, 20, 5000] {
        let mut logits = Buffer::<f32>::zeros(&device, tokens, EXPERTS)?;
        let rows = (0..4).map(|_| wavy(&device, tokens, WIDTH, 0.72));
        let mut rows = rows.collect::<Result<Vec<_>, _>>()?;
        let mut workspace = garbage(&device, 1 << 25);
        let mut launch = |device: &Device, logits: &Buffer<f32>, rows: &mut [Buffer<bf16>]| {
            for layer in 0..3 {
                let [x, y] = rows.get_disjoint_mut([layer, layer + 1])?;
                let args = ExpertsArgs::new(x.view(), Choices::logits(logits.view()), y.view_mut())
                    .projection(
                        Projection::GateUp,
                        ProjectionView::new(gate_up.view().batched(EXPERTS)?.t()),
                    )
                    .projection(
                        Projection::Down,
                        ProjectionView::new(down.view().batched(EXPERTS)?.t()),
                    );
                experts.launch(device, args, &mut workspace)?;
            }
            anyhow::Ok(())
        };
        launch(&device, &logits, &mut rows)?;
        stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        launch(&device, &logits, &mut rows)?;
        let graph = stream.end_capture(CUgraphInstantiate_flags(0))?;
        let (graph, mut before) = (graph.expect("it has kernels"), rows[3].to_vec()?);
        for step in [1.0, 0.0, 2.3] {
            let values = (0..tokens * EXPERTS).map(|at| (at as f32 * step).sin());
            logits.copy_from_slice(&Vec::from_iter(values))?;
            graph.launch()?;
            let replayed = rows[3].to_vec()?;
            launch(&device.without_dependent_launch(), &logits, &mut rows)?;
            assert!(cast_slice::<_, u16>(&replayed) == cast_slice::<_, u16>(&rows[3].to_vec()?));
            assert!(replayed != before && replayed.iter().all(|it| it.is_finite()));
            before = replayed;
        }
    }
    Ok(())
}
