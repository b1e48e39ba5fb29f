//! `gemm run` gives what a checkpoint's writer meant, or fails.

use std::fs;

use gemm_runtime::bf16;
use gemm_test_support::stored::{ALL, K, N, Named, Operand, Tensor, file, named, table};
use gemm_test_support::writers::{
    self, COMFY, ENDS, Folder, MODELOPT, conv1d, marker, nvfp4, one, stacked,
};
use safetensors::Dtype::{BF16, F8_E4M3, F16, F32, I32};

use crate::Sandbox;
use crate::run::args;
use crate::run_scaled::{output, sandbox, with_model};

const PLAIN: &str = "precision: bf16 -> f32";

fn group_ends() -> (&'static str, Tensor) {
    (
        "group_ends",
        Tensor::raw(I32, &[3], ENDS.map(i32::to_le_bytes).concat()),
    )
}

/// The folder as `model`, and these tensors in `in`.
fn with_inputs(folder: &Folder, mut inputs: Named) -> Sandbox {
    if folder.weights.len() > 1 {
        inputs.extend(named("", [group_ends()]));
    }
    let sandbox = sandbox(&inputs);
    fs::create_dir(sandbox.path("model")).unwrap();
    folder.write(&sandbox.path("model"));
    sandbox
}

fn prepared(folder: &Folder) -> Sandbox {
    with_inputs(folder, named("", [("a", folder.x().elements(BF16))]))
}

pub fn without_spec<'a>(more: &[&'a str]) -> Vec<&'a str> {
    let mut args = with_model("", more);
    args.remove(1);
    args
}

pub fn rounded(values: Vec<f64>) -> Vec<f64> {
    values
        .into_iter()
        .map(|it| bf16::from_f64(it).to_f64())
        .collect()
}

fn ones(dtype: safetensors::Dtype, shape: &[usize]) -> Tensor {
    Tensor::new(dtype, shape, &vec![1.0; shape.iter().product()])
}

#[test]
fn each_writers_layer_runs_with_no_declaration() {
    for folder in writers::all() {
        let sandbox = prepared(&folder);
        let report = sandbox.succeeds(&without_spec(&["--layer", folder.layer]));
        let phrases = [&folder.kind[..], &["declaration: precision: bf16"]].concat();
        assert!(phrases.iter().all(|it| report.contains(it)), "{report}");
        assert_eq!(output(&sandbox), (BF16, rounded(folder.y())), "{report}");
    }
    let sandbox = prepared(&writers::all()[0]);
    sandbox.fails(
        &without_spec(&[]),
        &["give a declaration", "--layer b=NAME"],
    );
}

