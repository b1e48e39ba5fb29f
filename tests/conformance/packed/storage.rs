//! How large packed weights are, and which declarations can share them.

use gemm_check::{ActOrder, Case, Cpu, Data, Inputs, Shape, Trial};
use gemm_dsl::PackedMatrix;
use gemm_dsl::signature::{Arg, Role};
use gemm_runtime::tools::{KernelExt, SpecExt};
use gemm_test_support::builds::by_build;

use super::{FOLDED, for_each_format};
use crate::harness::{device, load, shape};

/// The N and K of layers of Llama-3 8B, Qwen3-30B-A3B, DeepSeek-V3, gpt-oss and GPT-2.
const LAYERS: [[u32; 2]; 14] = [
    [6144, 4096],
    [4096, 14336],
    [128_256, 4096],
    [1536, 2048],
    [2048, 768],
    [576, 7168],
    [2112, 7168],
    [32768, 512],
    [5120, 2880],
    [2880, 2880],
    [2880, 4096],
    [2304, 768],
    [768, 3072],
    [50257, 768],
];

#[test]
fn real_layers_grow_by_little() {
    for_each_format(|subject| {
        let (declared, plan) = (subject.kernel.spec().declared(), subject.kernel.plan());
        let packed_bytes = |Shape { n, k, .. }| {
            PackedMatrix::new(plan.packed_format().unwrap(), [1, n, k], 0).bytes()
        };
        let small = subject.whole_bytes(shape(1, 17, 130));
        let inputs = Inputs::of(subject.kernel.spec(), &Case::new(small)).unwrap();
        let inputs = inputs.upload(&subject.device).unwrap();
        let packed = inputs
            .pack(&subject.device, &subject.kernel)
            .unwrap()
            .unwrap();
        assert_eq!(packed.bytes() as u64, packed_bytes(small));

        // Each tile repeats a zero point or a scale that is stored once for many.
        let scale = declared.scaling[1];
        let repeats = scale.block_rows() > Some(1)
            || (declared.precision.b.has_zeros(scale)
                && !scale.is_group()
                && declared.precision.b.packing() == 2);
        let limit = if repeats { 1.06 } else { 1.05 };
        let layers = LAYERS.map(|[n, k]| shape(1, n, k));
        for layer in layers
            .into_iter()
            .filter(|&it| declared.shape_fault(it).is_none())
        {
            let bytes = |arg: &Arg| {
                // Files hold a zero point in as many bits as a code.
                let in_byte = match arg.role {
                    Role::GroupIndex => return 0,
                    Role::ZeroPoints => declared.precision.b.packing(),
                    _ => arg.dtype.packing(),
                };
                let [rows, cols] = arg.size(layer, 1).map(u64::from);
                rows * cols * u64::from(arg.dtype.bytes()) / u64::from(in_byte)
            };
            let stored: u64 = declared.pack_signature().iter().map(bytes).sum();
            let growth = packed_bytes(layer) as f64 / stored as f64;
            assert!(growth <= limit, "{declared} at {layer}: {growth}");
        }
    });
}

#[test]
fn one_copy_serves_every_m_and_every_declaration_of_its_types() {
    let device = device();
    let case = |m| {
        let case = Case::new(shape(m, 72, 330)).data(Data::Integers);
        case.act_order(ActOrder::Shared)
    };
    let packer = load(&device, &format!("precision: {FOLDED}"));
    let stored = Inputs::of(packer.spec(), &case(1))
        .unwrap()
        .upload(&device)
        .unwrap();
    let packed = stored.pack(&device, &packer).unwrap();
    drop((stored, packer));

    let tile = by_build("tile: 64x128x256, cluster: 2x1", "tile: 32x48x256");
    for (m, out, keys) in [
        (1, "f32", "reduction: auto"),
        (150, "f32", "reduction: auto"),
        (70, "bf16", tile),
        (
            9,
            "f16",
            "layout: col * packed, determinism: batch_invariant",
        ),
        (
            9,
            "f32",
            "batch: grouped, epilogue: |[g, u], c: per_col<f32>| g - u + c",
        ),
    ] {
        let recipe = FOLDED.replace("f32", out);
        let kernel = load(&device, &format!("precision: {recipe}, {keys}"));
        let host = Inputs::of(kernel.spec(), &case(m)).unwrap();
        let inputs = host.upload(&device).unwrap();
        let mut out = host.blank_output().unwrap().upload(&device).unwrap();
        let args = inputs.args_with(packed.as_ref(), out.view_mut(host.out).unwrap());
        kernel.launch(&device, args.unwrap()).unwrap();
        let verdict = Trial::of(&device, host).unwrap().check_output(&out, &Cpu);
        verdict.unwrap_or_else(|error| panic!("{keys}: {error}"));
    }
}
