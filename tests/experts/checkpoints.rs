//! The whole layer, from each way that files store it.

use gemm_runtime::checkpoint::{Checkpoint, ExpertLayers, Quantising};
use gemm_runtime::experts::{
    Activation, Choices, Experts, GroupScore, Projection, Routing, Scoring,
};
use gemm_runtime::quantise::{Fp8Rule, QuantiseArgs, Quantiser, Recipe};
use gemm_runtime::{Buffer, F8E4M3, bf16};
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

#[test]
fn block_scaled_fp8_quantises_its_activations_unless_told_not_to() {
    let block = [128, 128];
    let (tensors, narrow) = (
        fp8(block, "weight_scale_inv", F32),
        plain_model(Some(block), Input::Fp8Blocks),
    );
    check_files(
        QWEN,
        &tensors,
        Quantising::default(),
        &narrow,
        "block_1x128_128x128",
    );
    let wide = plain_model(Some(block), Input::Bf16);
    check_files(QWEN, &tensors, Quantising::Never, &wide, "bf16 * e4m3");

    // An `x` that is quantised already gives the same bits.
    let (device, (checkpoint, _folder)) = (named(), open(QWEN, &tensors));
    let (layers, tokens) = (checkpoint.experts("mlp").unwrap(), narrow.tokens(4, WIDTH));
    let experts = Experts::load_lazy(&device, &layers.spec::<bf16>().unwrap()).unwrap();
    let weights = layers.upload(&device, &experts).unwrap();
    let (x, mut codes) = (
        upload(&device, 4, WIDTH, &tokens.x),
        Buffer::<F8E4M3>::zeros(&device, 4, WIDTH).unwrap(),
    );
    let mut scales = Buffer::<f32>::zeros(&device, 4, 2).unwrap();
    let quantiser = Quantiser::load(&device, Recipe::Block1x128(Fp8Rule::Amax)).unwrap();
    let args = QuantiseArgs::new(x.view(), codes.view_mut()).scales(scales.view_mut());
    quantiser.launch(&device, args).unwrap();
    let logits = Buffer::from_slice(&device, 4, EXPERTS, &tokens.logits).unwrap();
    let mut out = Framed::new(&device, [4, WIDTH], &[], bf16::NAN);
    let args = (weights.args(codes.view(), Choices::logits(logits.view()), out.view_mut()))
        .scale_x(scales.view());
    let mut workspace = dirty(&device, experts.workspace_bytes(&args).unwrap());
    experts.launch(&device, args, &mut workspace).unwrap();
    assert_eq!(out.read(), run(&layers, &tokens));
}

#[test]
fn fp8_with_a_scale_for_each_row_or_tensor_takes_either_activations() {
    for (block, quantising, input, words) in [
        (
            [ALL, ALL],
            Quantising::default(),
            Input::Bf16,
            "bf16 * e4m3",
        ),
        (
            [1, ALL],
            Quantising::WherePossible,
            Input::Fp8Rows,
            "rowwise",
        ),
    ] {
        let model = plain_model(Some(block), input);
        check_files(
            QWEN,
            &fp8(block, "weight_scale", F32),
            quantising,
            &model,
            words,
        );
    }
}

#[test]
fn gpt_oss_loads_from_its_blocks() {
    let block = Some([1, 32]);
    let mut model = model(Input::Bf16, |expert, part| {
        Linear::of(&operand(block, expert, part), true)
    });
    model.activation = GPT_OSS;
    // The rows of the gate and of `up` alternate.
    let stack = |parts: &[usize], tail: &[usize], of: &dyn Fn(&Operand) -> Tensor| {
        Tensor::stack((0..EXPERTS).map(|expert| {
            let tensors =
                Vec::from_iter(parts.iter().map(|&part| of(&operand(block, expert, part))));
            let (rows, len) = (tensors[0].shape()[0], tensors[0].bytes().len());
            let row = |at: usize| {
                &tensors[at % parts.len()].bytes()[at / parts.len() * len / rows..][..len / rows]
            };
            let bytes = (0..rows * parts.len()).flat_map(row).copied().collect();
            Tensor::raw(
                tensors[0].dtype(),
                &[&[rows * parts.len()], tail].concat(),
                bytes,
            )
        }))
    };
    let layer = |[blocks, scales, bias]: [&str; 3], parts: &[usize], k: usize| {
        let biases =
            |it: &Operand| Tensor::new(BF16, &[it.rows], &Linear::of(it, true).bias.unwrap());
        stored::named(
            "mlp.",
            [
                (
                    blocks,
                    stack(parts, &[k / 32, 16], &|it| it.elements(F4).untyped()),
                ),
                (
                    scales,
                    stack(parts, &[k / 32], &|it| it.scales(F8_E8M0).untyped()),
                ),
                (bias, stack(parts, &[], &biases)),
            ],
        )
    };
    let of_transformers = [
        layer(
            [
                "experts.gate_up_proj_blocks",
                "experts.gate_up_proj_scales",
                "experts.gate_up_proj_bias",
            ],
            &[0, 1],
            WIDTH,
        ),
        layer(
            [
                "experts.down_proj_blocks",
                "experts.down_proj_scales",
                "experts.down_proj_bias",
            ],
            &[2],
            HIDDEN,
        ),
    ];
    let config = QWEN.replace("qwen3_moe", "gpt_oss");
    check_files(
        &config,
        &of_transformers.concat(),
        Quantising::default(),
        &model,
        "row * packed",
    );

    let of_openai = [
        layer(
            ["mlp1_weight.blocks", "mlp1_weight.scales", "mlp1_bias"],
            &[0, 1],
            WIDTH,
        ),
        layer(
            ["mlp2_weight.blocks", "mlp2_weight.scales", "mlp2_bias"],
            &[2],
            HIDDEN,
        ),
    ];
    let (checkpoint, _folder) = open("{}", &of_openai.concat());
    let layers = checkpoint
        .experts("mlp")
        .unwrap()
        .routing(model.rule.routing());
    model.rule.local = 1..3;
    check(
        &layers.activation(GPT_OSS).local(1..3),
        &model,
        Projection::GateUp,
        "e2m1",
    );
}