#[test]
fn naming_a_layers_tensors_one_by_one_means_the_same() {
    let folder = nvfp4([128, 64], "ComfyUI", true).header(COMFY);
    let sandbox = prepared(&folder);
    let spec = "precision: bf16 * e2m1 -> f32, scaling: none * nvfp4";
    let names = [
        "--tensor=b=fc.weight",
        "--tensor=scale_b=fc.weight_scale",
        "--tensor=global_scale_b=fc.weight_scale_2",
    ];
    sandbox.succeeds(&with_model(spec, &names));
    assert_eq!(output(&sandbox).1, folder.y());

    let folder = conv1d("c_proj", [N, N], true).config(r#"{"model_type": "gpt2"}"#);
    let sandbox = prepared(&folder);
    for spec in [PLAIN, "precision: bf16 -> f32, layout: row * row"] {
        sandbox.succeeds(&with_model(spec, &["--tensor=b=c_proj.weight"]));
        assert_eq!(output(&sandbox).1, folder.y());
    }
    let contrary = "precision: bf16 -> f32, layout: row * col";
    sandbox.fails(
        &with_model(contrary, &["--layer=c_proj"]),
        &["stored as [K, N]", "use 'precision: bf16 -> f32'"],
    );

    let folder = folder.with(
        "c_proj.comfy_quant",
        marker(r#"{"format": "int8_tensorwise"}"#),
    );
    prepared(&folder).fails(&without_spec(&["--layer=c_proj"]), &["int8_tensorwise"]);
}

#[test]
fn either_declaration_of_an_ambiguous_layer_runs_as_it_is_printed() {
    for (index, way) in [false, true].into_iter().enumerate() {
        for folder in [
            nvfp4([128, 64], "ModelOpt", way).header(MODELOPT),
            conv1d("c_proj", [N, N], way),
            stacked(["", ""], [N, N], Some(("_scale_inv", F32, [128, 128])), way),
        ] {
            let (sandbox, choice) = (prepared(&folder), ["--layer", folder.layer]);
            let refusal = sandbox.command(&without_spec(&choice)).output().unwrap();
            let error = String::from_utf8(refusal.stderr).unwrap();
            let specs = Vec::from_iter(error.lines().filter_map(|it| it.split('\'').nth(1)));
            assert_eq!(
                (refusal.status.code(), specs.len()),
                (Some(1), 2),
                "{error}"
            );
            sandbox.succeeds(&with_model(specs[index], &choice));
            assert_eq!(output(&sandbox).1, rounded(folder.y()), "{error}");
        }
    }
    // Only one way round has the K of `a`.
    let folder = stacked(["", ""], [N, K], None, true);
    let sandbox = prepared(&folder);
    sandbox.succeeds(&without_spec(&["--layer", folder.layer, "--expert=2"]));
    assert_eq!(
        output(&sandbox).1,
        rounded(folder.x().times(&folder.weights[2]))
    );
}

#[test]
fn a_stored_bias_is_added_unless_the_user_says_otherwise() {
    let hundred = |shape: &[usize]| Tensor::new(F32, shape, &[100.0]);
    let cases: [(_, _, &[&str]); 6] = [
        (["fc.weight", "fc.bias"], "", &["--layer=b=fc"]),
        (["fc.weight", "fc.bias"], "", &["--tensor=b=fc.weight"]),
        (
            ["in_proj_weight", "in_proj_bias"],
            "",
            &["--tensor=b=in_proj_weight"],
        ),
        (["weight", "bias"], "", &["--tensor=b=weight"]),
        (["b", "bias"], "", &[]),
        (["e.w", "e.w_bias"], ", batch: strided", &["--tensor=b=e.w"]),
    ];
    for ([weight, bias], batch, choice) in cases {
        let leading = if batch.is_empty() { 1 } else { 0 };
        let (b, stored) = (
            ones(BF16, &[1, 1, 16][leading..]),
            hundred(&[1, 1][leading..]),
        );
        let sandbox = sandbox(&named(
            "",
            [("a", ones(BF16, &[1, 16])), (weight, b), (bias, stored)],
        ));
        let run = |epilogue: &str, more: &[&str]| {
            sandbox.succeeds(&args(
                &format!("{PLAIN}{batch}{epilogue}"),
                &[choice, more].concat(),
            ));
            output(&sandbox).1
        };
        assert_eq!(run("", &[]), [116.0]);
        assert_eq!(run("", &["--no-bias"]), [16.0]);
        assert_eq!(run(", epilogue: |acc| -acc", &["--no-bias"]), [-16.0]);
        assert_eq!(
            run(
                ", epilogue: |acc, c: per_col<f32>| acc - c",
                &[&format!("--tensor=c={bias}")]
            ),
            [-84.0]
        );
        for epilogue in ["none", "|acc| relu(acc)"] {
            let spec = format!("{PLAIN}{batch}, epilogue: {epilogue}");
            sandbox.fails(&args(&spec, choice), &[bias, "--no-bias"]);
        }
    }
}

#[test]
fn a_bias_follows_the_rows_of_a_layer_that_is_a_and_two_are_never_chosen_between() {
    let folder = conv1d("fc", [N, K], false);
    let sandbox = with_inputs(&folder, named("", [("b", folder.x().elements(BF16))]));
    sandbox.succeeds(&with_model(PLAIN, &["--layer=a=fc"]));
    let y = folder.y();
    assert_eq!(
        output(&sandbox).1,
        table([N, 3], |row, col| y[col * N + row])
    );
    let inputs = [("a", folder.x().elements(BF16)), ("bias", ones(F32, &[N]))];
    with_inputs(&folder, named("", inputs)).fails(
        &with_model(PLAIN, &["--layer=fc"]),
        &["both `fc.bias` and `bias`"],
    );
}

#[test]
fn the_input_scale_is_that_of_fp8_activations_unless_one_is_given() {
    let layer = |name, scale| {
        named(
            name,
            [
                ("weight", ones(F8_E4M3, &[1, 16])),
                ("weight_scale", one(1.0)),
                ("input_scale", one(scale)),
            ],
        )
    };
    let mut tensors = [
        layer("fc.", 0.25),
        layer("e.0.", 0.5),
        layer("e.1.", 1.0),
        layer("e.2.", 2.0),
    ]
    .concat();
    tensors.extend(named(
        "",
        [
            ("a", ones(F8_E4M3, &[3, 16])),
            ("two", one(2.0)),
            group_ends(),
        ],
    ));
    let sandbox = sandbox(&tensors);
    fs::create_dir(sandbox.path("model")).unwrap();
    sandbox.write("model/none.safetensors", file(&[]));
    let cases: [(_, &[&str], _); 6] = [
        ("none * tensor", &["--layer=fc"], [4.0; 3]),
        ("tensorwise", &["--tensor=b=fc.weight"], [4.0; 3]),
        (
            "tensorwise",
            &["--tensor=b=fc.weight", "--tensor=scale_b=fc.weight_scale"],
            [4.0; 3],
        ),
        (
            "tensorwise",
            &["--layer=fc", "--tensor=scale_a=two"],
            [32.0; 3],
        ),
        ("tensorwise", &["--layer=e.*", "--expert=0"], [8.0; 3]),
        (
            "tensorwise, batch: grouped",
            &["--layer=e.*"],
            [8.0, 32.0, 32.0],
        ),
    ];
    for (scaling, more, expected) in cases {
        for args in [
            args(&format!("precision: e4m3, scaling: {scaling}"), more),
            without_spec(more),
        ] {
            sandbox.succeeds(&args);
            assert_eq!(output(&sandbox), (BF16, expected.to_vec()), "{args:?}");
        }
    }
    let by_hand =
        "precision: e4m3, scaling: none * tensor, epilogue: |acc, alpha: scalar| acc * alpha";
    sandbox.succeeds(&args(
        by_hand,
        &["--layer=fc", "--tensor=alpha=fc.input_scale"],
    ));
    assert_eq!(output(&sandbox).1, [4.0; 3]);
    let as_a = args(
        "precision: e4m3, scaling: tensor * none",
        &["--layer=a=fc", "--tensor=b=a"],
    );
    sandbox.fails(&as_a, &["--tensor scale_b=fc.input_scale"]);
    sandbox.write(
        "model/own.safetensors",
        file(&named("", [("input_scale", one(2.0))])),
    );
    sandbox.fails(
        &without_spec(&["--layer=fc"]),
        &["--tensor scale_a=input_scale"],
    );
}

#[test]
fn a_scale_beside_an_operand_is_never_left_out_in_silence() {
    let operands = named(
        "",
        [
            ("a", ones(F8_E4M3, &[1, 16])),
            ("b", ones(F8_E4M3, &[1, 16])),
        ],
    );
    for name in [
        "b_scale",
        "b.scale",
        "weight_scale",
        "a_scale",
        "w_scales",
        "b_zero_point",
        "scale_inv",
        "descale_b",
        "scaleB",
        "scale.b",
        "sfb",
        "input_scale",
    ] {
        let sandbox = sandbox(&[operands.clone(), named("", [(name, one(0.5))])].concat());
        sandbox.fails(
            &args("precision: e4m3", &[]),
            &[&format!("`{name}`"), "would be left out"],
        );
        sandbox.succeeds(&args("precision: e4m3", &["--ignore", name]));
        assert_eq!(output(&sandbox).1, [16.0]);
    }
    // This one is another tensor's.
    let others = named("w", [("", ones(F8_E4M3, &[1, 16])), ("_scale", one(0.5))]);
    sandbox(&[operands.clone(), others].concat()).succeeds(&args("precision: e4m3", &[]));

    let experts = named(
        "e.down_proj",
        [("", ones(F8_E4M3, &[1, 16])), ("_scale_inv", one(0.5))],
    );
    let sandbox = sandbox(&[operands, experts].concat());
    sandbox.fails(
        &args("precision: e4m3", &["--tensor=b=e.down_proj"]),
        &["`e.down_proj_scale_inv`", "none * tensor"],
    );
    sandbox.succeeds(&args(
        "precision: e4m3, scaling: none * tensor",
        &["--tensor=b=e.down_proj"],
    ));
    assert_eq!(output(&sandbox).1, [8.0]);
}

#[test]
fn two_halves_are_not_taken_for_pairs() {
    let rows = Tensor::new(BF16, &[4, 1], &[1.0, 2.0, 3.0, 4.0]);
    let sandbox = sandbox(&named(
        "",
        [
            ("a", ones(BF16, &[1, 1])),
            ("mlp.gate_up_proj.weight", rows),
        ],
    ));
    let spec = "precision: bf16, epilogue: |[gate, up]| gate * up";
    let [layer, tensor] = [
        "--layer=mlp.gate_up_proj",
        "--tensor=b=mlp.gate_up_proj.weight",
    ];
    sandbox.fails(&args(spec, &[tensor]), &["two halves", "--interleaved"]);
    sandbox.succeeds(&args(spec, &[layer]));
    assert_eq!(output(&sandbox).1, [3.0, 8.0]);
    for choice in [layer, tensor] {
        sandbox.succeeds(&args(spec, &[choice, "--interleaved"]));
        assert_eq!(output(&sandbox).1, [2.0, 12.0]);
    }
}

#[test]
fn the_leading_dimensions_of_a_are_rows_of_everything_that_follows_them() {
    let (folder, spec) = (
        conv1d("fc", [N, K], false),
        "precision: e4m3 * bf16 -> f32, scaling: row * none, epilogue: |acc, r: matrix<f32>| acc + r",
    );
    for leading in [&[][..], &[2, 3], &[1, 2, 1, 2], &[0, 4]] {
        let shape = |last: &[usize]| [leading, last].concat();
        let x = Operand {
            rows: leading.iter().product(),
            block: Some([1, ALL]),
            ..folder.x()
        };
        let inputs = [
            ("a", x.elements(F8_E4M3).shaped(&shape(&[K]))),
            ("scale_a", x.scales(F32).shaped(&shape(&[1]))),
            ("r", ones(F32, &shape(&[N]))),
        ];
        let sandbox = with_inputs(&folder, named("", inputs));
        let report = sandbox.succeeds(&with_model(spec, &["--layer=fc", "--no-bias"]));
        assert!(
            report.contains(&format!("F32 {:?}", shape(&[N]))),
            "{report}"
        );
        let sums = x.times(&folder.weights[0]);
        assert_eq!(
            output(&sandbox).1,
            Vec::from_iter(sums.iter().map(|it| it + 1.0))
        );
        sandbox.succeeds(&without_spec(&["--layer=fc", "--no-bias"]));
        assert_eq!(output(&sandbox).1, rounded(sums));
    }
}

#[test]
fn with_no_declaration_the_output_has_the_type_of_a() {
    let folder = conv1d("fc", [N, 32], false);
    for dtype in [F16, F32] {
        let sandbox = with_inputs(&folder, named("", [("a", folder.x().elements(dtype))]));
        sandbox.succeeds(&without_spec(&["--layer=fc"]));
        assert_eq!(output(&sandbox), (dtype, folder.y()));
    }
    let folder = nvfp4([N, K], "ModelOpt", false);
    let sandbox = with_inputs(&folder, named("", [("a", folder.x().elements(F32))]));
    sandbox.fails(&without_spec(&["--layer=fc"]), &["save `a` as bf16 or f16"]);
}

/// A model whose layer `fc.N` is alone in shard N.
fn sharded(count: usize) -> Sandbox {
    let sandbox = sandbox(&named("", [("a", ones(BF16, &[1, 1]))]));
    fs::create_dir(sandbox.path("model")).unwrap();
    let shard = |index: usize| {
        let (name, path) = (
            format!("fc.{index}.weight"),
            format!("model-{index}.safetensors"),
        );
        let weight = Tensor::new(F32, &[1, 1], &[(index % 200) as f64]);
        sandbox.write(&format!("model/{path}"), file(&[(name.clone(), weight)]));
        format!("{name:?}: {path:?}")
    };
    let map = Vec::from_iter((0..count).map(shard)).join(", ");
    sandbox.write(
        "model/model.safetensors.index.json",
        format!(r#"{{"weight_map": {{{map}}}}}"#),
    );
    sandbox
}

#[test]
fn the_output_never_replaces_or_hides_part_of_a_model() {
    let sandbox = sharded(2);
    let run = |input, output| ["run", "--layer=fc.1", "--input=in", input, output];
    let hiding = run("--input=model", "--output=model/model.safetensors");
    sandbox.fails(&hiding, &["would be read in place of one"]);
    let newer = file(&named(
        "fc.1.",
        [("weight", Tensor::new(BF16, &[1, 1], &[7.0]))],
    ));
    sandbox.write("model/model.safetensors", &newer);
    sandbox.write("model/config.json", "{}");
    sandbox.succeeds(&without_spec(&["--layer=fc.1"]));
    assert_eq!(output(&sandbox).1, [7.0]);
    for input in [
        "--input=model",
        "--input=model/model.safetensors.index.json",
        "--input=model/model-1.safetensors",
    ] {
        for output in [
            "model.safetensors",
            "model-0.safetensors",
            "config.json",
            "model.safetensors.index.json",
        ] {
            let (path, option) = (
                format!("model/{output}"),
                format!("--output=model/{output}"),
            );
            let before = sandbox.read(&path);
            sandbox.fails(
                &["run", "--layer=fc.1", "--input=in", input, &option],
                &["choose another --output"],
            );
            assert_eq!(sandbox.read(&path), before);
        }
    }
    for _ in 0..2 {
        sandbox.succeeds(&run("--input=model", "--output=model/y.safetensors"));
    }
}

#[cfg(unix)]
#[test]
fn a_model_may_have_more_shards_than_a_process_may_have_files() {
    let sandbox = sharded(1100);
    let mut command = std::process::Command::new("sh");
    command.args([
        "-c",
        r#"ulimit -n 1024 && exec "$@""#,
        "sh",
        env!("CARGO_BIN_EXE_gemm"),
    ]);
    let result = command
        .args(without_spec(&["--layer=fc.1099"]))
        .current_dir(sandbox.path("."))
        .output();
    assert!(result.as_ref().unwrap().status.success(), "{result:?}");
    assert_eq!(output(&sandbox).1, [99.0]);
}
