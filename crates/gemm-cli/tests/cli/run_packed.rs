//! `gemm run` packs weights by itself.

use std::fs;

use gemm_test_support::gguf::{self, Type};
use gemm_test_support::integers::{Integers, Writer, all};
use gemm_test_support::stored::{Named, Operand, Tensor, named, routed};
use safetensors::Dtype::{BF16, F4, F8_E4M3, F8_E8M0, F32, I8, I32, I64, U8};

use crate::Sandbox;
use crate::run::args;
use crate::run_checkpoints::{rounded, without_spec};
use crate::run_scaled::{output, sandbox, with_model};

fn with_a(x: Operand, tensors: Named) -> Sandbox {
    sandbox(&[named("", [("a", x.elements(BF16))]), tensors].concat())
}

fn with_layer(weights: Integers, inputs: Named) -> Sandbox {
    let sandbox = sandbox(&inputs);
    fs::create_dir(sandbox.path("model")).unwrap();
    weights.write(&sandbox.path("model"), &weights.tensors("fc."));
    sandbox
}

fn declaration([b, scaling]: [&str; 2]) -> String {
    format!("precision: bf16 * {b} -> f32, scaling: none * {scaling}")
}

fn group_ends(ends: [i32; 2]) -> (String, Tensor) {
    let bytes = ends.map(i32::to_le_bytes).concat();
    ("group_ends".into(), Tensor::raw(I32, &[2], bytes))
}

#[test]
fn an_integer_layer_runs_with_a_declaration_or_without() {
    for (weights, kind) in all() {
        let sandbox = with_layer(weights, named("", [("a", weights.x().elements(BF16))]));
        sandbox.succeeds(&without_spec(&["--layer=fc"]));
        assert_eq!(
            output(&sandbox),
            (BF16, rounded(weights.y())),
            "{weights:?}"
        );
        sandbox.succeeds(&with_model(
            &declaration(kind),
            &["--layer=fc", "--no-bias"],
        ));
        assert_eq!(output(&sandbox), (F32, weights.product()), "{weights:?}");
    }
}

#[test]
fn a_layers_order_and_zero_points_are_never_left_out_or_replaced() {
    let weights = Integers::new(Writer::Gptq).act_order();
    let x = Operand {
        block: Some([1, 128]),
        ..weights.x()
    };
    let sandbox = with_layer(
        weights,
        named("", [("a", x.elements(F8_E4M3)), ("scale_a", x.scales(F32))]),
    );
    sandbox.fails(&without_spec(&["--layer=fc"]), &["is in act-order"]);
    sandbox.fails(
        &without_spec(&["--layer=fc", "--tensor=zero_b=a"]),
        &["--tensor cannot name them"],
    );
    let signed = "precision: e4m3 * i4, scaling: block_1x128 * group_128";
    sandbox.fails(
        &with_model(signed, &["--layer=fc"]),
        &["use 'precision: e4m3 * u4"],
    );
    sandbox.fails(
        &with_model("precision: bf16", &["--layer=a=fc"]),
        &["can only be `b`"],
    );
}

#[test]
fn an_i8_a_takes_a_w8a8_layer_with_its_own_scales_or_the_layers() {
    let weights = Integers::new(Writer::Int8).symmetric().group(None);
    let doubled = weights
        .x()
        .values()
        .into_iter()
        .map(|it| (2 * it as i8) as u8);
    let a = ("a", Tensor::raw(I8, &[3, weights.k], doubled.collect()));
    let sandbox = with_layer(
        weights,
        named(
            "",
            [a.clone(), ("scale_a", Tensor::new(F32, &[3, 1], &[0.5; 3]))],
        ),
    );
    sandbox.succeeds(&with_model(
        "precision: i8 -> f32, scaling: rowwise",
        &["--layer=fc"],
    ));
    assert_eq!(output(&sandbox).1, weights.y());
    sandbox.succeeds(&without_spec(&["--layer=fc"]));
    assert_eq!(output(&sandbox).1, rounded(weights.y()));

    let inputs = named("", [a, ("fc.input_scale", Tensor::new(BF16, &[1], &[0.5]))]);
    let sandbox = with_layer(weights, inputs.clone());
    let report = sandbox.succeeds(&without_spec(&["--layer=fc"]));
    assert!(
        report.contains("`scale_a` comes from `fc.input_scale`"),
        "{report}"
    );
    assert_eq!(output(&sandbox).1, rounded(weights.y()));
    let sandbox = with_layer(Integers::new(Writer::Awq), inputs);
    sandbox.fails(&without_spec(&["--layer=fc"]), &["save `a` as bf16 or f16"]);
}

