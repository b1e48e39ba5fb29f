//! `gemm run` on `i8 * i8`.

use gemm_test_support::stored::{Named, Tensor, named};
use safetensors::Dtype::{F32, I8, I32};
use safetensors::SafeTensors;

use crate::run::args;
use crate::run_scaled::{output, sandbox};

const EXACT: &str = "precision: i8 -> i32";

/// One row of 127s, against such a row and one of −128s.
fn operands(k: usize) -> Named {
    let b = [vec![127; k], vec![0x80; k]].concat();
    let [a, b] =
        [(1, vec![127; k]), (2, b)].map(|(rows, bytes)| Tensor::raw(I8, &[rows, k], bytes));
    named("", [("a", a), ("b", b)])
}

#[test]
fn an_i32_output_is_the_exact_sum() {
    let sandbox = sandbox(&operands(2001));
    sandbox.succeeds(&args(EXACT, &[]));
    let file = sandbox.read("out");
    let out = SafeTensors::deserialize(&file)
        .unwrap()
        .tensor("out")
        .unwrap();
    let sums = [127 * 127 * 2001, -127 * 128 * 2001].map(i32::to_le_bytes);
    assert_eq!((out.dtype(), out.data()), (I32, sums.as_flattened()));
}

#[test]
fn scales_multiply_the_sums() {
    let scales = [
        ("scale_a", Tensor::new(F32, &[1, 1], &[0.5])),
        ("scale_b", Tensor::new(F32, &[2], &[0.25, 3.0])),
    ];
    let sandbox = sandbox(&[operands(8), named("", scales)].concat());
    sandbox.succeeds(&args("precision: i8 -> f32, scaling: rowwise", &[]));
    assert_eq!(
        output(&sandbox),
        (F32, vec![127.0 * 127.0, -127.0 * 128.0 * 12.0])
    );
}

#[test]
fn a_k_that_could_overflow_is_refused() {
    sandbox(&operands(1 << 17)).fails(&args(EXACT, &[]), &["131", "overflow i32"]);
}
