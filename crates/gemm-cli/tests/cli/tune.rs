//! `gemm tune` with no GPU, where the cost model gives the times.

use crate::{BF16, Sandbox};

#[test]
fn the_best_estimate_is_a_declaration_that_runs_in_the_time_given() {
    let sandbox = Sandbox::new();
    let shape = "--shape=40x136x520";
    let output = sandbox.succeeds(&["tune", BF16, shape]);
    assert!(
        output.starts_with("GPU: none") && !output.contains("winner"),
        "{output}"
    );
    let declaration = output.lines().last().unwrap();
    for key in ["tile: ", "cluster: ", "stages: ", "reduction: "] {
        assert!(declaration.contains(key), "{output}");
    }
    sandbox.succeeds(&["check", declaration, shape]);

    let time = |output: &str| {
        let line = output.lines().find(|it| it.starts_with("best estimate: "));
        line.unwrap().split(',').next().unwrap().to_owned()
    };
    let again = sandbox.succeeds(&["tune", declaration, shape]);
    assert_eq!(time(&again), time(&output));
    assert!(again.contains("the best 1 of 1"), "{again}");
}

#[test]
fn packed_weights_are_offered_only_tiles_that_they_can_have() {
    let (sandbox, shape) = (Sandbox::new(), "--shape=40x520x1024");
    let output = sandbox.succeeds(&["tune", "precision: bf16 * q4_k", shape, "--report=r.md"]);
    sandbox.succeeds(&["check", output.lines().last().unwrap(), shape]);
    let report = String::from_utf8(sandbox.read("r.md")).unwrap();
    assert!(!report.contains("must be a multiple"), "{report}");
}

#[test]
fn the_report_has_every_part_and_keeps_text_as_text() {
    let sandbox = Sandbox::new();
    let declaration = "precision: bf16, tile: 128x256x64, epilogue: |acc| acc * 2.0";
    let shapes = ["--shape=2048x2048x2048", "--shape=128x256x16384"];
    let output =
        sandbox.succeeds(&[&["tune", declaration, "--report", "a (b).md"], &shapes[..]].concat());
    assert!(
        output.contains("best estimate over all 2 shapes"),
        "{output}"
    );
    let report = String::from_utf8(sandbox.read("a (b).md")).unwrap();
    for phrase in [
        "# Tuning report: an estimate",
        "## Goal",
        "## Context",
        "## Method",
        "(a%20%28b%29.md.svg)",
        "## 128x256x16384",
        "### Baseline and profile",
        "bound by arithmetic",
        "### Steps",
        "refused: 5 stages of a 128x256x64",
        "| 4096x2048x2048 |",
        "### Takeaways",
        r"epilogue: \|acc\| acc \* 2.0",
        &format!("gemm tune '{declaration}' --report 'a (b).md'"),
        output.lines().last().unwrap(),
    ] {
        assert!(report.contains(phrase), "no {phrase:?} in: {report}");
    }
    let plot = String::from_utf8(sandbox.read("a (b).md.svg")).unwrap();
    assert!(plot.starts_with("<svg") && plot.contains("128x256x16384: estimated speed"));
}

#[test]
fn a_portable_winner_names_its_arch_and_fits_the_gpu() {
    let sandbox = Sandbox::new();
    let output = sandbox.succeeds(&[
        "tune",
        "precision: f64",
        "--shape=2048x2048x2048",
        "--arch=sm_86",
    ]);
    let declaration = output.lines().last().unwrap();
    assert!(
        output.contains("Note: only the sm_80 build is tuned"),
        "{output}"
    );
    assert!(
        declaration.ends_with("arch: sm_80") && !declaration.contains("cluster"),
        "{output}"
    );
    sandbox.succeeds(&["explain", declaration, "--arch=sm_86"]);
}

#[test]
fn other_sizes_are_only_those_that_exist() {
    let sandbox = Sandbox::new();
    let report = |args: &[&str]| {
        sandbox.succeeds(&[&["tune", "--report=r.md"], args].concat());
        String::from_utf8(sandbox.read("r.md")).unwrap()
    };
    let tall = report(&["precision: bf16, tile: 128x64x64", "--shape=2147483647x8x8"]);
    assert!(
        tall.contains("| 1073741823x8x8 |") && !tall.contains("4294967294"),
        "{tall}"
    );
    let grouped = "precision: bf16, tile: 64x64x64, batch: grouped";
    assert!(!report(&[grouped, "--shape=100x64x64", "--groups=3,17"]).contains("scales"));
}

#[test]
fn bad_input_is_refused_before_the_sweep() {
    let sandbox = Sandbox::new();
    sandbox.write("kept.md", BF16);
    let fails = |args: &[&str], phrase| sandbox.fails(&[&["tune"], args].concat(), &[phrase]);
    fails(&[BF16], "--shape");
    fails(&["precision: bf17", "--shape=8x8x8"], "bf17");
    fails(&[BF16, "--shape=8x8x8", "--groups=3,5"], "--groups needs");
    fails(
        &[BF16, "--shape=8x8x8", "--report=none/r.md"],
        "its directory does not exist",
    );
    fails(
        &[BF16, "--shape=8x8x8", "--shape=0x8x8", "--report=kept.md"],
        "0x8x8 is empty",
    );
    fails(
        &[BF16, "--shape=8x8x8", "--report=new/"],
        "names a directory",
    );
    fails(
        &["@kept.md", "--shape=8x8x8", "--report=./kept.md"],
        "holds the declaration",
    );
    assert_eq!(sandbox.read("kept.md"), BF16.as_bytes());
}
