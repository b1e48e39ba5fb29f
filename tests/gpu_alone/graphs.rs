//! Launches that are captured in CUDA graphs, and replayed.
#![allow(unsafe_code)]

use gemm_check::{ActOrder, Case, Cpu, Data, Inputs, Shape, Side, Trial};
use gemm_dsl::signature::Role;
use gemm_runtime::cudarc::driver::CudaGraph;
use gemm_runtime::cudarc::driver::sys::{
    self, CUgraphInstantiate_flags, CUgraphNodeType, CUstreamCaptureMode,
};
use gemm_runtime::{Buffer, Device, Kernel};
use gemm_test_support::builds::{available, by_build, declare};
use gemm_test_support::devices::untracked_stream;
use gemm_test_support::sample::{Sample, garbage, poisoned};

use crate::{load, take_turn};

fn capture(device: &Device, work: impl FnOnce() -> gemm_runtime::Result<()>) -> CudaGraph {
    let stream = device.stream().unwrap();
    stream
        .begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
        .unwrap();
    let launched = work();
    let graph = stream.end_capture(CUgraphInstantiate_flags(0));
    launched.unwrap();
    graph.unwrap().unwrap()
}

fn allocates(graph: &CudaGraph) -> bool {
    let mut nodes = [std::ptr::null_mut(); 32];
    let mut count = nodes.len();
    // SAFETY: the graph is alive, and there is room for `count` nodes.
    unsafe { sys::cuGraphGetNodes(graph.cu_graph(), nodes.as_mut_ptr(), &raw mut count) }
        .result()
        .unwrap();
    nodes[..count].iter().any(|&node| {
        let mut kind = CUgraphNodeType::CU_GRAPH_NODE_TYPE_EMPTY;
        // SAFETY: the node belongs to that graph.
        unsafe { sys::cuGraphNodeGetType(node, &raw mut kind) }
            .result()
            .unwrap();
        kind == CUgraphNodeType::CU_GRAPH_NODE_TYPE_MEM_ALLOC
    })
}

struct Operands {
    x: Sample,
    w: Sample,
    y: Buffer<f32>,
}

impl Operands {
    fn new(device: &Device, k: usize) -> Self {
        Self {
            x: Sample::new(device, 70, k, 1),
            w: Sample::new(device, 264, k, 2),
            y: poisoned(device, 70, 264),
        }
    }

