//! Holds the kernels to NVIDIA's assembler.

use gemm_runtime::Module;
use gemm_runtime::experts::{Combine, GroupScore, Router, Routing, Scoring};
use gemm_test_support::assembler::complaints;
use rayon::prelude::*;

fn assemble(modules: Vec<Module>) {
    let faults = |module: &Module| {
        let log = complaints(module.arch(), module.ptx());
        (!log.is_empty()).then(|| format!("{}\n{}", module.name(), log.join("\n")))
    };
    let faults: Vec<_> = modules.par_iter().filter_map(faults).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn routers_assemble_without_spills() {
    let largest = Routing::new(1024, 16).corrected();
    let routings = [
        Routing::new(32, 4).renormalised(),
        (largest.clone().scoring(Scoring::Sigmoid)).groups(32, 4, GroupScore::BestTwo),
        largest.renormalised(),
        Routing::new(1000, 16)
            .corrected()
            .groups(5, 2, GroupScore::BestTwo),
    ];
    assemble(routings.map(|it| Router::modules(&it).unwrap()).concat());
}

#[test]
fn combinations_assemble_without_spills() {
    let norm = "precision: bf16 -> e4m3, scaling: none * none -> block_1x128,
        epilogue: |acc, residual: matrix<bf16>, gamma: per_col<bf16>, h: &mut matrix<bf16>, squares: &mut row_sum| {
            let x = acc + residual; *h = x; *squares = x * x; x * gamma
        }";
    let specs = [("precision: f16", 4), ("precision: f32", 16), (norm, 8)];
    let modules =
        |(spec, top_k): (&str, _)| Combine::modules(&spec.parse().unwrap(), top_k).unwrap();
    assemble(specs.map(modules).concat());
}
