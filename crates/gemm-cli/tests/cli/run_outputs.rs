//! `gemm run` with further outputs.

use std::collections::BTreeMap;

use gemm_test_support::stored::{self, Named, Tensor, named, table};
use safetensors::Dtype::{self, BF16, F8_E4M3, F32, I32, I64};
use safetensors::SafeTensors;

use crate::Sandbox;
use crate::run::args;
use crate::run_fused::{K, plain};
use crate::run_scaled::sandbox;

const M: usize = 6;
const N: usize = 12;

const REDUCTIONS: &str = "epilogue: |acc, rows: &mut row_sum, columns: &mut col_sum, top: &mut max_abs| \
    { *rows = acc; *columns = acc; *top = acc; }";

type Written = BTreeMap<String, (Dtype, Vec<usize>, Vec<f64>)>;

pub fn written(sandbox: &Sandbox, file: &str) -> Written {
    let file = sandbox.read(file);
    let tensors = SafeTensors::deserialize(&file)
        .unwrap()
        .tensors()
        .into_iter();
    let read = tensors.map(|(name, it)| {
        let value = |bytes: &[u8]| {
            let code = (bytes.iter().rev()).fold(0, |code, &byte| code << 8 | u32::from(byte));
            match it.dtype() {
                I32 => (code as i32).into(),
                dtype => stored::decode(dtype, code),
            }
        };
        let values = it.data().chunks(it.dtype().bitsize() / 8).map(value);
        (name, (it.dtype(), it.shape().to_vec(), values.collect()))
    });
    read.collect()
}

fn expected<const COUNT: usize>(tensors: [(&str, Dtype, &[usize], Vec<f64>); COUNT]) -> Written {
    let entry = |(name, dtype, shape, values): (&str, _, &[usize], _)| {
        (name.to_owned(), (dtype, shape.to_vec(), values))
    };
    tensors.map(entry).into()
}

fn operands(shape_of_a: &[usize], n: usize) -> Named {
    let a = plain(M, 1).elements(BF16).shaped(shape_of_a);
    named("", [("a", a), ("b", plain(n, 2).elements(BF16))])
}

fn indices(name: &str, shape: &[usize], values: &[i64]) -> Named {
    let bytes = values.iter().flat_map(|it| it.to_le_bytes()).collect();
    named("", [(name, Tensor::raw(I64, shape, bytes))])
}

/// The sums of the rows, those of each group's columns, and each group's largest magnitude.
fn reductions(ends: &[usize]) -> [Vec<f64>; 3] {
    let acc = plain(M, 1).times(&plain(N, 2));
    let group = |at: usize| &acc[at.checked_sub(1).map_or(0, |it| ends[it]) * N..ends[at] * N];
    let row = |m: usize, _| {
        acc[m * N..][..N]
            .iter()
            .filter(|_| m < ends[ends.len() - 1])
            .sum()
    };
    [
        table([M, 1], row),
        table([ends.len(), N], |at, n| {
            group(at).iter().skip(n).step_by(N).sum()
        }),
        table([ends.len(), 1], |at, _| {
            group(at).iter().fold(0.0, |top, it| it.abs().max(top))
        }),
    ]
}

#[test]
fn each_output_is_written_under_its_name_with_the_leading_dimensions_of_a() {
    let spec = "precision: bf16 -> f32, epilogue: |acc, at: per_row<i32>, h: &mut matrix<f32>, token: &mut row_argmax| \
        { *h = acc + at; *token = -abs(col_index - at); -acc }";
    let at = [3, 0, 11, 7, 7, 1];
    let sandbox = sandbox(&[operands(&[2, 3, K], N), indices("at", &[2, 3], &at)].concat());
    let report = sandbox.succeeds(&args(spec, &[]));
    assert!(
        report.contains("wrote `token`, I32 [2, 3], to out"),
        "{report}"
    );
    let acc = plain(M, 1).times(&plain(N, 2));
    let tensors = expected([
        (
            "out",
            F32,
            &[2, 3, N],
            table([M, N], |m, n| -acc[m * N + n]),
        ),
        (
            "h",
            F32,
            &[2, 3, N],
            table([M, N], |m, n| acc[m * N + n] + at[m] as f64),
        ),
        ("token", I32, &[2, 3], at.map(|it| it as f64).into()),
    ]);
    assert_eq!(written(&sandbox, "out"), tensors);

    let too_large = indices("at", &[M], &[1 << 32; M]);
    sandbox.write(
        "in",
        stored::file(&[operands(&[M, K], N), too_large].concat()),
    );
    sandbox.fails(&args(spec, &[]), &["`at`"]);
    sandbox.fails(&args(spec, &["--tensor=h=a"]), &["does not read"]);
    assert_eq!(written(&sandbox, "out"), tensors);
}

#[test]
fn reductions_lead_with_the_batch_or_the_expert_and_need_no_out() {
    type Dims = &'static [usize];
    let cases: [(_, Dims, Dims, [Dims; 3]); 3] = [
        ("single", &[M, K], &[M], [&[M], &[N], &[1]]),
        ("strided", &[2, 3, K], &[3, M], [&[2, 3], &[2, N], &[2, 1]]),
        ("grouped", &[M, K], &[2, 2, 5], [&[M], &[3, N], &[3, 1]]),
    ];
    for (batch, shape_of_a, ends, shapes) in cases {
        let mut tensors = operands(shape_of_a, N);
        if batch == "grouped" {
            tensors.extend(indices("group_ends", &[3], &[2, 2, 5]));
        }
        let sandbox = sandbox(&tensors);
        sandbox.succeeds(&args(
            &format!("precision: bf16, batch: {batch}, {REDUCTIONS}"),
            &[],
        ));
        let [rows, columns, top] = reductions(ends);
        let tensors = expected([
            ("rows", F32, shapes[0], rows),
            ("columns", F32, shapes[1], columns),
            ("top", F32, shapes[2], top),
        ]);
        assert_eq!(written(&sandbox, "out"), tensors, "{batch}");
    }
}

