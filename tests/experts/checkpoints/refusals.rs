//! What a checkpoint does not say, or says that a layer cannot honour.

use super::*;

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
    let llama4 = r#"{"model_type": "llama4", "text_config": {"model_type": "llama4_text", "hidden_size": 256}}"#;
    refused(attempt(llama4, &[], |it| it), "weighs each expert's input");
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
