//! Shows every change to the generated PTX and to plans. `cargo insta review` accepts one.
// The macro expands to `unsafe` calls, and must still serve a crate that forbids its own.
#![forbid(unsafe_code)]

use gemm_runtime::tools::SpecExt;
use gemm_runtime::{Spec, gemm_kernel};
use twox_hash::XxHash64;

gemm_kernel! {
    struct Linear { precision: bf16, tile: 128x256x64, cluster: 2x1x1 }

    struct Auto { precision: bf16 }

    struct Narrow {
        precision: f16 -> f32,
        tile: 64x48x32,
        cluster: 1x1x1,
        stages: 3,
        layout: col * row,
    }

    struct Portable { precision: bf16, tile: 64x32x32, reduction: none, arch: sm_80 }

    struct Experts {
        precision: bf16,
        tile: 64x32x32,
        cluster: 1x1x1,
        reduction: none,
        batch: grouped,
        epilogue: |[gate, up], weight: per_row<f32>| silu(gate) * up * weight,
    }
}

/// The portable builds of `arch: auto` are long, and `portable` has one kernel like theirs.
fn for_hopper(ptx: &str) -> &str {
    let portable = ptx.find("\n// ==== portable").unwrap();
    &ptx[..portable]
}

#[test]
fn linear() {
    insta::assert_snapshot!(for_hopper(&Linear::ptx()));
}

#[test]
fn narrow() {
    insta::assert_snapshot!(for_hopper(&Narrow::ptx()));
}

#[test]
fn portable() {
    insta::assert_snapshot!(Portable::ptx());
}

#[test]
fn experts() {
    insta::assert_snapshot!(Experts::modules()[0].ptx());
}

#[test]
fn summary() {
    let summary = Auto::summary();
    assert!(summary.lines().count() < 100);
    // The snapshots above show changes to the PTX, so this one leaves out the hashes.
    let lines = summary
        .lines()
        .map(|line| line.rsplit_once("  ").map_or(line, |it| it.0.trim_end()));
    insta::assert_snapshot!(Vec::from_iter(lines).join("\n"));
}

#[test]
fn a_summary_has_each_module_with_a_hash_of_its_ptx() {
    let summary = Auto::summary();
    let lines = Vec::from_iter(summary.lines().skip(3));
    assert_eq!(lines.len(), Auto::modules().len());
    for (line, module) in lines.iter().zip(Auto::modules()) {
        let cells = Vec::from_iter(line.split_whitespace());
        let hash = format!("{:016x}", XxHash64::oneshot(0, module.ptx().as_bytes()));
        assert_eq!(
            [cells[0], cells[1], cells[6]],
            [module.name(), module.arch(), &hash]
        );
    }
}

#[test]
fn explanation() {
    let spec: Spec = "precision: bf16".parse().unwrap();
    let shape: gemm_dsl::Shape = "4096x4096x4096".parse().unwrap();
    insta::assert_snapshot!(spec.plan().explain(Some(shape.into())));
}

#[test]
fn the_macro_and_the_run_time_give_the_same_bytes() {
    let spec: Spec = "cluster: 2x1x1, tile: 128x256x64, precision: bf16"
        .parse()
        .unwrap();
    assert_eq!(spec.modules().unwrap(), Linear::modules());
    assert_eq!(spec.ptx().unwrap(), Linear::ptx());
    assert_eq!(spec.summary().unwrap(), Linear::summary());
    assert_eq!(&spec, Linear::spec());
}