#[test]
fn an_exact_sum_takes_no_bias() {
    let (codes, bias) = (Tensor::zeros(I8, &[2, 16]), Tensor::zeros(F32, &[2]));
    let tensors = [("a", codes.clone()), ("b", codes), ("bias", bias)];
    let (sandbox, exact) = (sandbox(&named("", tensors)), "precision: i8 -> i32");
    sandbox.fails(&args(exact, &[]), &["the exact sum", "--no-bias"]);
    sandbox.succeeds(&args(exact, &["--no-bias"]));
    sandbox.succeeds(&args("precision: i8 -> f32", &[]));
}

#[test]
fn raw_integers_are_packed() {
    let base = Integers::new(Writer::Gptq);
    for (weights, kind) in [
        (base.act_order(), ["u4", "group_128<f16>"]),
        (base.symmetric().group(Some(32)), ["i4", "group_32"]),
        (base.bits(8).group(None), ["u8", "row<bf16>"]),
        (base.bits(8).symmetric().group(Some(64)), ["i8", "group_64"]),
    ] {
        let sandbox = with_a(weights.x(), weights.raw());
        sandbox.succeeds(&args(&declaration(kind), &[]));
        assert_eq!(output(&sandbox).1, weights.product(), "{weights:?}");
    }
}

#[test]
fn raw_tensors_may_have_other_names_and_experts() {
    let experts = [1, 2].map(|seed| Integers::new(Writer::Gptq).act_order().seeded(seed));
    let [first, second] = experts.map(|it| it.raw());
    let names = ["w", "w_scale", "w_zero", "order"];
    let stacked = (first.into_iter().zip(second).zip(names))
        .map(|((it, other), name)| (name.to_owned(), Tensor::stack([it.1, other.1].into_iter())));
    let sandbox = with_a(
        experts[0].x(),
        stacked.chain([group_ends([1, 3])]).collect(),
    );
    let spec = declaration(["u4", "group_128"]) + ", batch: grouped";
    let names = [
        "--tensor=b=w",
        "--tensor=scale_b=w_scale",
        "--tensor=zero_b=w_zero",
        "--tensor=g_idx=order",
    ];
    sandbox.succeeds(&args(&spec, &names));
    let n = experts[0].n;
    assert_eq!(
        output(&sandbox).1,
        [&experts[0].product()[..n], &experts[1].product()[n..]].concat()
    );
}

#[test]
fn raw_tensors_that_do_not_fit_are_refused() {
    let weights = Integers::new(Writer::Gptq).act_order();
    let (sandbox, unsigned) = (
        with_a(weights.x(), weights.raw()),
        declaration(["u4", "group_128"]),
    );
    sandbox.fails(
        &args(&declaration(["i4", "group_128"]), &[]),
        &["`zero_b` is given", "--ignore zero_b"],
    );
    sandbox.fails(
        &args(&declaration(["u4", "row"]), &[]),
        &["`g_idx` is given"],
    );
    sandbox.fails(
        &args(&declaration(["u8", "group_128"]), &[]),
        &["disagree on K"],
    );
    sandbox.fails(
        &args(&unsigned, &["--ignore=zero_b"]),
        &["no input has a tensor `zero_b`"],
    );
    for (index, tensor, phrase) in [
        (0, Tensor::zeros(I32, &[40, 41]), "needs U8 [N, K/2]"),
        (2, Tensor::zeros(U8, &[3, 40]), "needs U8 [40, 3]"),
        (2, Tensor::raw(U8, &[40, 3], vec![16; 120]), "at most 15"),
        (3, Tensor::zeros(I64, &[328]), "328 values in group 0"),
    ] {
        let mut tensors = weights.raw();
        tensors[index].1 = tensor;
        let sandbox = with_a(weights.x(), tensors);
        sandbox.fails(&args(&unsigned, &[]), &[phrase]);
        assert!(!sandbox.path("out").exists());
    }
}