#[test]
fn a_quantised_output_feeds_the_next_run() {
    let n = 192;
    let sandbox = sandbox(&operands(&[2, 3, K], n));
    sandbox.succeeds(&args(
        "precision: bf16 -> e4m3, scaling: none -> block_1x128",
        &[],
    ));
    let first = written(&sandbox, "out");
    let ((dtype, shape, q), (_, grid, scales)) = (&first["out"], &first["scale_out"]);
    assert_eq!(
        (*dtype, &shape[..], &grid[..]),
        (F8_E4M3, &[2, 3, n][..], &[2, 3, 2][..])
    );
    let acc = plain(M, 1).times(&plain(n, 2));
    let scale = |at: usize| scales[at / n * 2 + at % n / 128];
    for (at, exact) in acc.iter().enumerate() {
        let error = (q[at] * scale(at) - exact).abs();
        assert!(error <= exact.abs() / 16.0 + scale(at) / 1024.0, "{at}");
    }

    let identity = table([n, n], |row, col| f64::from(row == col));
    sandbox.write(
        "w",
        stored::file(&named(
            "",
            [("b", Tensor::new(F8_E4M3, &[n, n], &identity))],
        )),
    );
    let command = "run --device=sim --input=out --input=w --output=y --tensor=a=out --tensor=scale_a=scale_out";
    let spec = "precision: e4m3 -> f32, scaling: block_1x128 * none";
    sandbox.succeeds(&Vec::from_iter(command.split(' ').chain([spec])));
    let values = (0..M * n)
        .map(|at| f64::from((q[at] * scale(at)) as f32))
        .collect();
    assert_eq!(
        written(&sandbox, "y"),
        expected([("out", F32, &[2, 3, n], values)])
    );
}

#[test]
fn a_run_may_replace_its_own_outputs_in_a_models_folder() {
    let sandbox = sandbox(&named("", [("a", plain(M, 1).elements(BF16))]));
    std::fs::create_dir(sandbox.path("model")).unwrap();
    sandbox.write(
        "model/shard.safetensors",
        stored::file(&named("", [("b", plain(N, 2).elements(BF16))])),
    );
    let index = r#"{"weight_map": {"b": "shard.safetensors"}}"#;
    sandbox.write("model/model.safetensors.index.json", index);
    let command = "run --device=sim --input=in --input=model --output=model/y.safetensors";
    let run = |spec| Vec::from_iter(command.split(' ').chain([spec]));
    let spec = format!("precision: bf16, {REDUCTIONS}");
    for _ in 0..2 {
        sandbox.succeeds(&run(&spec));
    }
    sandbox.fails(&run("precision: bf16"), &["would be lost"]);
}

#[test]
fn an_output_cannot_take_the_name_of_the_files_metadata() {
    let spec = "precision: bf16, epilogue: |acc, __metadata__: &mut row_sum| *__metadata__ = acc";
    sandbox(&operands(&[M, K], N)).fails(&args(spec, &[]), &["`__metadata__`", "rename"]);
}

#[test]
fn outputs_follow_the_rows_that_are_gathered() {
    let spec = format!("precision: bf16 -> f32, gather: a, {REDUCTIONS}");
    let list = [4, -1, 0, 4];
    let sandbox = sandbox(&[operands(&[M, K], N), indices("gather", &[4], &list)].concat());
    sandbox.succeeds(&args(&spec, &[]));
    let acc = plain(M, 1).times(&plain(N, 2));
    let row = |at: i64| acc.chunks(N).nth(at as usize).unwrap_or(&[0.0; N]);
    let rows = list.map(row);
    let top = rows.concat().into_iter().map(f64::abs).fold(0.0, f64::max);
    let columns = table([1, N], |_, n| rows.iter().map(|it| it[n]).sum());
    let tensors = expected([
        ("rows", F32, &[4], rows.map(|it| it.iter().sum()).into()),
        ("columns", F32, &[N], columns),
        ("top", F32, &[1], vec![top]),
    ]);
    assert_eq!(written(&sandbox, "out"), tensors);
}

#[test]
fn outputs_lead_with_the_groups_along_k() {
    let spec = format!("precision: bf16 -> f32, batch: grouped_k, {REDUCTIONS}");
    let ends = indices("group_ends", &[3], &[7, 7, 61]);
    let sandbox = sandbox(&[operands(&[M, K], N), ends].concat());
    sandbox.succeeds(&args(&spec, &[]));
    let (a, b) = (plain(M, 1), plain(N, 2));
    let acc = |group: usize, m, n| -> f64 {
        let run = [0..7, 7..7, 7..61][group].clone();
        run.map(|k| a.element(m, k) * b.element(n, k)).sum()
    };
    let rows = table([3, M], |at, m| (0..N).map(|n| acc(at, m, n)).sum());
    let columns = table([3, N], |at, n| (0..M).map(|m| acc(at, m, n)).sum());
    let top = table([3, 1], |at, _| {
        (table([M, N], |m, n| acc(at, m, n).abs()).into_iter()).fold(0.0, f64::max)
    });
    let tensors = expected([
        ("rows", F32, &[3, M], rows),
        ("columns", F32, &[3, N], columns),
        ("top", F32, &[3, 1], top),
    ]);
    assert_eq!(written(&sandbox, "out"), tensors);
}
