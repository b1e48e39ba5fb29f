//! What `gemm bench` does before it reaches a GPU.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::Value;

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
fn a_list_is_read_to_its_end_first() {
    let sandbox = Sandbox::new();
    let good = r#"{"spec": "precision: bf16, batch: grouped", "shape": "9x8x8", "batches": 2, "groups": [4, 5], "kind": "tiny"}"#;
    for (list, phrases) in [
        (format!("{good}\n\n{good}\n"), &["needs a GPU"][..]),
        (
            format!("{good}\n{}", good.replace("9x8x8", "9x8")),
            &["line 2 of list", "9x8"],
        ),
        (good.replace("spec", "text"), &["line 1", "`spec`"]),
        (String::new(), &["no products"]),
    ] {
        sandbox.write("list", list);
        sandbox.fails(&["bench", "--list", "list"], phrases);
    }
    sandbox.fails(&["bench", "--list", "absent"], &["cannot read absent"]);
}

#[test]
fn the_survey_draws_a_list_whose_declarations_all_have_kernels() {
    let mut draw = Command::new("python3");
    draw.args(["-B", "-m", "benches.survey", "draw", "0"]);
    let draw = draw.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let list = String::from_utf8(draw.output().unwrap().stdout).unwrap();
    let sandbox = Sandbox::new();
    sandbox.write("list", &list);
    sandbox.fails(&["bench", "--list", "list"], &["needs a GPU"]);

    let products = Vec::from_iter(list.lines().map(|it| it.parse::<Value>().unwrap()));
    let shapes = products
        .iter()
        .map(|it| (it["spec"].as_str(), it["shape"].as_str()));
    for (spec, shape) in BTreeMap::from_iter(shapes) {
        let text = sandbox.succeeds(&["explain", spec.unwrap(), "--shape", shape.unwrap()]);
        assert!(text.contains("\nkernel "), "{text}");
    }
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