#[test]
fn nvfp4_pairs_only_under_equal_global_scales() {
    for of_up in [1.0, 2.0] {
        let factor = |expert: usize, part| {
            f64::from(1 << expert) / 2.0 * if part == 1 { of_up } else { 1.0 }
        };
        let weights = |expert, part| operand(Some([1, 16]), expert, part);
        let tensors = numbered(|prefix, expert, part| {
            let one = |value| Tensor::new(F32, &[], &[value]);
            stored::named(
                prefix,
                [
                    ("weight", weights(expert, part).elements(F4).untyped()),
                    ("weight_scale", weights(expert, part).scales(F8_E4M3)),
                    ("weight_scale_2", one(GLOBAL * factor(expert, part))),
                    ("input_scale", one((1 + expert + part) as f64)),
                ],
            )
        });
        let model = model(Input::Bf16, |expert, part| Linear {
            weights: Vec::from_iter(
                weights(expert, part)
                    .values()
                    .iter()
                    .map(|it| it * factor(expert, part)),
            ),
            bias: None,
        });
        let model = if of_up == 1.0 { model } else { apart(model) };
        check_files(QWEN, &tensors, Quantising::default(), &model, "nvfp4");
    }
}

#[test]
fn integers_load_from_each_writer() {
    let int8 = Integers::new(Writer::Int8).symmetric().group(None);
    for (format, quantising, input, words) in [
        (
            Integers::new(Writer::Awq),
            Quantising::default(),
            Input::Bf16,
            "bf16 * u4",
        ),
        (
            Integers::new(Writer::Gptq).group(Some(32)).act_order(),
            Quantising::default(),
            Input::Bf16,
            "group_32",
        ),
        (
            Integers::new(Writer::Packed).symmetric(),
            Quantising::WherePossible,
            Input::Fp8Rows,
            "e4m3 * i4",
        ),
        (
            int8,
            Quantising::WherePossible,
            Input::Int8Rows,
            "precision: i8",
        ),
    ] {
        let layer = |expert, part| {
            let Operand { rows, k, seed, .. } = operand(None, expert, part);
            format.sized(rows, k).seeded(seed)
        };
        let mut tensors = numbered(|prefix, expert, part| layer(expert, part).tensors(prefix));
        tensors.retain(|(name, _)| !name.ends_with("bias"));
        let model = model(input, |expert, part| Linear {
            weights: layer(expert, part).values(),
            bias: None,
        });
        let model = if format.is_act_order {
            apart(model)
        } else {
            model
        };
        let config = format
            .config()
            .replace(r#""model_type": "llama""#, &QWEN[1..QWEN.len() - 1]);
        check_files(&config, &tensors, quantising, &model, words);
    }
}

#[test]
fn gguf_has_its_rule_in_its_header() {
    let (block, bias) = (Some([1, 32]), vec![0.25_f32, -0.5, 0.0]);
    let vector = |name: &str, values: &[f32]| Entry {
        name: format!("blk.1.{name}"),
        kind: Type::F32 as u32,
        dimensions: vec![values.len() as u64],
        bytes: bytemuck::cast_slice(values).to_vec(),
    };
    let shared_weight = Linear::of(
        &Operand {
            rows: 1,
            ..operand(block, 9, 0)
        },
        false,
    );
    let mut entries = vec![
        vector("exp_probs_b.bias", &bias),
        vector("attn_norm.weight", &[1.0]),
        vector("ffn_norm.weight", &[1.0]),
        vector(
            "ffn_gate_inp_shexp.weight",
            &Vec::from_iter(shared_weight.weights.iter().map(|&it| it as f32)),
        ),
    ];
    for (part, (routed, shared)) in [
        (Type::Q4K, Type::Q8_0),
        (Type::Q4K, Type::Q4_0),
        (Type::Mxfp4, Type::Q8_0),
    ]
    .into_iter()
    .enumerate()
    {
        let weights = Vec::from_iter((0..=EXPERTS).map(|expert| operand(block, expert, part)));
        entries.push(gguf::weight(
            &format!("blk.1.ffn_{}_exps", PARTS[part]),
            routed,
            &weights[..EXPERTS],
        ));
        entries.push(gguf::weight(
            &format!("blk.1.ffn_{}_shexp", PARTS[part]),
            shared,
            &weights[EXPERTS..],
        ));
    }
    let keys = [
        ("general.architecture", 8, gguf::text("deepseek2")),
        (
            "deepseek2.expert_used_count",
            4,
            2_u32.to_le_bytes().to_vec(),
        ),
        (
            "deepseek2.expert_gating_func",
            4,
            2_u32.to_le_bytes().to_vec(),
        ),
        ("deepseek2.expert_weights_norm", 7, vec![1]),
        (
            "deepseek2.expert_weights_scale",
            6,
            2.5_f32.to_le_bytes().to_vec(),
        ),
    ];
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("model.gguf"),
        gguf::file_with(&entries, 32, &keys),
    )
    .unwrap();

    let mut model = plain_model(block, Input::Bf16);
    (model.rule.scoring, model.rule.bias, model.rule.scale) = (Scoring::Sigmoid, Some(bias), 2.5);
    let [gate, up, down] = [0, 1, 2].map(|part| Linear::of(&operand(block, EXPERTS, part), false));
    let (gate, input, is_apart) = (Some(gate), Input::Bf16, true);
    model.shared = Some(Mlp {
        gate,
        up,
        down,
        input,
        is_apart,
    });
    model.shared_weight = Some(shared_weight);
    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    check(
        &checkpoint.experts("blk.1").unwrap(),
        &model,
        Projection::GateUp,
        "q4_k",
    );
}

