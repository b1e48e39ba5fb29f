//! Whole layers from GGUF files.

use super::*;

const BLOCK: Option<[usize; 2]> = Some([1, 32]);

/// Values that neither f16 nor bf16 holds, and whose nearest bf16 are those given.
fn unrounded(values: &[f64]) -> Vec<f32> {
    Vec::from_iter(values.iter().map(|&it| (it * (1.0 + 1e-4)) as f32))
}

fn of_each(part: usize) -> Vec<Operand> {
    Vec::from_iter((0..EXPERTS).map(|expert| operand(BLOCK, expert, part)))
}

#[test]
fn deepseek_has_its_rule_in_the_header_and_any_f32_weighs_a_shared_expert() {
    let bias = vec![0.25_f32, -0.5, 0.0];
    let row = Operand {
        rows: 1,
        ..operand(BLOCK, 9, 0)
    };
    let shared_weight = Linear::of(&row, false);
    let mut entries = vec![
        floats("blk.1.exp_probs_b.bias", &[EXPERTS], &bias),
        floats("blk.1.attn_norm.weight", &[1], &[1.0]),
        floats("blk.1.ffn_norm.weight", &[1], &[1.0]),
        floats(
            "blk.1.ffn_gate_inp_shexp.weight",
            &[WIDTH],
            &unrounded(&shared_weight.weights),
        ),
    ];
    let routed = [Type::Q4K, Type::Q4K, Type::Mxfp4];
    let shared = [Type::Q8_0, Type::Q4_0, Type::Q8_0];
    for (part, name) in PARTS.into_iter().enumerate() {
        let name = |kind| format!("blk.1.ffn_{name}_{kind}");
        entries.push(gguf::weight(&name("exps"), routed[part], &of_each(part)));
        let weights = [operand(BLOCK, EXPERTS, part)];
        entries.push(gguf::weight(&name("shexp"), shared[part], &weights));
    }
    let keys = [
        ("used_count", 2.0),
        ("gating_func", 2.0),
        ("weights_norm", 1.0),
        ("weights_scale", 2.5),
    ];
    let (checkpoint, _folder) = open_gguf("deepseek2", &keys, &entries);

    let mut model = plain_model(BLOCK, Input::Bf16);
    (model.rule.scoring, model.rule.bias, model.rule.scale) = (Scoring::Sigmoid, Some(bias), 2.5);
    let [gate, up, down] = [0, 1, 2].map(|part| Linear::of(&operand(BLOCK, EXPERTS, part), false));
    let (gate, input, is_apart) = (Some(gate), Input::Bf16, true);
    model.shared = Some(Mlp {
        gate,
        up,
        down,
        input,
        is_apart,
    });
    model.shared_weight = Some(shared_weight);
    let layers = checkpoint.experts("blk.1").unwrap();
    check(&layers, &model, Projection::GateUp, "q4_k");
}

#[test]
fn gpt_oss_has_its_gate_and_up_apart_with_their_biases() {
    let mut model = model(Input::Bf16, |expert, part| {
        Linear::of(&operand(BLOCK, expert, part), true)
    });
    model.activation = GPT_OSS;
    let layer = |part: usize| {
        let (name, weights) = (format!("blk.0.ffn_{}_exps", PARTS[part]), of_each(part));
        let biases = weights
            .iter()
            .flat_map(|it| Linear::of(it, true).bias.unwrap());
        let biases = Vec::from_iter(biases.map(|it| it as f32));
        [
            gguf::weight(&name, Type::Mxfp4, &weights),
            floats(
                &format!("{name}.bias"),
                &[weights[0].rows, EXPERTS],
                &biases,
            ),
        ]
    };
    let entries = Vec::from_iter((0..3).flat_map(layer));
    let (checkpoint, _folder) = open_gguf("gpt-oss", &[("used_count", 2.0)], &entries);
    let layers = checkpoint.experts("blk.0").unwrap();
    check(&layers, &model, Projection::GateUp, "e2m1");
}

#[test]
fn an_f32_router_is_rounded_unless_it_overflows() {
    let mut weights = vec![0.0; EXPERTS * WIDTH];
    (weights[0], weights[WIDTH], weights[2 * WIDTH]) = (0.1, -1e-7, 1e5);
    let layer = |part| {
        gguf::weight(
            &format!("blk.0.ffn_{}_exps", PARTS[part]),
            Type::Q8_0,
            &of_each(part),
        )
    };
    let mut entries = Vec::from_iter((0..3).map(layer));
    entries.push(floats(
        "blk.0.ffn_gate_inp.weight",
        &[WIDTH, EXPERTS],
        &weights,
    ));
    entries.push(floats(
        "blk.0.ffn_gate_inp.bias",
        &[EXPERTS],
        &[0.0, 0.0, 1024.0],
    ));
    let (checkpoint, _folder) = open_gguf("gpt-oss", &[("used_count", 2.0)], &entries);
    let (device, stored) = (
        named(),
        checkpoint.experts("blk.0").unwrap().router().unwrap(),
    );

    let router = stored.clone().rounded::<bf16>();
    let kernel = Kernel::load_lazy(&device, &router.spec::<bf16>().unwrap()).unwrap();
    let (x, router) = (
        upload(&device, 1, WIDTH, &[1.0; WIDTH]),
        router.upload(&device).unwrap(),
    );
    let mut logits = Framed::new(&device, [1, EXPERTS], &[], bf16::NAN);
    kernel
        .launch(&device, router.args(x.view(), logits.view_mut()))
        .unwrap();
    assert_eq!(
        logits.read(),
        [0.1, -1e-7, 1e5 + 1024.0].map(bf16::from_f32)
    );

    refused(stored.spec::<bf16>(), "needs to be f32");
    refused(
        stored.rounded::<f16>().upload(&device),
        "1e5, which is too large for f16",
    );
}