#[test]
fn zero_points_beside_signed_integers_are_never_left_out() {
    let weights = Integers::new(Writer::Gptq).symmetric();
    let signed = declaration(["i4", "group_128"]);
    for name in ["zeros", "qzeros", "zero_point", "b_zero_point"] {
        let zeros = named("", [(name, Tensor::zeros(U8, &[40, 3]))]);
        let sandbox = with_a(weights.x(), [weights.raw(), zeros].concat());
        let advice = format!("--tensor zero_b={name}");
        sandbox.fails(&args(&signed, &[]), &["lies beside `b`", &advice]);
        sandbox.succeeds(&args(&signed, &["--ignore", name]));
        assert_eq!(output(&sandbox).1, weights.product());
    }

    let (codes, one) = (Tensor::zeros(I8, &[2, 16]), Tensor::new(F32, &[1], &[1.0]));
    let sandbox = sandbox(&named(
        "",
        [
            ("a", codes.clone()),
            ("b", codes),
            ("scale_a", one.clone()),
            ("scale_b", one),
            ("zero_a", Tensor::zeros(I8, &[1])),
        ],
    ));
    sandbox.fails(
        &args("precision: i8, scaling: tensor", &[]),
        &["`zero_a` lies beside `a`"],
    );
}

#[test]
fn raw_fp4_and_raw_blocks_are_packed() {
    let (w, x) = (
        gguf::weights(1),
        Operand {
            rows: 3,
            block: None,
            ..gguf::weights(2)
        },
    );
    let sandbox = with_a(
        x,
        named("", [("b", w.elements(F4)), ("scale_b", w.scales(F8_E8M0))]),
    );
    sandbox.succeeds(&args(
        &(declaration(["e2m1", "mx"]) + ", layout: row * packed"),
        &[],
    ));
    assert_eq!(output(&sandbox).1, x.times(&w));

    let blocks = Tensor::raw(U8, &[w.rows, 288], gguf::weight("", Type::Q4K, &[w]).bytes);
    let sandbox = with_a(x, named("", [("b", blocks)]));
    sandbox.succeeds(&args(&declaration(["q4_k", "none"]), &[]));
    assert_eq!(output(&sandbox).1, x.times(&w));
    sandbox.fails(
        &args(&declaration(["q8_0", "none"]), &[]),
        &["U8 [N, K/32·34]"],
    );
}

#[test]
fn a_gguf_file_is_an_input() {
    let (w, x) = (
        [1, 2].map(gguf::weights),
        Operand {
            rows: 3,
            block: None,
            ..gguf::weights(3)
        },
    );
    let entries = [
        gguf::weight("up", Type::Q4K, &w[..1]),
        gguf::bias("up", &w[..1]),
        gguf::weight("exps", Type::Mxfp4, &w),
        gguf::bias("exps", &w),
    ];
    let sandbox = with_a(x, Named::new());
    sandbox.write("model", gguf::file(&entries));
    sandbox.succeeds(&with_model(
        &declaration(["q4_k", "none"]),
        &["--tensor=b=up.weight"],
    ));
    assert_eq!(output(&sandbox).1, routed(&x, &w, &[3]));
    sandbox.fails(
        &with_model(&declaration(["q4_0", "none"]), &["--layer=up"]),
        &["use 'precision: bf16 * q4_k -> f32'"],
    );

    let sandbox = with_a(x, vec![group_ends([2, 3])]);
    sandbox.write("model", gguf::file(&entries));
    let report = sandbox.succeeds(&without_spec(&["--layer=exps"]));
    assert!(report.contains("layout: row * packed"), "{report}");
    assert_eq!(output(&sandbox).1, rounded(routed(&x, &w, &[2, 3])));
}

#[test]
fn the_output_never_hides_a_folders_gguf_model() {
    let w = [gguf::weights(1)];
    let x = Operand {
        rows: 3,
        block: None,
        ..w[0]
    };
    let sandbox = with_a(x, Named::new());
    fs::create_dir(sandbox.path("model")).unwrap();
    let model = gguf::file(&[gguf::weight("up", Type::Q4K, &w)]);
    sandbox.write("model/q4.gguf", model);
    let output = "--output=model/y.safetensors";
    let run = |input| ["run", "--layer=up", "--input=in", input, output];
    sandbox.fails(&run("--input=model"), &["would be read in place of one"]);
    assert!(!sandbox.path("model/y.safetensors").exists());
    sandbox.succeeds(&run("--input=model/q4.gguf"));
}