#[test]
fn nothing_is_guessed_or_left_out() {
    let zeros = |shape: &[usize]| Tensor::zeros(BF16, shape);
    let layer = [
        ("experts.gate_up_proj", zeros(&[4, 16, 256])),
        ("experts.down_proj", zeros(&[4, 256, 8])),
    ];
    let attempt =
        |config: &str, more: &[(&str, Tensor)], state: fn(ExpertLayers) -> ExpertLayers| {
            let tensors = layer
                .iter()
                .chain(more)
                .map(|(name, it)| (format!("mlp.{name}"), it.clone()));
            let (checkpoint, _folder) = open(config, &tensors.collect());
            checkpoint
                .experts("mlp")
                .and_then(|it| state(it).spec::<bf16>())
        };
    let with = |key: &str| QWEN.replace('{', &format!("{{{key}, "));
    let bias = [("gate.e_score_correction_bias", zeros(&[4]))];
    let [new, v3] = ["new_moe", "deepseek_v3"].map(|it| QWEN.replace("qwen3_moe", it));
    for (config, more, words) in [
        (
            &new[..],
            &[][..],
            r#"is of the model "new_moe", which is not known: state its"#,
        ),
        (
            &v3,
            &[],
            "do not give its `n_group`: state its routing with `routing()`",
        ),
        (
            &with(r#""hidden_act": "mish""#),
            &[],
            r#"`hidden_act` is "mish""#,
        ),
        (&with(r#""swiglu_limit": 10"#), &[], "`swiglu_limit` is 10"),
        (QWEN, &bias, "which its routing would leave out"),
        (
            QWEN,
            &[("gate.e_score_correction_bias", zeros(&[5]))],
            "has 4 experts, and a bias of",
        ),
        (
            QWEN,
            &[("latent_proj.weight", zeros(&[4, 4]))],
            "also has `mlp.latent_proj.weight`",
        ),
        (
            QWEN,
            &[("shared_expert.up_proj.weight", zeros(&[8, 128]))],
            "which must be [8, 256]",
        ),
    ] {
        refused(attempt(config, more, |it| it), words);
    }
    refused(
        attempt(QWEN, &[], |it| it.local(2..5)),
        "2..5 must be one or more of them",
    );
    refused(
        attempt(QWEN, &[], |it| it.routing(Routing::new(5, 1))),
        "and its routing has 5",
    );
    refused(
        attempt(QWEN, &[], |it| it.routing(Routing::new(4, 1).corrected())),
        "has no correction bias",
    );
    let stated: fn(ExpertLayers) -> ExpertLayers = |it| {
        let routing = Routing::new(4, 1)
            .corrected()
            .groups(2, 1, GroupScore::Best);
        it.routing(routing).activation(Activation::Gelu)
    };
    assert_eq!(attempt(&new, &bias, stated).unwrap().routing().top_k(), 1);
    refused(
        attempt("{}", &bias, stated),
        "nothing says whether its gate and up rows alternate",
    );

    let (checkpoint, _folder) = open(QWEN, &stored::named("mlp.", layer.clone()));
    refused(
        checkpoint.experts("mpl"),
        "has no experts under a name that is known",
    );
    let (layers, device) = (|| checkpoint.experts("mlp").unwrap(), named());
    let experts =
        Experts::load_lazy(&device, &layers().local(0..2).spec::<bf16>().unwrap()).unwrap();
    refused(
        layers().local(2..4).upload(&device, &experts),
        "loaded from its own `spec`",
    );
}
