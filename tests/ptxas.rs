//! Holds the planner and the verifier to NVIDIA's assembler: whatever they accept assembles, with
//! no spill and no serialised wgmma.

#[path = "support/assembler.rs"]
mod assembler;
mod support;

use assembler::complaints;
use gemm_runtime::Spec;
use rayon::prelude::*;

fn assert_all_assemble(specs: Vec<Spec>) {
    let failures_of = |spec: &Spec| {
        let modules = spec.modules().unwrap().into_iter();
        let logs = modules.map(|module| complaints(module.arch(), module.ptx()));
        let failures = logs.filter(|log| !log.is_empty());
        failures
            .map(|log| format!("{spec}\n{}", log.join("\n")))
            .collect::<Vec<_>>()
    };
    let failures: Vec<_> = specs.par_iter().flat_map(failures_of).collect();
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
}

/// Each text follows `precision:`.
fn assert_precisions_assemble(texts: &[&str]) {
    let parse = |rest| format!("precision: {rest}").parse().unwrap();
    assert_all_assemble(texts.iter().map(parse).collect());
}

#[test]
fn random_declarations_assemble() {
    assert_all_assemble(support::accepted_declarations(120));
}

#[test]
fn random_epilogues_and_batches_assemble() {
    assert_all_assemble(support::fused::accepted_fused_declarations(40));
}

#[test]
fn the_sweep_assembles() {
    assert_all_assemble(support::sweep().collect());
}

#[test]
fn the_tiles_with_the_fewest_spare_registers_assemble() {
    let mut specs = Vec::new();
    for tile in [
        "256x208x64",
        "192x256x64",
        "192x208x80",
        "128x256x16",
        "256x128x48",
    ] {
        for rest in ["bf16", "f16 -> f32", "f16, layout: col * row, cluster: 3x2"] {
            specs.push(format!("tile: {tile}, precision: {rest}").parse().unwrap());
        }
    }
    assert_all_assemble(specs);
}

#[test]
fn serialised_wgmmas_and_spills_would_be_noticed() {
    let spec: Spec = "precision: bf16, tile: 128x256x64".parse().unwrap();
    let module = &spec.modules().unwrap()[0];
    let said = |from, to| complaints(module.arch(), &module.ptx().replace(from, to)).concat();
    assert!(said("wgmma.fence.sync.aligned;", "").contains("C75"));
    assert!(said("inc.sync.aligned.u32 240", "inc.sync.aligned.u32 176").contains("bytes spill"));
}

#[test]
fn the_tiles_with_the_most_tma_boxes_assemble() {
    let mut specs = Vec::new();
    for tile in [
        "128x56x240, layout: col * col",
        "192x16x240, layout: row * col",
        "256x208x112, layout: row * row",
        "192x240x112, layout: row * row",
    ] {
        for rest in [
            "1x4x2",
            "3x1, reduction: stream_k",
            "1x3, reduction: two_phase",
        ] {
            specs.push(
                format!("precision: f16 -> f32, tile: {tile}, cluster: {rest}")
                    .parse()
                    .unwrap(),
            );
        }
    }
    assert_all_assemble(specs);
}

#[test]
fn each_table_of_narrow_kernels_assembles() {
    let declarations = [
        "e4m3 * e5m2 -> e4m3, scaling: rowwise, accumulate: fast, layout: row * row",
        "e4m3, scaling: block_1x128 * block_128x128<bf16>",
        "e4m3 -> f32, scaling: block_1x128_1x128",
        "e2m1, scaling: nvfp4, scale_layout: swizzled",
        "f16 * e2m1, scaling: none * mx",
        "bf16 * e4m3, scaling: none * block_128x128",
    ];
    assert_precisions_assemble(&declarations);
}

#[test]
fn the_promoting_tiles_with_the_fewest_spare_registers_assemble() {
    let declarations = [
        "e4m3, scaling: block_1x128_1x128, tile: 128x240x128, cluster: 3x1, reduction: cluster(2)",
        "e4m3, scaling: block_1x128_1x128, tile: 256x128x128, reduction: none",
        "e4m3, scaling: rowwise, tile: 128x256x128",
        "e4m3, scaling: rowwise, accumulate: fast, tile: 128x248x128, reduction: stream_k",
        "e4m3, scaling: block_128x128<bf16> * row, tile: 128x224x256, cluster: 3x1x2",
        "e4m3 -> f32, scaling: row * block_128x128, tile: 128x120x32, reduction: stream_k",
        "e4m3 -> e4m3, scaling: rowwise, accumulate: fast, tile: 192x192x128, reduction: none",
    ];
    assert_precisions_assemble(&declarations);
}

#[test]
fn epilogues_and_batches_assemble_on_the_largest_tiles() {
    let tiles = [
        "bf16, tile: 128x256x64",
        "bf16 -> e4m3, tile: 192x192x64",
        "e4m3, scaling: block_1x128_128x128, tile: 128x256x128",
    ];
    let rests = [
        "epilogue: |acc, bias: per_col<f32>, scale: device_scalar| gelu_tanh(acc + bias) / scale",
        "epilogue: |acc, beta: scalar, x: matrix<f32>, out| acc + x + scaled(beta, out), batch: strided",
        "epilogue: |[g, u], c @ [cg, cu]: per_col<bf16>, w: per_row<f32>| silu(g + cg) * (u + cu) * w, batch: grouped",
        "epilogue: |acc, größe: per_col<f32>| injected(3), batch: strided",
    ];
    let texts = tiles.map(|tile| rests.map(|rest| format!("{tile}, reduction: none, {rest}")));
    assert_precisions_assemble(
        &texts
            .as_flattened()
            .iter()
            .map(String::as_str)
            .collect::<Vec<_>>(),
    );
}

#[test]
fn each_table_of_grouped_kernels_assembles() {
    assert_precisions_assemble(&[
        "bf16, batch: grouped",
        "e4m3, scaling: block_1x128_128x128, batch: grouped",
        "bf16 * e2m1, scaling: none * mx, batch: grouped, epilogue: |[g, u], c @ [cg, cu]: per_col<bf16>| silu(g + cg) * (u + cu)",
    ]);
}
