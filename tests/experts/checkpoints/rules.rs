//! The rule of each model. Those here are from transformers' modules and llama.cpp's graphs.

use gemm_runtime::checkpoint::CheckpointError;
use gemm_runtime::experts::ExpertsSpec;

use super::*;

type Found = Result<ExpertsSpec, CheckpointError>;

const PROJECTIONS: [Projection; 2] = [Projection::GateUp, Projection::Down];

fn of_config(model: &str, keys: &str, has_bias: bool) -> Found {
    let zeros = |shape: &[usize]| Tensor::zeros(BF16, shape);
    let mut tensors = numbered(|prefix, _, _| stored::named(prefix, [("weight", zeros(&[8, 8]))]));
    // A fourth expert lets them form groups.
    tensors.extend(PARTS.map(|it| (format!("mlp.experts.3.{it}_proj.weight"), zeros(&[8, 8]))));
    tensors.extend(has_bias.then(|| ("mlp.gate.e_score_correction_bias".to_owned(), zeros(&[4]))));
    let config = format!(r#"{{"model_type": "{model}", "num_experts_per_tok": 2{keys}}}"#);
    open(&config, &tensors).0.experts("mlp")?.spec::<bf16>()
}

fn of_header(architecture: &str, keys: &[(&str, f32)], has_bias: bool) -> Found {
    let weights = [operand(Some([1, 32]), 0, 0); 4].map(|it| Operand {
        k: 32,
        rows: 32,
        ..it
    });
    let layer = |part| gguf::weight(&format!("blk.0.ffn_{part}_exps"), Type::Q8_0, &weights);
    let mut entries = Vec::from(PARTS.map(layer));
    entries.extend(has_bias.then(|| floats("blk.0.exp_probs_b.bias", &[4], &[0.0; 4])));
    let keys = [&[("used_count", 2.0)], keys].concat();
    let (checkpoint, _folder) = open_gguf(architecture, &keys, &entries);
    checkpoint.experts("blk.0")?.spec::<bf16>()
}

#[track_caller]
fn assert_rule(found: Found, routing: &Routing, activation: Activation) {
    let found = found.unwrap();
    let add = |spec: ExpertsSpec, it| spec.projection(it, found.declaration(it).unwrap().clone());
    let expected = ExpertsSpec::new(routing.clone()).activation(activation);
    assert_eq!(found, PROJECTIONS.into_iter().fold(expected, add));
}

fn softmax() -> Routing {
    Routing::new(4, 2)
}

fn sigmoid() -> Routing {
    softmax().scoring(Scoring::Sigmoid).corrected()
}

fn grouped_sigmoid() -> Routing {
    let grouped = sigmoid().groups(2, 1, GroupScore::BestTwo);
    grouped.renormalised().scaled(2.5)
}

#[test]
fn each_model_type_has_its_rule() {
    let qwen = "qwen2_moe qwen3_moe qwen3_next olmoe";
    let v3 = "deepseek_v3 deepseek_v32 dots1 glm4_moe glm4_moe_lite";
    let groups = r#", "n_group": 2, "topk_group": 1, "routed_scaling_factor": 2.5"#;
    for (models, keys, routing) in [
        (
            "mixtral minimax qwen3_vl_moe qwen3_5_moe_text",
            String::new(),
            softmax().renormalised(),
        ),
        (qwen, r#", "norm_topk_prob": false"#.into(), softmax()),
        (
            qwen,
            r#", "norm_topk_prob": true"#.into(),
            softmax().renormalised(),
        ),
        (
            "deepseek_v2",
            format!(r#"{groups}, "topk_method": "greedy""#),
            softmax().scaled(2.5),
        ),
        (
            "deepseek_v2",
            format!(
                r#"{groups}, "topk_method": "group_limited_greedy", "scoring_func": "softmax""#
            ),
            softmax().groups(2, 1, GroupScore::Best).scaled(2.5),
        ),
        (
            v3,
            format!(r#"{groups}, "norm_topk_prob": true"#),
            grouped_sigmoid(),
        ),
        (
            "dots1",
            format!(r#"{groups}, "norm_topk_prob": true, "scoring_func": "noaux_tc""#),
            grouped_sigmoid(),
        ),
        (
            "minimax_m2",
            r#", "scoring_func": "sigmoid""#.into(),
            sigmoid().renormalised(),
        ),
    ] {
        for model in models.split(' ') {
            let found = of_config(model, &keys, routing.is_corrected());
            assert_rule(found, &routing, Activation::Silu);
        }
    }
    let (alpha, limit) = (1.702, 5.0);
    assert_rule(
        of_config(
            "gpt_oss",
            r#", "swiglu_limit": 5.0, "hidden_act": "silu""#,
            false,
        ),
        &softmax().renormalised(),
        Activation::ClampedSwiglu { alpha, limit },
    );
}

#[test]
fn each_architecture_has_its_rule() {
    let v3 = [
        ("gating_func", 2.0),
        ("group_count", 2.0),
        ("group_used_count", 1.0),
        ("weights_norm", 1.0),
        ("weights_scale", 2.5),
    ];
    let unset = [
        ("gating_func", 0.0),
        ("weights_scale", 0.0),
        ("weights_norm", 0.0),
    ];
    for (architectures, keys, routing) in [
        (
            "llama qwen3moe qwen3next qwen3vlmoe qwen35moe",
            &[][..],
            softmax().renormalised(),
        ),
        ("qwen2moe olmoe deepseek2", &[], softmax()),
        ("deepseek2", &unset, softmax()),
        ("deepseek2", &v3[4..], softmax().scaled(2.5)),
        ("deepseek2 deepseek32 dots1 glm4moe", &v3, grouped_sigmoid()),
        ("glm4moe", &[("group_count", 1.0)], sigmoid()),
        ("minimax-m2", &v3[..1], sigmoid().renormalised()),
    ] {
        for architecture in architectures.split(' ') {
            let found = of_header(architecture, keys, routing.is_corrected());
            assert_rule(found, &routing, Activation::Silu);
        }
    }
    assert_rule(
        of_header("gpt-oss", &[], false),
        &softmax().renormalised(),
        GPT_OSS,
    );
}

#[test]
fn files_that_contradict_their_model_are_refused() {
    let deepseek =
        r#", "n_group": 2, "topk_group": 1, "routed_scaling_factor": 1, "norm_topk_prob": false"#;
    for (model, others, key, value) in [
        ("mixtral", "", "scoring_func", r#""sigmoid""#),
        ("mixtral", "", "n_group", "2"),
        ("mixtral", "", "routed_scaling_factor", "2.5"),
        ("mixtral", "", "hidden_act", "3"),
        ("qwen3_vl_moe", "", "norm_topk_prob", "false"),
        ("gpt_oss", "", "swiglu_limit", "[7,5]"),
        ("deepseek_v2", deepseek, "scoring_func", r#""sigmoid""#),
        ("deepseek_v3", deepseek, "scoring_func", r#""softmax""#),
        ("deepseek_v3", deepseek, "topk_method", r#""greedy""#),
    ] {
        let keys = format!(r#"{others}, "{key}": {value}"#);
        let found = of_config(model, &keys, model == "deepseek_v3");
        refused(
            found,
            &format!("`{key}` is {value}, which is not supported: state its"),
        );
    }
    let groups = [("group_count", 2.0), ("group_used_count", 1.0)];
    for (architecture, keys, words) in [
        ("qwen3moe", &groups[..], "`expert_group_count` is 2"),
        (
            "llama",
            &[("gating_func", 2.0)],
            "`expert_gating_func` is 2",
        ),
        (
            "qwen2moe",
            &[("weights_norm", 1.0)],
            "`expert_weights_norm` is true",
        ),
        (
            "deepseek2",
            &[("gating_func", 4.0)],
            "`expert_gating_func` is 4",
        ),
        (
            "deepseek2",
            &[("weights_scale", f32::NAN)],
            "`expert_weights_scale` is",
        ),
        (
            "deepseek2",
            &groups,
            "llama.cpp by their best two: state its routing",
        ),
        ("grok", &[], r#"the model "grok", which is not known"#),
        ("llama4", &[], "weighs each expert's input"),
    ] {
        refused(of_header(architecture, keys, false), words);
    }
    // Early files of GLM-4.7-Flash do not say that it takes sigmoids.
    refused(
        of_header("deepseek2", &[], true),
        "which its routing would leave out",
    );
}
