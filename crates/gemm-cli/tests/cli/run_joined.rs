//! `gemm run` on layers that it stacks or pairs.

use gemm_test_support::stored::{K, Named, Operand, Tensor, named, table};
use gemm_test_support::writers::{bias, weights};
use safetensors::Dtype::{BF16, F8_E4M3, F32};

use crate::Sandbox;
use crate::run::args;
use crate::run_checkpoints::rounded;
use crate::run_outputs::written;
use crate::run_scaled::{X, output, sandbox};

const N: usize = 72;
const GATED: &str = "precision: bf16 * e4m3 -> f32, scaling: none * block_1x128, \
    epilogue: |[gate, up], bias @ [bg, bu]: per_col<f32>| gate + bg - 2.0 * (up + bu)";

fn blocks(rows: usize, seed: usize) -> Operand {
    Operand {
        seed,
        ..weights([rows, K], Some([128, 128]))
    }
}

fn layer(name: &str, it: Operand) -> Named {
    let tensors = [
        (".weight", it.elements(F8_E4M3)),
        (".weight_scale_inv", it.scales(F32)),
        (".bias", bias(&it)),
    ];
    named(name, tensors)
}

fn with_x(layers: &[Named]) -> Sandbox {
    sandbox(&[named("", [("a", X.elements(BF16))]), layers.concat()].concat())
}

/// A layer's output at a row and a column.
fn applied(it: Operand) -> impl Fn(usize, usize) -> f64 {
    let (product, bias) = (X.times(&it), it.bias());
    move |m, n| product[m * it.rows + n] + bias[n]
}

#[test]
fn layers_stack_with_no_declaration() {
    let (q, k) = (blocks(N, 2), blocks(24, 3));
    let mut first = layer("q", q);
    first.pop();
    let sandbox = with_x(&[first, layer("k", k)]);
    let mut command = args("", &["--layer=b=q,k"]);
    command.remove(1);
    sandbox.succeeds(&command);
    let (q, k) = (X.times(&q), applied(k));
    let y = table([X.rows, N + 24], |m, n| {
        if n < N { q[m * N + n] } else { k(m, n - N) }
    });
    assert_eq!(output(&sandbox).1, rounded(y));
}

#[test]
fn a_gated_epilogue_pairs_two_layers_or_two_halves() {
    let (gate, up, both) = (blocks(N, 2), blocks(N, 3), blocks(2 * N, 4));
    let sandbox = with_x(&[
        layer("gate", gate),
        layer("up", up),
        layer("gate_up_proj", both),
    ]);
    let [gate, up, both] = [gate, up, both].map(applied);
    sandbox.succeeds(&args(GATED, &["--layer=b=gate,up"]));
    assert_eq!(
        output(&sandbox).1,
        table([X.rows, N], |m, n| gate(m, n) - 2.0 * up(m, n))
    );
    sandbox.succeeds(&args(GATED, &["--layer=b=gate_up_proj"]));
    assert_eq!(
        output(&sandbox).1,
        table([X.rows, N], |m, n| both(m, n) - 2.0 * both(m, N + n))
    );

    let coarse = GATED.replace("1x128", "128x128");
    sandbox.fails(
        &args(&coarse, &["--layer=b=gate,up"]),
        &["none * block_1x128"],
    );
    let unsplit = GATED
        .replace(" @ [bg, bu]", "")
        .replace("bg", "bias")
        .replace("bu", "bias");
    sandbox.fails(&args(&unsplit, &["--layer=b=gate,up"]), &["144 biases"]);
    for (more, phrase) in [
        (&["--layer=b=gate,up,up"][..], "3 are named"),
        (&["--layer=b=gate,"], "an empty name"),
        (&["--layer=b=gate,down"], "no layer `down`"),
        (&["--layer=b=gate,gate_up_proj"], "differ in N"),
        (&["--layer=a=gate,up"], "only `b`"),
        (
            &["--layer=b=gate_up_proj", "--tensor=bias=gate_up_proj.bias"],
            "is joined with its layer",
        ),
    ] {
        sandbox.fails(&args(GATED, more), &[phrase]);
    }
}