    fn verify_replay(&mut self, device: &Device, graph: &CudaGraph, seed: u64) {
        let Self { x, w, y } = self;
        x.values = Sample::new(device, x.buffer.rows(), x.buffer.cols(), seed).values;
        x.buffer.copy_from_slice(&x.values).unwrap();
        graph.launch().unwrap();
        x.assert_product(w, &y.to_vec().unwrap());
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_replays_with_new_inputs_after_another_is_destroyed() {
    let (_turn, device) = (take_turn(), untracked_stream());
    let kernel = load(&device, "tile: 128x128x64, reduction: none");
    let mut operands = Operands::new(&device, 136);
    let Operands { x, w, y } = &mut operands;
    let mut graph = || capture(&device, || kernel.launch(&device, x.times(w, y)));
    let (first, second) = (graph(), graph());
    drop(first);
    for seed in 3..6 {
        operands.verify_replay(&device, &second, seed);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_replays_after_its_kernel_is_dropped() {
    let (_turn, device) = (take_turn(), untracked_stream());
    let kernel = load(&device, "tile: 128x128x64, reduction: none");
    let mut operands = Operands::new(&device, 136);
    let args = operands.x.times(&operands.w, &mut operands.y);
    let graph = capture(&device, || kernel.launch(&device, args));
    drop(kernel);
    // This would take the place of code that was unloaded.
    let _other = load(&device, "tile: 64x64x64, reduction: none");
    operands.verify_replay(&device, &graph, 3);
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_has_dependent_launches_only_if_its_driver_can_hold_them() {
    type Edges = unsafe extern "C" fn(sys::CUgraph, *mut usize, *mut usize, *mut usize) -> u32;
    const LOSSY_QUERY: u32 = 402;
    let (_turn, device) = (take_turn(), untracked_stream());
    let kernel = load(&device, "tile: 64x64x64, reduction: two_phase(2)");
    let mut operands = Operands::new(&device, 1000);
    let args = operands.x.times(&operands.w, &mut operands.y);
    let mut workspace = garbage(&device, kernel.workspace_bytes(&args).unwrap());
    let graph = capture(&device, || {
        kernel.launch_with_workspace(&device, args, &mut workspace)
    });
    let (mut version, mut from, mut to, mut count) = (0, 0, 0, 1);
    // SAFETY: this is the function's first version, which refuses to list an edge that has data.
    // The graph is alive, and there is room for `count` edges.
    let status = unsafe {
        sys::cuDriverGetVersion(&raw mut version).result().unwrap();
        let edges = sys::culib().get::<Edges>("cuGraphGetEdges").unwrap();
        edges(graph.cu_graph(), &raw mut from, &raw mut to, &raw mut count)
    };
    let overlaps = version >= 12_030 && kernel.arch() == "sm_90a";
    assert_eq!(status, if overlaps { LOSSY_QUERY } else { 0 });
    operands.verify_replay(&device, &graph, 3);
}

/// With an odd K, the graph repacks its inputs too.
fn for_each_split(verify: impl Fn(&Device, &Kernel, Operands)) {
    let (_turn, device) = (take_turn(), untracked_stream());
    for reduction in available(&["cluster(4)", "two_phase(4)", "stream_k", "atomic(4)"]) {
        for tile in [
            by_build("128x128x64, cluster: 2x1", "128x128x64"),
            "16x64x64",
        ] {
            let kernel = load(&device, &format!("tile: {tile}, reduction: {reduction}"));
            for k in [1000, 1001] {
                eprintln!("{kernel:?}, K = {k}");
                verify(&device, &kernel, Operands::new(&device, k));
            }
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn split_k_replays_over_a_dirty_workspace() {
    for_each_split(|device, kernel, mut operands| {
        let args = operands.x.times(&operands.w, &mut operands.y);
        let bytes = kernel.workspace_bytes(&args).unwrap();
        let mut workspace = garbage(device, bytes);
        let graph = capture(device, || {
            kernel.launch_with_workspace(device, args, &mut workspace)
        });
        assert!(!allocates(&graph));
        for (seed, dirt) in [(3, 0xff), (5, 0x41)] {
            workspace.copy_from_slice(&vec![dirt; bytes]).unwrap();
            operands.verify_replay(device, &graph, seed);
            operands.verify_replay(device, &graph, seed + 1);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn split_k_is_captured_with_no_workspace() {
    for_each_split(|device, kernel, mut operands| {
        let args = operands.x.times(&operands.w, &mut operands.y);
        let needs_one = kernel.workspace_bytes(&args).unwrap() > 0;
        let graph = capture(device, || kernel.launch(device, args));
        assert_eq!(allocates(&graph), needs_one);
        for seed in 3..6 {
            operands.verify_replay(device, &graph, seed);
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_replays_with_new_routing() {
    let (_turn, device) = (take_turn(), untracked_stream());
    for keys in [
        by_build(
            "tile: 128x128x64, cluster: 2x1, reduction: none",
            "tile: 128x128x64, reduction: none",
        ),
        by_build(
            "tile: 16x64x64, reduction: cluster(2)",
            "tile: 48x80x32, reduction: none",
        ),
        "tile: 64x64x64, reduction: two_phase(2)",
        "tile: 64x64x64, reduction: atomic(2)",
        "tile: 128x128x64, reduction: stream_k",
    ] {
        let epilogue = "|[gate, up], bias @ [bg, bu]: per_col<bf16>| relu(gate + bg) - up * bu";
        let kernel = load(
            &device,
            &format!("{keys}, batch: grouped, epilogue: {epilogue}"),
        );
        let case = Case::new(Shape {
            m: 700,
            n: 528,
            k: 520,
        })
        .batches(4)
        .data(Data::Integers);
        let mut host = Inputs::of(kernel.spec(), &case).unwrap();
        let mut inputs = host.upload(&device).unwrap();
        let mut out = host.blank_output().unwrap().upload(&device).unwrap();
        let args = inputs.args(out.view_mut(host.out).unwrap()).unwrap();
        let mut workspace = garbage(&device, kernel.workspace_bytes(&args).unwrap());
        let graph = capture(&device, || {
            kernel.launch_with_workspace(&device, args, &mut workspace)
        });
        assert!(!allocates(&graph));
        for ends in [
            [1, 130, 131, 700],
            [700; 4],
            [0; 4],
            [0, 0, 0, 699],
            [300, 20, 900, -1],
        ] {
            out.bytes
                .copy_from_slice(host.blank_output().unwrap().bytes())
                .unwrap();
            let memory = &mut inputs.get_mut(Role::GroupEnds).unwrap().memory;
            memory
                .bytes
                .copy_from_slice(bytemuck::cast_slice::<i32, _>(&ends))
                .unwrap();
            graph.launch().unwrap();
            host.group_ends = Some(ends.to_vec());
            let verdict = Trial::of(&device, host.clone())
                .unwrap()
                .check_output(&out, &Cpu);
            verdict.unwrap_or_else(|error| panic!("{keys}, ends {ends:?}: {error}"));
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_graph_of_packed_weights_replays_with_new_activations() {
    let (_turn, device) = (take_turn(), untracked_stream());
    for (recipe, m) in [
        ("bf16 * u4 -> f32, scaling: none * group_128<bf16>", 3),
        (
            "e4m3 * i4 -> f32, scaling: row * group_128, batch: grouped",
            300,
        ),
        ("f16 * q4_k -> f32, reduction: two_phase(2)", 40),
    ] {
        let kernel = Kernel::load_lazy(&device, &declare(&format!("precision: {recipe}"))).unwrap();
        let case = Case::new(Shape { m, n: 520, k: 1024 }).batches(4);
        let case = case.data(Data::Integers).act_order(ActOrder::PerBatch);
        let mut host = Inputs::of(kernel.spec(), &case).unwrap();
        let mut inputs = host.upload(&device).unwrap();
        let packed = inputs.pack(&device, &kernel).unwrap();
        let mut out = host.blank_output().unwrap().upload(&device).unwrap();
        let args = inputs
            .args_with(packed.as_ref(), out.view_mut(host.out).unwrap())
            .unwrap();
        let mut workspace = garbage(&device, kernel.workspace_bytes(&args).unwrap());
        let graph = capture(&device, || {
            kernel.launch_with_workspace(&device, args, &mut workspace)
        });
        assert!(!allocates(&graph));
        for seed in 1..3 {
            host.a.memory = Inputs::of(kernel.spec(), &case.seed(seed))
                .unwrap()
                .a
                .memory;
            let a = &mut inputs.get_mut(Role::Operand(Side::A)).unwrap().memory;
            a.bytes.copy_from_slice(host.a.memory.bytes()).unwrap();
            graph.launch().unwrap();
            let verdict = Trial::of(&device, host.clone())
                .unwrap()
                .check_output(&out, &Cpu);
            verdict.unwrap_or_else(|error| panic!("{recipe}: {error}"));
        }
    }
}
