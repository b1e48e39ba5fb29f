//! `gemm run` with `batch: strided` and `batch: grouped`.

use gemm_test_support::stored::{
    self, ALL, Named, Operand, Tensor, experts, named, numbered_experts, routed,
};
use safetensors::Dtype::{self, BF16, F4, F8_E4M3, F8_E8M0, F32, I32, I64};

use crate::run::args;
use crate::run_fused::{K, M, N, plain, ramp};
use crate::run_scaled::{X, model, output, sandbox, with_model};

const STRIDED: &str = "precision: bf16 -> f32, batch: strided";
const GROUPED: &str = "precision: bf16 -> f32, batch: grouped, \
                       epilogue: |acc, bias: per_col<bf16>| acc + bias";

fn three(rows: usize, block: Option<[usize; 2]>) -> [Operand; 3] {
    [1, 2, 3].map(|seed| Operand {
        block,
        ..plain(rows, seed * rows)
    })
}

fn stack(operands: &[Operand], part: impl Fn(&Operand) -> Tensor) -> Tensor {
    Tensor::stack(operands.iter().map(part))
}

fn products(a: &[Operand], b: &[Operand]) -> Vec<f64> {
    let pairs = a.iter().cycle().zip(b.iter().cycle());
    let batches = pairs.take(a.len().max(b.len()));
    batches.flat_map(|(a, b)| a.times(b)).collect()
}

fn ends(dtype: Dtype, values: &[i32]) -> Tensor {
    let bytes = |&end: &i32| {
        i64::from(end)
            .to_le_bytes()
            .into_iter()
            .take(dtype.bitsize() / 8)
    };
    Tensor::raw(
        dtype,
        &[values.len()],
        values.iter().flat_map(bytes).collect(),
    )
}

fn grouped(group_ends: Tensor) -> Named {
    let experts = three(N, None);
    let tensors = [
        ("a", plain(M, 1).elements(BF16)),
        ("b", stack(&experts, |it| it.elements(BF16))),
        (
            "bias",
            stack(&experts, |it| Tensor::new(BF16, &[N], &it.bias())),
        ),
        ("group_ends", group_ends),
    ];
    named("", tensors)
}

#[test]
fn a_leading_dimension_of_one_or_none_broadcasts() {
    let (a, b) = (three(M, None), three(N, None));
    let all = |it: &[Operand]| stack(it, |it| it.elements(BF16));
    for (tensors, expected, shape) in [
        ([all(&a), all(&b)], products(&a, &b), "[3, 5, 12]"),
        ([all(&a[..1]), all(&b)], products(&a[..1], &b), "[3, 5, 12]"),
        (
            [all(&a), b[0].elements(BF16)],
            products(&a, &b[..1]),
            "[3, 5, 12]",
        ),
        (
            [a[0], b[0]].map(|it| it.elements(BF16)),
            a[0].times(&b[0]),
            "[1, 5, 12]",
        ),
        (
            [Tensor::zeros(BF16, &[0, M, K]), all(&b[..1])],
            vec![],
            "[0, 5, 12]",
        ),
    ] {
        let [a, b] = tensors;
        let sandbox = sandbox(&named("", [("a", a), ("b", b)]));
        let report = sandbox.succeeds(&args(STRIDED, &[]));
        assert!(report.contains(shape), "{report}");
        assert_eq!(output(&sandbox).1, expected);
    }
}

#[test]
fn scales_and_inputs_have_batches_too_and_an_old_output_broadcasts() {
    let (a, b) = (three(M, Some([1, ALL])), three(N, Some([ALL, ALL])));
    let (bias, old) = (ramp([3, N]), ramp([M, N]));
    let tensors = [
        ("a", stack(&a, |it| it.elements(F8_E4M3))),
        ("b", stack(&b, |it| it.elements(F8_E4M3))),
        ("scale_a", stack(&a, |it| it.scales(F32).shaped(&[M]))),
        ("scale_b", stack(&b, |it| it.scales(F32).shaped(&[]))),
        ("bias", Tensor::new(F32, &[3, 1, N], &bias)),
        ("out", Tensor::new(F32, &[M, N], &old)),
    ];
    let sandbox = sandbox(&named("", tensors));
    let spec = "precision: e4m3 -> f32, scaling: row * tensor, batch: strided, \
                epilogue: |acc, bias: per_col<f32>, out| acc + bias - out";
    sandbox.succeeds(&args(spec, &[]));
    let sums = products(&a, &b).into_iter().enumerate();
    let expected = sums.map(|(at, acc)| acc + bias[at / (M * N) * N + at % N] - old[at % (M * N)]);
    assert_eq!(output(&sandbox).1, Vec::from_iter(expected));
}

