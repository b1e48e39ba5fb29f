//! What `gemm bench` does before it reaches a GPU.

use crate::{BF16, Sandbox};

#[test]
fn it_needs_a_gpu() {
    let sandbox = Sandbox::new();
    sandbox.fails(&["bench", BF16, "--shape", "64x64x64"], &["needs a GPU"]);
    for suite in [
        "large", "fp8", "block", "micro", "fused", "batched", "types", "small", "weights",
    ] {
        sandbox.fails(&["bench", "--suite", suite, "--json"], &["needs a GPU"]);
    }
    sandbox.fails(&["bench", "--suite=sustained", "--alone"], &["needs a GPU"]);
}

#[test]
fn an_unknown_suite_lists_the_known_ones() {
    Sandbox::new().fails(
        &["bench", "--suite", "huge"],
        &["no suite `huge`", "large, mid, decode", "layers"],
    );
}

#[test]
fn bad_declarations_are_reported_before_the_missing_gpu() {
    let args = [
        "bench",
        "precision: bf17",
        "precision: f15",
        "--shape",
        "64x64x64",
    ];
    Sandbox::new().fails(&args, &["bf17", "f15"]);
}

#[test]
fn it_takes_declarations_with_shapes_or_a_suite() {
    let sandbox = Sandbox::new();
    sandbox.fails(&["bench"], &["SPEC"]);
    sandbox.fails(&["bench", BF16], &["--shape"]);
    sandbox.fails(
        &["bench", BF16, "--suite", "large"],
        &["cannot be used with"],
    );
}

#[test]
fn batch_options_need_a_declaration_that_uses_them() {
    let sandbox = Sandbox::new();
    let grouped = "precision: bf16, batch: grouped";
    let args = ["bench", "--shape=20x64x64", "--groups=3,0,17", BF16];
    sandbox.fails(&args, &["--groups needs a declaration"]);
    sandbox.fails(&[&args[..], &[grouped]].concat(), &["needs a GPU"]);
    sandbox.fails(
        &["bench", "--suite=batched", "--experts=2"],
        &["cannot be used with"],
    );
}
