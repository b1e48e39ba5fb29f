//! `gemm run`.

use gemm_runtime::bf16;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};

use crate::Sandbox;

const SPEC: &str = "precision: bf16 -> f32";
const A: [i16; 6] = [1, 2, 3, 4, 5, 6];
const A_TRANSPOSED: [i16; 6] = [1, 4, 2, 5, 3, 6];
const B: [i16; 12] = [1, 0, 0, 0, 1, 0, 1, 1, 1, -1, 0, 2];
const B_TRANSPOSED: [i16; 12] = [1, 0, 1, -1, 0, 1, 1, 0, 0, 0, 1, 2];
const PRODUCT: [f32; 8] = [1.0, 2.0, 6.0, 5.0, 4.0, 5.0, 15.0, 8.0];

fn safetensors(tensors: &[(&str, &[usize], &[i16])]) -> Vec<u8> {
    let encode = |value: &i16| bf16::from_f32((*value).into()).to_le_bytes();
    let data: Vec<Vec<u8>> = tensors
        .iter()
        .map(|(.., values)| values.iter().flat_map(encode).collect())
        .collect();
    let views = tensors.iter().zip(&data).map(|((name, shape, _), data)| {
        (
            name,
            TensorView::new(Dtype::BF16, shape.to_vec(), data).unwrap(),
        )
    });
    safetensors::serialize(views, None).unwrap()
}

fn sandbox_with(tensors: &[(&str, &[usize], &[i16])]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("in", safetensors(tensors));
    sandbox
}

fn plain() -> Sandbox {
    sandbox_with(&[("a", &[2, 3], &A), ("b", &[4, 3], &B)])
}

pub fn args<'a>(spec: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [
        &[
            "run", spec, "--device", "sim", "--input", "in", "--output", "out",
        ],
        more,
    ]
    .concat()
}

fn output(sandbox: &Sandbox) -> (Vec<usize>, Vec<f32>) {
    let file = sandbox.read("out");
    let out = SafeTensors::deserialize(&file)
        .unwrap()
        .tensor("out")
        .unwrap();
    assert_eq!(out.dtype(), Dtype::F32);
    let values = out
        .data()
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(f32::from_le_bytes);
    (out.shape().to_vec(), values.collect())
}

#[test]
fn it_multiplies_and_names_the_device() {
    let sandbox = plain();
    let report = sandbox.succeeds(&args(SPEC, &[]));
    assert!(
        report.contains("simulator") && report.contains("F32 [2, 4]"),
        "{report}"
    );
    assert_eq!(output(&sandbox), (vec![2, 4], PRODUCT.to_vec()));
}

#[test]
fn the_layout_says_how_tensors_are_stored() {
    let sandbox = sandbox_with(&[("a", &[3, 2], &A_TRANSPOSED), ("b", &[3, 4], &B_TRANSPOSED)]);
    sandbox.succeeds(&args("precision: bf16 -> f32, layout: col * row", &[]));
    assert_eq!(output(&sandbox), (vec![2, 4], PRODUCT.to_vec()));
}

#[test]
fn empty_tensors_work() {
    let no_k = sandbox_with(&[("a", &[2, 0], &[]), ("b", &[4, 0], &[])]);
    no_k.succeeds(&args(SPEC, &[]));
    assert_eq!(output(&no_k), (vec![2, 4], vec![0.0; 8]));

    let no_m = sandbox_with(&[("a", &[0, 3], &[]), ("b", &[4, 3], &B)]);
    no_m.succeeds(&args(SPEC, &[]));
    assert_eq!(output(&no_m), (vec![0, 4], vec![]));
}

#[test]
fn a_name_in_two_inputs_matters_only_if_it_is_used() {
    let sandbox = sandbox_with(&[("a", &[2, 3], &A), ("norm", &[1], &[1])]);
    sandbox.write(
        "model",
        safetensors(&[("fc.weight", &[4, 3], &B), ("norm", &[1], &[1])]),
    );
    sandbox.succeeds(&args(
        SPEC,
        &["--input", "model", "--tensor", "b=fc.weight"],
    ));
    assert_eq!(output(&sandbox).1, PRODUCT);
    sandbox.fails(
        &args(SPEC, &["--input", "model", "--tensor", "b=norm"]),
        &["both in and model have a tensor `norm`"],
    );
}

#[test]
fn a_missing_name_lists_the_nearest_first() {
    sandbox_with(&[("a", &[2, 3], &A), ("fc.weight", &[4, 3], &B)]).fails(
        &args(SPEC, &["--tensor", "b=fc.wieght"]),
        &[
            "no input has a tensor `fc.wieght`",
            "names:\n  fc.weight\n  a",
        ],
    );
}

