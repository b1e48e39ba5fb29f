//! Holds every quantiser to NVIDIA's assembler.

use gemm_runtime::quantise::{Narrow, Quantiser, Wide};
use gemm_runtime::{E2M1x2, F8E4M3, F8E5M2, Module, bf16, f16};
use gemm_test_support::assembler::complaints;
use rayon::prelude::*;

use crate::harness::{fp8_recipes, mx_recipes, nvfp4_recipes};

/// The modules of every recipe that fits the types.
fn modules<In: Wide, Out: Narrow>() -> Vec<Module> {
    let recipes = [fp8_recipes(), mx_recipes(), nvfp4_recipes()].concat();
    let modules = recipes.into_iter().flat_map(Quantiser::<In, Out>::modules);
    modules.flatten().collect()
}

fn modules_from<In: Wide>() -> Vec<Module> {
    [
        modules::<In, F8E4M3>(),
        modules::<In, F8E5M2>(),
        modules::<In, E2M1x2>(),
        modules::<In, i8>(),
    ]
    .concat()
}

/// Assembles every module for sm_90a, and one in `step` of the portable ones for each of their GPUs.
fn assemble(step: usize) {
    let mut modules = [
        modules_from::<f16>(),
        modules_from::<bf16>(),
        modules_from::<f32>(),
    ]
    .concat();
    modules.sort_by(|a, b| a.ptx().cmp(b.ptx()));
    modules.dedup();
    assert_eq!(modules.len(), 3 * 180);
    let targets = [
        ("sm_90a", "sm_90a", 1),
        ("sm_89", "sm_89", step),
        ("sm_89", "sm_100", step),
        ("sm_89", "sm_120", step),
        ("sm_80", "sm_80", step),
        ("sm_80", "sm_86", step),
        ("sm_80", "sm_89", step),
    ];
    let mut jobs = Vec::new();
    for (turn, (arch, gpu, step)) in targets.into_iter().enumerate() {
        let build = modules.iter().filter(|it| it.arch() == arch);
        jobs.extend(build.skip(turn % step).step_by(step).map(|it| (gpu, it)));
    }
    let faults = |(gpu, module): (&str, &Module)| {
        let (log, summary) = (complaints(gpu, module.ptx()), module.ptx().lines().next()?);
        (!log.is_empty())
            .then(|| format!("{summary}, {} on {gpu}\n{}", module.name(), log.join("\n")))
    };
    let faults: Vec<_> = jobs.into_par_iter().filter_map(faults).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn modules_assemble_without_spills() {
    assemble(11);
}

#[test]
#[ignore = "takes minutes"]
fn every_module_assembles_for_every_gpu() {
    assemble(1);
}
