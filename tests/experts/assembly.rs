//! Holds the kernels to NVIDIA's assembler.

use gemm_runtime::Module;
use gemm_runtime::experts::{GroupScore, Router, Routing, Scoring};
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
