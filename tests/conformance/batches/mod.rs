//! Strided batches, and the groups of a mixture of experts.

mod fitted;
mod gathered;
mod grouped;
mod grouped_k;
mod invariance;
mod refusals;
mod strided;
mod typed;

use gemm_check::{Case, CheckError, Data, Inputs, Placement, check};
use gemm_runtime::Kernel;
use rayon::prelude::*;

use crate::harness::{large_simulator, load, shape};
use crate::routes::closures::BIAS;
use crate::routes::{cross, for_each, spec, with_each_closure};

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

/// The skinny kernel narrows its columns to fill the SMs, so its tiles start inside blocks of scales.
#[test]
fn columns_spread_over_all_of_an_h100s_sms() {
    let recipes = [
        "bf16",
        "e4m3, scaling: block_1x128_128x128",
        "bf16 * e2m1, scaling: none * mx",
    ];
    let gated = "|[gate, up], bias @ [bg, bu]: per_col<bf16>| gate * bg + up - bu";
    let recipes = cross(&recipes, ", batch: ", &["strided", "grouped"]);
    with_each_closure(&recipes, &[gated])
        .par_iter()
        .for_each(|recipe| {
            let device = large_simulator();
            let kernel = Kernel::load_lazy(&device, &spec(recipe)).unwrap();
            let case = Case::new(shape(7, 2122, 138))
                .batches(2)
                .data(Data::Integers);
            check(&device, &kernel, &case).unwrap_or_else(|error| panic!("{recipe}: {error}"));
        });
}

#[test]
fn a_sample_passes_the_right_kernel_and_no_other() {
    let recipes = cross(
        &["bf16, tile: 64x64x64"],
        ", batch: ",
        &["strided", "grouped"],
    );
    for_each(&with_each_closure(&recipes, &[BIAS]), |subject| {
        let trial = subject.trial(Case::new(shape(70, 72, 40)).batches(4));
        assert_eq!(
            trial.check_sample(&subject.kernel, 64).unwrap().elements,
            64
        );
        let other = subject
            .kernel
            .spec()
            .to_string()
            .replace("acc + bias", "acc - bias");
        let verdict = trial.check_sample(&load(&subject.device, &other), 64);
        assert!(
            matches!(verdict, Err(CheckError::Wrong { .. })),
            "{verdict:?}"
        );
    });
}
