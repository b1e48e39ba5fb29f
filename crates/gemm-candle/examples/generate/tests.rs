//! Holds the fused layers to candle's, on a small model whose activations have outliers.

use std::collections::HashMap;

use anyhow::Result;
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;

use crate::config::Config;
use crate::model::{Cache, Model, Want};
use crate::weights::{Linears, Weights};

const TOKENS: [u32; 4] = [0, 7, 39, 12];
const WIDTH: usize = 128;

fn small() -> Result<(Config, Weights)> {
    let config: Config = serde_json::from_value(serde_json::json!({
        "model_type": "llama", "hidden_size": WIDTH, "intermediate_size": 96, "num_hidden_layers": 2,
        "num_attention_heads": 2, "num_key_value_heads": 1, "max_position_embeddings": 8,
        "rms_norm_eps": 1e-5, "rope_theta": 100.0, "tie_word_embeddings": false, "vocab_size": 40,
        "eos_token_id": 2,
    }))?;
    let mut state = 1_u32;
    let mut random = |len: usize, mean: f32, spread: f32| {
        let next = || {
            state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            mean + spread * ((state >> 8) as f32 / 8_388_608.0 - 1.0)
        };
        Vec::from_iter(std::iter::repeat_with(next).take(len))
    };
    let mut embeddings = random(40 * WIDTH, 0.0, 1.0);
    // Times a norm's weight, it is more than any f16.
    embeddings[5] = 200_000.0;
    let mut tensors = vec![("model.embed_tokens".to_owned(), embeddings, vec![40, WIDTH])];
    let (mut norms, mut linears) = (vec![config.norm_before(2)], Vec::from(config.head()));
    for index in 0..2 {
        let it = config.modules(index);
        norms.extend([config.norm_before(index), it.mlp_norm]);
        linears.extend(
            it.qkv
                .into_iter()
                .chain(it.out)
                .chain(it.gate_up)
                .chain(it.down),
        );
    }
    tensors.extend(
        norms
            .into_iter()
            .map(|it| (it, random(WIDTH, 1.0, 0.5), vec![WIDTH])),
    );
    for it in linears {
        tensors.push((
            it.module,
            random(it.size[0] * it.size[1], 0.0, 0.15),
            it.size.into(),
        ));
    }
    let tensor = |(module, values, shape)| {
        Ok((
            module + ".weight",
            Tensor::from_vec(values, shape, &Device::Cpu)?,
        ))
    };
    let tensors = tensors
        .into_iter()
        .map(tensor)
        .collect::<Result<HashMap<String, _>>>()?;
    Ok((
        config,
        Weights::Safetensors(VarBuilder::from_tensors(tensors, DType::BF16, &Device::Cpu)),
    ))
}

#[test]
fn the_fused_layers_give_the_logits_and_the_token_of_candles() -> Result<()> {
    let (config, weights) = small()?;
    let [fused, unfused] =
        [Linears::Bf16, Linears::Candle].map(|it| Model::load(&config, &weights, it, 4));
    let (fused, mut cache) = (fused?, Cache::default());
    let exact = unfused?.forward(&TOKENS, &mut Cache::default(), Want::Logits)?;
    let steps = TOKENS
        .chunks(3)
        .map(|it| fused.forward(it, &mut cache, Want::Logits));
    let logits = Tensor::cat(&steps.collect::<Result<Vec<_>>>()?, 0)?;
    // The logits are about 1.
    let errors = (&logits - exact)?.flatten_all()?.to_vec1::<f32>()?;
    assert!(errors.iter().all(|it| it.abs() < 0.06), "{errors:?}");
    let token = fused.next_token(&TOKENS, &mut Cache::default())?;
    assert_eq!(token, logits.get(3)?.argmax(0)?.to_scalar::<u32>()?);
    Ok(())
}