#[test]
fn pairs_follow_the_declared_distance_and_a_pair_out_takes_a_stack() {
    let (gate, up, both) = (blocks(256, 2), blocks(256, 3), blocks(512, 4));
    let sandbox = with_x(&[
        layer("gate", gate),
        layer("up", up),
        layer("gate_up_proj", both),
    ]);
    let [gate, up, both] = [gate, up, both].map(applied);
    let whole = GATED.replace("block_1x128", "block_128x128, pair_distance: 128");
    sandbox.succeeds(&args(&whole, &["--layer=b=gate,up"]));
    assert_eq!(
        output(&sandbox).1,
        table([X.rows, 256], |m, n| gate(m, n) - 2.0 * up(m, n))
    );
    sandbox.succeeds(&args(&whole, &["--layer=b=gate_up_proj"]));
    assert_eq!(
        output(&sandbox).1,
        table([X.rows, 256], |m, n| both(m, n) - 2.0 * both(m, 256 + n))
    );

    let swap = whole.replace("gate + bg - 2.0 * (up + bu)", "[up + bu, gate + bg]");
    sandbox.succeeds(&args(&swap, &["--layer=b=gate,up"]));
    let stacked = |m, n| if n < 256 { gate(m, n) } else { up(m, n - 256) };
    assert_eq!(
        output(&sandbox).1,
        table([X.rows, 512], |m, n| stacked(m, n ^ 128))
    );
}

#[test]
fn a_gated_epilogue_that_saves_its_pairs_still_pairs_two_layers() {
    let (gate, up) = (blocks(N, 2), blocks(N, 3));
    let sandbox = with_x(&[layer("gate", gate), layer("up", up)]);
    let [gate, up] = [gate, up].map(applied);
    let merged = table([X.rows, N], |m, n| gate(m, n) - 2.0 * up(m, n));
    let value = "gate + bg - 2.0 * (up + bu)";
    let saving = |rest: &str| {
        let tail = format!(", saved: &mut matrix<f32>{rest}");
        GATED.replace(&format!("| {value}"), &tail)
    };
    for (spec, name) in [
        (
            saving(&format!("| {{ *saved = [gate, up]; {value} }}")),
            "out",
        ),
        (
            saving(&format!(
                ", y: &mut matrix<f32>| {{ *saved = [gate, up]; *y = {value}; }}"
            )),
            "y",
        ),
    ] {
        sandbox.succeeds(&args(&spec, &["--layer=b=gate,up"]));
        assert_eq!(written(&sandbox, "out")[name].2, merged);
    }
}

#[test]
fn halves_are_paired_only_where_the_gate_is_known_to_be_first() {
    let zeros = |shape: &[usize]| Tensor::zeros(BF16, shape);
    let layers = [
        ("fc1.weight", zeros(&[4, K])),
        ("experts.0.gate_up_proj.weight", zeros(&[4, K])),
    ];
    let sandbox = with_x(&[named("", layers)]);
    for layer in ["--layer=b=fc1", "--layer=b=experts.0.gate_up_proj"] {
        let spec = "precision: bf16, epilogue: |[gate, up]| gate * up";
        sandbox.fails(&args(spec, &[layer]), &["does not interleave"]);
    }
}

#[test]
fn a_stated_layout_is_that_of_the_parts_and_a_name_may_have_a_comma() {
    let [q, k] = [8, 24].map(|rows| weights([rows, K], None));
    let turned = |it: Operand| it.elements(BF16).transposed();
    let layers = [
        ("q.weight", turned(q)),
        ("k.weight", turned(k)),
        ("k,q.weight", turned(q)),
    ];
    let (sandbox, spec) = (
        with_x(&[named("", layers)]),
        "precision: bf16 -> f32, layout: row * row",
    );
    let [q, k] = [q, k].map(|it| X.times(&it));
    sandbox.succeeds(&args(spec, &["--layer=b=q,k"]));
    let y = table([X.rows, 32], |m, n| {
        if n < 8 {
            q[m * 8 + n]
        } else {
            k[m * 24 + n - 8]
        }
    });
    assert_eq!(output(&sandbox).1, y);
    sandbox.succeeds(&args(spec, &["--layer=b=k,q"]));
    assert_eq!(output(&sandbox).1, q);
}

#[test]
fn stacked_experts_are_paired_only_if_their_model_is_known() {
    let rows = Tensor::new(BF16, &[1, 4, 1], &[1.0, 2.0, 3.0, 4.0]);
    let a = Tensor::new(BF16, &[1, 1], &[1.0]);
    let sandbox = sandbox(&named("", [("a", a), ("w13.weight", rows)]));
    let spec = "precision: bf16, epilogue: |[gate, up]| gate * up";
    let command = args(spec, &["--layer=b=w13", "--expert=0"]);
    sandbox.fails(&command, &["does not interleave"]);
    for (model, y) in [("mixtral", [3.0, 8.0]), ("gpt_oss", [2.0, 12.0])] {
        sandbox.write("config.json", format!(r#"{{"model_type": "{model}"}}"#));
        sandbox.succeeds(&command);
        assert_eq!(output(&sandbox).1, y);
    }
    let apart = format!("{spec}, pair_distance: 32");
    sandbox.fails(
        &args(&apart, &["--layer=b=w13", "--expert=0"]),
        &["`pair_distance: 1`"],
    );
}
