//! FP8 and FP4 weights, and wider ones that are rounded.

use super::*;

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
fn a_layer_that_is_stored_transposed_is_rounded_too() {
    let stored = Tensor::new(F32, &[2, 3], &[0.1, 0.2, 0.3, 1.0, 2.0, 3.0]);
    let tensors = stored::named("c_fc.", [("weight", stored)]);
    let (device, (checkpoint, _folder)) = (named(), open(r#"{"model_type": "gpt2"}"#, &tensors));
    let as_stored = "precision: f32, layout: row * row".parse().unwrap();
    for layer in [
        checkpoint.layer("c_fc"),
        checkpoint.layer_for("c_fc", &as_stored),
    ] {
        let layer = layer.unwrap().rounded::<bf16>();
        let kernel = Kernel::load_lazy(&device, &layer.spec::<bf16>().unwrap()).unwrap();
        let (x, weights) = (
            upload(&device, 1, 2, &[1.0, 0.0]),
            layer.upload(&device).unwrap(),
        );
        let mut y = Framed::new(&device, [1, 3], &[], bf16::NAN);
        kernel
            .launch(&device, weights.args(x.view(), y.view_mut()))
            .unwrap();
        assert_eq!(y.read(), [0.1, 0.2, 0.3].map(bf16::from_f32));
    }
}
