//! Strided batches, and the groups of a mixture of experts.

mod grouped;
mod invariance;
mod refusals;
mod strided;
mod typed;

use gemm_check::{Case, Inputs, Placement};

use crate::harness::shape;
use crate::routes::{cross, for_each};

/// Each recipe with a batch mode.
fn in_mode(mode: &str, recipes: &[impl AsRef<str>]) -> Vec<String> {
    cross(recipes, ", batch: ", &[mode])
}

#[test]
fn the_workspace_bound_serves_every_smaller_m() {
    let recipes = [
        "bf16",
        "bf16, layout: col * row, reduction: two_phase",
        "e4m3, scaling: mxfp8",
        "e4m3, scaling: block_1x128_128x128",
    ];
    for_each(
        &cross(&recipes, ", batch: ", &["strided", "grouped"]),
        |subject| {
            let (device, kernel) = (&subject.device, &subject.kernel);
            // An odd K sends the operands through the workspace.
            let sizes = |m| {
                let case = Case::new(shape(m, 72, 523))
                    .batches(5)
                    .all(Placement::default());
                let host = Inputs::of(kernel.spec(), &case).unwrap();
                let inputs = host.upload(device).unwrap();
                let mut out = host.blank_output().unwrap().upload(device).unwrap();
                let args = inputs.args(out.view_mut(host.out).unwrap()).unwrap();
                [
                    kernel.workspace_bytes(&args),
                    kernel.max_workspace_bytes(&args, 300),
                ]
                .map(Result::unwrap)
            };
            let sizes = [1, 2, 16, 17, 64, 129, 299, 300].map(sizes);
            let most = sizes.iter().map(|[needed, _]| *needed).max().unwrap();
            assert!(
                most > 0 && sizes.iter().all(|[_, bound]| *bound >= most),
                "{kernel:?}: {sizes:?}"
            );
        },
    );
}
