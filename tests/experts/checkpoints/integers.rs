//! Integer weights, and GGUF's blocks.

use super::*;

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
