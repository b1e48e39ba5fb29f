//! The whole layer, from each way that files store it.

mod floats;
mod gguf_files;
mod integers;
mod refusals;
mod rules;

use gemm_runtime::checkpoint::{Checkpoint, ExpertLayers, Quantising};
use gemm_runtime::experts::{
    Activation, Choices, Experts, GroupScore, Projection, Routing, Scoring,
};
use gemm_runtime::quantise::{Fp8Rule, QuantiseArgs, Quantiser, Recipe};
use gemm_runtime::{Buffer, F8E4M3, Kernel, bf16, f16};
use gemm_test_support::devices::named;
use gemm_test_support::gguf::{self, Entry, Type};
use gemm_test_support::integers::{Integers, Writer};
use gemm_test_support::stored::{self, ALL, GLOBAL, Named, Operand, Tensor};
use safetensors::Dtype::{self, BF16, F4, F8_E4M3, F8_E8M0, F32};
use tempfile::TempDir;

use crate::model::{Input, Linear, Mlp, Model, Tokens, upload};
use crate::rule::Rule;
use crate::support::{Framed, dirty, recorded, refused, tensor};

const EXPERTS: usize = 3;
const WIDTH: usize = 256;
const HIDDEN: usize = 128;
const PARTS: [&str; 3] = ["gate", "up", "down"];
const QWEN: &str = r#"{"model_type": "qwen3_moe", "num_experts_per_tok": 2, "norm_topk_prob": true, "hidden_size": 256}"#;
const GPT_OSS: Activation = Activation::ClampedSwiglu {
    alpha: 1.702,
    limit: 7.0,
};

fn operand(block: Option<[usize; 2]>, expert: usize, part: usize) -> Operand {
    let [rows, k] = if part == 2 {
        [WIDTH, HIDDEN]
    } else {
        [HIDDEN, WIDTH]
    };
    let seed = 3 * expert + part;
    Operand {
        rows,
        k,
        block,
        seed,
    }
}

fn model(input: Input, linear: impl Fn(usize, usize) -> Linear) -> Model {
    let mlp = |expert| Mlp {
        gate: Some(linear(expert, 0)),
        up: linear(expert, 1),
        down: linear(expert, 2),
        input,
        is_apart: false,
    };
    Model::new(Rule::softmax(EXPERTS, 2), (0..EXPERTS).map(mlp).collect())
}

fn plain_model(block: Option<[usize; 2]>, input: Input) -> Model {
    model(input, |expert, part| {
        Linear::of(&operand(block, expert, part), false)
    })
}

fn apart(mut model: Model) -> Model {
    model.experts.iter_mut().for_each(|it| it.is_apart = true);
    model
}

/// A layer of its own for each projection of each expert.
fn numbered(tensors: impl Fn(&str, usize, usize) -> Named) -> Named {
    let layer = |at| {
        tensors(
            &format!("mlp.experts.{}.{}_proj.", at / 3, PARTS[at % 3]),
            at / 3,
            at % 3,
        )
    };
    (0..3 * EXPERTS).flat_map(layer).collect()
}

fn fp8(block: [usize; 2], scales: &str, dtype: Dtype) -> Named {
    numbered(|prefix, expert, part| {
        let it = operand(Some(block), expert, part);
        stored::named(
            prefix,
            [("weight", it.elements(F8_E4M3)), (scales, it.scales(dtype))],
        )
    })
}

fn open(config: &str, tensors: &Named) -> (Checkpoint, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("model.safetensors"),
        stored::file(tensors),
    )
    .unwrap();
    std::fs::write(folder.path().join("config.json"), config).unwrap();
    (Checkpoint::open(folder.path()).unwrap(), folder)
}

/// `sides` has the contiguous one first.
fn floats(name: &str, sides: &[usize], values: &[f32]) -> Entry {
    Entry {
        name: name.to_owned(),
        kind: Type::F32 as u32,
        dimensions: sides.iter().map(|&it| it as u64).collect(),
        bytes: bytemuck::cast_slice(values).to_vec(),
    }
}

/// `keys` lack the architecture and `expert_`. Each gets the type that llama.cpp writes.
fn open_gguf(architecture: &str, keys: &[(&str, f32)], entries: &[Entry]) -> (Checkpoint, TempDir) {
    let key = |&(name, value): &(&str, f32)| {
        let (kind, bytes) = match name {
            "weights_scale" => (6, value.to_le_bytes().to_vec()),
            "weights_norm" => (7, vec![value as u8]),
            _ => (4, (value as u32).to_le_bytes().to_vec()),
        };
        (
            &*format!("{architecture}.expert_{name}").leak(),
            kind,
            bytes,
        )
    };
    let mut keys = Vec::from_iter(keys.iter().map(key));
    keys.push(("general.architecture", 8, gguf::text(architecture)));
    // Another part of a model may have experts too.
    keys.push(("vision.expert_used_count", 4, 1_u32.to_le_bytes().to_vec()));
    let folder = tempfile::tempdir().unwrap();
    let file = gguf::file_with(entries, 32, &keys);
    std::fs::write(folder.path().join("model.gguf"), file).unwrap();
    (Checkpoint::open(folder.path()).unwrap(), folder)
}