#[test]
fn a_mistyped_tensor_option_is_refused() {
    let sandbox = plain();
    sandbox.fails(&args(SPEC, &["--tensor", "weight"]), &["such as b=weight"]);
    sandbox.fails(
        &args(SPEC, &["--tensor", "c=b"]),
        &["the operands are a and b"],
    );
    sandbox.fails(
        &args(SPEC, &["--tensor", "b=b", "--tensor", "b=a"]),
        &["more than once"],
    );
}

#[test]
fn a_wrong_type_or_shape_says_what_is_needed() {
    plain().fails(
        &args("precision: f16", &[]),
        &["`a` is BF16 [2, 3] (`a` in in), and the declaration needs F16 [M, K]"],
    );
    sandbox_with(&[("a", &[2, 3], &A), ("b", &[1, 4, 3], &B)]).fails(
        &args(SPEC, &[]),
        &["`b` is BF16 [1, 4, 3]", "needs BF16 [N, K]"],
    );
    sandbox_with(&[("a", &[2, 3], &A), ("b", &[3, 4], &B)]).fails(
        &args(SPEC, &[]),
        &["disagree on K", "BF16 [3, 4] (`b` in in), read as [N, K]"],
    );
}

#[test]
fn damaged_files_are_refused() {
    let sandbox = plain();
    let whole = sandbox.read("in");
    let mut bad_header = whole.clone();
    bad_header[8] = b'?';
    for (contents, phrase) in [
        (&whole[..3], "3 bytes are too few"),
        (&whole[..20], "it is truncated: it has 20 bytes"),
        (&whole[..whole.len() - 1], "it is truncated"),
        (&[&whole[..], b"\n"].concat(), "it is too long"),
        (&bad_header, "header is invalid"),
        (b"a,b,c\n1,2,3\n", "not a safetensors file"),
        (b"version 1\noid sha256:0\n", "Git LFS pointer"),
        (b"PK\x03\x04\0\0\x08\x08", "as `torch.save`"),
        (b"\x93NUMPY\x01\0", "a NumPy array"),
        (b"GGUF\x03\0\0\0", "its GGUF header alone needs"),
        (b"<!doctype html>", "a web page"),
    ] {
        sandbox.write("in", contents);
        sandbox.fails(&args(SPEC, &[]), &["cannot read in", phrase]);
    }
}

#[test]
fn odd_sizes_work() {
    let sandbox = sandbox_with(&[("a", &[2, 3], &A), ("b", &[3, 3], &B[..9])]);
    sandbox.succeeds(&args(SPEC, &[]));
    assert_eq!(
        output(&sandbox),
        (vec![2, 3], vec![1.0, 2.0, 6.0, 4.0, 5.0, 15.0])
    );
}

#[test]
fn a_refused_run_leaves_the_old_output() {
    let sandbox = sandbox_with(&[("a", &[2, 3], &A), ("b", &[3, 2], &A)]);
    sandbox.write("out", "precious");
    sandbox.fails(&args(SPEC, &[]), &["disagree on K"]);
    assert_eq!(sandbox.read("out"), b"precious");

    // This one fails late, with the device open and the operands on it.
    let side = i32::MAX as usize;
    sandbox.write(
        "in",
        safetensors(&[("a", &[side, 0], &[]), ("b", &[1 << 24, 0], &[])]),
    );
    sandbox.fails(
        &args(SPEC, &[]),
        &["`out`, of [2147483647, 16777216]", "cannot allocate"],
    );
    assert_eq!(sandbox.read("out"), b"precious");
    assert_eq!(std::fs::read_dir(sandbox.path(".")).unwrap().count(), 2);
}

#[test]
fn the_output_replaces_neither_the_declaration_nor_a_program() {
    let sandbox = plain();
    let injected = "precision: bf16, epilogue: |acc| injected(1)";
    for (text, args) in [
        (SPEC, args("@./out", &[])),
        ("x0", args(injected, &["--program=@out"])),
    ] {
        sandbox.write("out", text);
        sandbox.fails(&args, &["out is also an input"]);
        assert_eq!(sandbox.read("out"), text.as_bytes());
    }
}

#[test]
fn the_output_replaces_neither_an_input_nor_a_directory() {
    let sandbox = plain();
    std::fs::create_dir(sandbox.path("out")).unwrap();
    sandbox.fails(
        &args(SPEC, &[]),
        &["cannot write out", "not a regular file"],
    );
    sandbox.fails(
        &["run", SPEC, "--input", "in", "--output", "./in"],
        &["is also an input"],
    );
}