#[test]
fn three_dimensions_of_e2m1_are_batches_or_blocks_as_k_decides() {
    let spec = "precision: bf16 * e2m1 -> f32, scaling: none * mx, batch: strided";
    for (k, count, shape) in [(32, 3, [3, N, 16]), (64, 1, [N, 2, 16])] {
        let a = three(M, None).map(|it| Operand { k, ..it });
        let b = &three(N, Some([1, 32])).map(|it| Operand { k, ..it })[..count];
        let tensors = [
            ("a", stack(&a, |it| it.elements(BF16))),
            ("b", stack(b, |it| it.elements(F4)).untyped().shaped(&shape)),
            ("scale_b", stack(b, |it| it.scales(F8_E8M0))),
        ];
        let sandbox = sandbox(&named("", tensors));
        sandbox.succeeds(&args(spec, &[]));
        assert_eq!(output(&sandbox).1, products(&a, b), "K = {k}");
    }
}

#[test]
fn batches_must_agree_and_be_declared() {
    let tensors = [("a", [3, M, K]), ("b", [2, N, K])];
    let sandbox = sandbox(&named(
        "",
        tensors.map(|(name, it)| (name, Tensor::zeros(BF16, &it))),
    ));
    sandbox.fails(
        &args(STRIDED, &[]),
        &["`b` is BF16 [2, 12, 64]", "`a` has 3 batches"],
    );
    sandbox.fails(
        &args("precision: bf16", &[]),
        &["needs `batch: strided` or `grouped`"],
    );
    sandbox.fails(&args(GROUPED, &[]), &["no input has a tensor `group_ends`"]);
}

#[test]
fn rows_past_the_last_end_keep_the_old_output_or_are_zero() {
    let (values, old) = ([1, 1, 4], ramp([M, N]));
    let written = routed(&plain(M, 1), &three(N, None), &values);
    for (dtype, old) in [(I32, None), (I64, Some(&old))] {
        let mut tensors = grouped(ends(dtype, &values));
        tensors.extend(old.map(|old| ("out".to_owned(), Tensor::new(F32, &[M, N], old))));
        let sandbox = sandbox(&tensors);
        sandbox.succeeds(&args(GROUPED, &[]));
        let rest = old.map_or(&[0.0; N][..], |old| &old[written.len()..]);
        assert_eq!(output(&sandbox).1, [&written, rest].concat());
    }
}

#[test]
fn bad_group_ends_are_refused_by_name() {
    for (group_ends, phrase) in [
        (
            ends(I32, &[3, 1, 5]),
            "`group_ends` falls from 3 to 1 at expert 1",
        ),
        (
            ends(I32, &[-1, 1, 5]),
            "`group_ends` falls from 0 to -1 at expert 0",
        ),
        (
            ends(I64, &[1, 2, 6]),
            "`group_ends` is 6 at expert 2, which is past the 5 rows",
        ),
        (
            ends(I32, &[0, 1, 2, 5]),
            "`group_ends` has 4 experts: it must lead with 4",
        ),
        (ends(I32, &[1, 1, 3]), "it seems to hold the counts"),
        (ends(I64, &[4, 0, 1]), "it seems to hold the counts"),
        (Tensor::zeros(F32, &[3]), "needs I32 or I64 [E]"),
    ] {
        let sandbox = sandbox(&grouped(group_ends));
        sandbox.write("out", "precious");
        sandbox.fails(&args(GROUPED, &[]), &[phrase]);
        assert_eq!(sandbox.read("out"), b"precious");
    }
    let sandbox = sandbox(&grouped(ends(I32, &[1, 2, 5])));
    sandbox.fails(
        &args(STRIDED, &["--no-bias"]),
        &["`batch: strided` would leave it out"],
    );
    sandbox.fails(
        &args(GROUPED, &["--tensor=group_ends=offs"]),
        &["no input has a tensor `offs`"],
    );
}