fn run(layers: &ExpertLayers<'_>, tokens: &Tokens) -> Vec<bf16> {
    let (device, size @ [count, width]) = (named(), [tokens.count, layers.width()]);
    let experts = Experts::load_lazy(&device, &layers.spec::<bf16>().unwrap()).unwrap();
    let weights = layers.upload(&device, &experts).unwrap();
    let x = upload(&device, count, width, &tokens.x);
    let logits = Buffer::from_slice(&device, count, layers.experts(), &tokens.logits).unwrap();
    let mut out = Framed::new(&device, size, &[], bf16::NAN);
    let args = weights.args(x.view(), Choices::logits(logits.view()), out.view_mut());
    let mut workspace = dirty(&device, experts.workspace_bytes(&args).unwrap());
    experts.launch(&device, args, &mut workspace).unwrap();
    out.read()
}

/// `first` is the layer's first product.
#[track_caller]
fn check(layers: &ExpertLayers<'_>, model: &Model, first: Projection, words: &str) {
    let spec = layers.spec::<bf16>().unwrap();
    assert!(
        spec.declaration(first)
            .is_some_and(|it| it.to_string().contains(words)),
        "{spec}"
    );
    let large = (!named().is_simulator()).then_some(700);
    for count in [5].into_iter().chain(large) {
        let tokens = model.tokens(count, WIDTH);
        model.check(&tokens, &run(layers, &tokens));
    }
}

fn check_files(config: &str, tensors: &Named, quantising: Quantising, model: &Model, words: &str) {
    let (checkpoint, _folder) = open(config, tensors);
    let layers = checkpoint.experts("mlp").unwrap().quantising(quantising);
    let first = if model.experts[0].is_apart {
        Projection::Gate
    } else {
        Projection::GateUp
    };
    check(&layers, model, first, words);
}

#[test]
fn each_model_gives_what_transformers_does_whole_and_on_two_ranks() {
    for name in [
        "mixtral",
        "qwen2_moe",
        "qwen3_moe",
        "gpt_oss",
        "deepseek_v2",
        "deepseek_v3",
    ] {
        let (checkpoint, file) = (
            Checkpoint::open(recorded(name).join("model.safetensors")).unwrap(),
            format!("{name}/expected.safetensors"),
        );
        let module = if name == "mixtral" {
            "block_sparse_moe"
        } else {
            "mlp"
        };
        let layers = || {
            checkpoint
                .experts(&format!("model.layers.0.{module}"))
                .unwrap()
        };
        assert_eq!(
            layers().router().map(|it| [it.n(), it.k()]).unwrap(),
            [8, 16]
        );
        let tokens = Tokens {
            count: 6,
            x: tensor::<bf16>(&file, "x")
                .into_iter()
                .map(f64::from)
                .collect(),
            logits: tensor(&file, "logits"),
            ..Tokens::default()
        };
        let exact = tensor::<f64>(&file, "out");
        let whole = Vec::from_iter(run(&layers(), &tokens).into_iter().map(f64::from));
        let [first, second] = [0..3, 3..8].map(|range| run(&layers().local(range), &tokens));
        let summed = Vec::from_iter(
            first
                .iter()
                .zip(second)
                .map(|(a, b)| a.to_f64() + b.to_f64()),
        );
        for got in [whole, summed] {
            for (got, exact) in got.chunks(16).zip(exact.chunks(16)) {
                // It is rounded to bf16 three times.
                let bound = exact.iter().fold(0.0, |most, it| it.abs().max(most)) / 100.0;
                let is_close = got
                    .iter()
                    .zip(exact)
                    .all(|(got, exact)| (got - exact).abs() <= bound);
                assert!(is_close, "{name}: {got:?} for {exact:?}");
            }
        }
    }
}

#[test]
fn stacked_halves_load_either_way_round() {
    let model = plain_model(None, Input::Bf16);
    for (name, turn) in [("qwen3_moe", false), ("qwen3_vl_moe", true)] {
        let stack = |rows, of: fn(&Mlp) -> Vec<f64>| {
            let each = model
                .experts
                .iter()
                .map(|it| Tensor::new(BF16, &[rows, of(it).len() / rows], &of(it)));
            Tensor::stack(each.map(|it| if turn { it.transposed() } else { it }))
        };
        let halves = |it: &Mlp| [&it.gate.as_ref().unwrap().weights[..], &it.up.weights].concat();
        let tensors = [
            ("gate_up_proj", stack(2 * HIDDEN, halves)),
            ("down_proj", stack(WIDTH, |it| it.down.weights.clone())),
        ];
        let (config, tensors) = (
            QWEN.replace("qwen3_moe", name),
            stored::named("mlp.experts.", tensors),
        );
        check_files(
            &config,
            &tensors,
            Quantising::default(),
            &model,
            "precision: bf16",
        );
    }
}
