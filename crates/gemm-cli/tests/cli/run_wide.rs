//! `gemm run` in tf32, f32 and f64.

use gemm_test_support::stored::{Tensor, named, table};
use safetensors::Dtype::{BF16, F32, F64};
use safetensors::SafeTensors;

use crate::Sandbox;
use crate::run::args;
use crate::run_fused::{K, M, N, plain, ramp};
use crate::run_scaled::{output, sandbox};

fn doubles(shape: &[usize], values: &[f64]) -> Tensor {
    let bytes = values.iter().flat_map(|value| value.to_le_bytes());
    Tensor::raw(F64, shape, bytes.collect())
}

fn double_output(sandbox: &Sandbox) -> Vec<f64> {
    let file = sandbox.read("out");
    let out = SafeTensors::deserialize(&file)
        .unwrap()
        .tensor("out")
        .unwrap();
    assert_eq!(out.dtype(), F64);
    let values = out.data().as_chunks().0.iter().copied();
    values.map(f64::from_le_bytes).collect()
}

fn times(values: Vec<f64>, factor: f64) -> Vec<f64> {
    values.into_iter().map(|value| value * factor).collect()
}

#[test]
fn f32_keeps_the_bits_that_tf32_rounds_away() {
    let (a, b, factor) = (plain(M, 1), plain(N, 2), 1.0 + 2_f64.powi(-13));
    let long = Tensor::new(F32, &[M, K], &times(a.values(), factor));
    let sandbox = sandbox(&named("", [("a", long), ("b", b.elements(F32))]));
    for (spec, factor) in [
        ("precision: f32", factor),
        ("precision: f16x3, tile: 64x64x32", factor),
        ("precision: tf32", 1.0),
    ] {
        sandbox.succeeds(&args(spec, &[]));
        assert_eq!(
            output(&sandbox),
            (F32, times(a.times(&b), factor)),
            "{spec}"
        );
    }
}

#[test]
fn every_f64_argument_keeps_the_bits_that_f32_lacks() {
    let spec = "precision: f64, epilogue: |acc, s: scalar, d: device_scalar, r: per_row<f64>, \
                c: per_col<f64>, m: matrix<f64>, out| acc + s + d + r + c + m + out";
    let long = |values, bits: i32| times(values, 1.0 + 2_f64.powi(-bits));
    let (a, b) = (plain(M, 1), plain(N, 2));
    let (s, d) = (long(vec![3.0], 31), long(vec![5.0], 32));
    let (r, c) = (long(ramp([M, 1]), 33), ramp([1, N]));
    let (m, old) = (long(ramp([M, N]), 34), long(ramp([M, N]), 35));
    let sandbox = sandbox(&named(
        "",
        [
            ("a", doubles(&[M, K], &long(a.values(), 30))),
            ("b", doubles(&[N, K], &b.values())),
            ("s", doubles(&[], &s)),
            ("d", doubles(&[1], &d)),
            ("r", doubles(&[M], &r)),
            ("c", Tensor::new(BF16, &[N], &c)),
            ("m", doubles(&[M, N], &m)),
            ("out", doubles(&[M, N], &old)),
        ],
    ));
    let report = sandbox.succeeds(&args(spec, &[]));
    assert!(report.contains("F64 [5, 12]"), "{report}");
    let acc = long(a.times(&b), 30);
    let expected = table([M, N], |row, col| {
        let at = row * N + col;
        acc[at] + s[0] + d[0] + r[row] + c[col] + m[at] + old[at]
    });
    assert_eq!(double_output(&sandbox), expected);
}

#[test]
fn a_layer_may_be_f32_or_f64_and_the_error_gives_a_declaration_that_fits() {
    let (a, b) = (plain(M, 1), plain(N, 2));
    let sandbox = sandbox(&named(
        "",
        [
            ("a", a.elements(F32)),
            ("single.weight", b.elements(F32)),
            ("double.weight", doubles(&[N, K], &b.values())),
            ("brain.weight", b.elements(BF16)),
        ],
    ));
    sandbox.succeeds(&args("precision: tf32 -> f64", &["--layer=b=single"]));
    assert_eq!(double_output(&sandbox), a.times(&b));
    for (spec, layer, fitting) in [
        ("precision: tf32", "b=double", "f64 -> f32"),
        ("precision: tf32", "b=brain", "bf16 -> f32"),
        (
            "precision: e4m3, scaling: rowwise",
            "b=single",
            "f32 -> bf16",
        ),
    ] {
        let advice = format!("use 'precision: {fitting}'");
        sandbox.fails(&args(spec, &["--layer", layer]), &[&advice]);
    }
}

#[test]
fn a_tensor_of_another_type_is_refused_and_the_old_output_stays() {
    let sandbox = sandbox(&named(
        "",
        [
            ("a", Tensor::zeros(F32, &[M, K])),
            ("b", Tensor::zeros(F32, &[N, K])),
            ("double", Tensor::zeros(F64, &[N, K])),
            ("bias", Tensor::zeros(F64, &[N])),
            ("out", Tensor::zeros(F32, &[M, N])),
        ],
    ));
    sandbox.write("out", "precious");
    let cases: [(_, &[&str], _); 4] = [
        ("f64", &[], ["`a` is F32", "needs F64 [M, K]"]),
        (
            "tf32",
            &["--tensor=b=double", "--no-bias"],
            ["`b` is F64", "needs F32 [N, K]"],
        ),
        (
            "f32, epilogue: |acc, bias: per_col<f32>| acc + bias",
            &[],
            ["`bias` is F64", "needs F32, BF16 or F16 [12]"],
        ),
        (
            "f32 -> f64, epilogue: |acc, out| acc + out",
            &["--no-bias"],
            ["`out` is F32", "must be F64 [5, 12]"],
        ),
    ];
    for (precision, more, phrases) in cases {
        sandbox.fails(&args(&format!("precision: {precision}"), more), &phrases);
    }
    assert_eq!(sandbox.read("out"), b"precious");
}