#[test]
fn a_grouped_declaration_takes_all_of_a_layers_experts_and_their_biases() {
    let (sandbox, values) = (model(BF16), [1, 1, 3]);
    let mut more = numbered_experts();
    more.extend(named("", [("group_ends", ends(I32, &values))]));
    sandbox.write("more", stored::file(&more));
    let stacked = ["b=experts.down_proj_blocks", "bias=experts.down_proj_bias"];
    let stacked = stacked.map(|choice| format!("--tensor={choice}"));
    let cases: [(_, _, &[&str]); 3] = [
        (
            "e2m1 -> f32, scaling: none * mx",
            [1, 32],
            &["--layer=experts.down_proj"],
        ),
        (
            "e2m1 -> f32, scaling: none * mx",
            [1, 32],
            &[&stacked[0], &stacked[1]],
        ),
        (
            "e4m3 -> f32, scaling: none * block_128x128",
            [128, 128],
            &["--layer=moe.*.up"],
        ),
    ];
    for (weights, block, choices) in cases {
        let spec = GROUPED.replace("-> f32", &format!("* {weights}"));
        let report = sandbox.succeeds(&with_model(&spec, &[&["--input=more"], choices].concat()));
        assert!(report.contains("3 experts"), "{report}");
        assert_eq!(output(&sandbox).1, routed(&X, &experts(block), &values));
    }
}

#[test]
fn each_batch_runs_its_sites_program() {
    let a = three(M, None);
    let tensors = [
        ("a", stack(&a, |it| it.elements(BF16))),
        ("b", plain(N, 2).elements(BF16)),
        ("x", Tensor::new(F32, &[], &[3.0])),
    ];
    let sandbox = sandbox(&named("", tensors));
    let spec = format!("{STRIDED}, epilogue: |acc, x: scalar| injected(2)");
    sandbox.fails(
        &args(&spec, &[]),
        &["one --program for each site, and got 0"],
    );
    sandbox.succeeds(&args(
        &spec,
        &["--program=x0 x1 mul", "--program=x0 x1 sub"],
    ));
    let sums = products(&a, &[plain(N, 2)]).into_iter().enumerate();
    let expected = sums.map(|(at, acc)| {
        if at / (M * N) == 1 {
            3.0 - acc
        } else {
            3.0 * acc
        }
    });
    assert_eq!(output(&sandbox).1, Vec::from_iter(expected));
}

#[test]
fn rows_are_gathered_with_their_scales() {
    let (a, b) = (three(M, Some([1, ALL]))[0], plain(N, 2));
    let spec = "precision: e4m3 * bf16 -> f32, scaling: row * none, gather: a";
    let with_list = |list| {
        let tensors = [
            ("a", a.elements(F8_E4M3)),
            ("scale_a", a.scales(F32)),
            ("b", b.elements(BF16)),
            ("gather", list),
        ];
        sandbox(&named("", tensors))
    };
    let (list, product) = ([4, -1, 0, 4, 5, 2, 1], a.times(&b));
    let row = |at| product.chunks(N).nth(at as usize).unwrap_or(&[0.0; N]);
    for dtype in [I32, I64] {
        let sandbox = with_list(ends(dtype, &list));
        sandbox.succeeds(&args(spec, &[]));
        assert_eq!(output(&sandbox).1, list.map(row).concat());
        let plain = spec.replace("gather: a", "gather: none");
        sandbox.fails(&args(&plain, &[]), &["declare `gather: a`"]);
    }
    with_list(Tensor::zeros(I32, &[2, 3])).fails(&args(spec, &[]), &["needs I32 or I64 [M]"]);
}

#[test]
fn groups_along_k_each_have_an_output() {
    let (a, b) = (plain(M, 1), plain(N, 2));
    let with_ends = |values| {
        let tensors = [
            ("a", a.elements(BF16)),
            ("b", b.elements(BF16)),
            ("group_ends", ends(I32, values)),
        ];
        sandbox(&named("", tensors))
    };
    let spec = "precision: bf16 -> f32, batch: grouped_k";
    let sandbox = with_ends(&[7, 7, 61]);
    let report = sandbox.succeeds(&args(spec, &[]));
    assert!(report.contains("[3, 5, 12]"), "{report}");
    let sum = |at: usize| -> f64 {
        let run = [0..7, 7..7, 7..61][at / (M * N)].clone();
        run.map(|k| a.element(at / N % M, k) * b.element(at % N, k))
            .sum()
    };
    assert_eq!(output(&sandbox).1, Vec::from_iter((0..3 * M * N).map(sum)));
    with_ends(&[7, 7, 65]).fails(&args(spec, &[]), &["past the 64 steps along K"]);
}
