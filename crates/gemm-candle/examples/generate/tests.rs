//! Holds the fused layers to candle's, on a small model whose activations have outliers.

use std::collections::HashMap;

use anyhow::Result;
use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, Tensor};
use candle_nn::VarBuilder;

use crate::config::Config;
use crate::gguf::{Gguf, renamed};
use crate::model::{Cache, Model, Want};
use crate::weights::{Linears, Weights};

const TOKENS: [u32; 4] = [0, 7, 39, 12];

/// A model with two heads of this size, and its tensors.
fn small(head_size: usize) -> Result<(Config, HashMap<String, Tensor>)> {
    let width = 2 * head_size;
    let config: Config = serde_json::from_value(serde_json::json!({
        "model_type": "llama", "hidden_size": width, "intermediate_size": 96, "num_hidden_layers": 2,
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
    let mut embeddings = random(40 * width, 0.0, 1.0);
    // Times a norm's weight, it is more than any f16.
    embeddings[5] = 200_000.0;
    let mut tensors = vec![("model.embed_tokens".to_owned(), embeddings, vec![40, width])];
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
            .map(|it| (it, random(width, 1.0, 0.5), vec![width])),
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
    let tensors = tensors.into_iter().map(tensor).collect::<Result<_>>()?;
    Ok((config, tensors))
}

#[test]
fn the_fused_layers_take_heads_at_a_pair_distance_and_of_any_other_size() -> Result<()> {
    for head_size in [64, 24] {
        let (config, tensors) = small(head_size)?;
        let tensors = VarBuilder::from_tensors(tensors, DType::BF16, &Device::Cpu);
        check(&config, &Weights::Safetensors(tensors), Linears::Bf16)?;
    }
    Ok(())
}

#[test]
fn the_projections_of_a_gguf_file_may_differ_in_type() -> Result<()> {
    let (config, tensors) = small(16)?;
    let quantised = |(name, tensor): (&String, &Tensor)| {
        let name = renamed(name);
        let dtype = match name.as_str() {
            "blk.0.ffn_up.weight" | "blk.1.attn_k.weight" => GgmlDType::Q5_0,
            _ if tensor.rank() == 1 || name == "token_embd.weight" => GgmlDType::F32,
            _ => GgmlDType::Q8_0,
        };
        Ok((name, QTensor::quantize(tensor, dtype)?))
    };
    let tensors = tensors.iter().map(quantised).collect::<Result<Vec<_>>>()?;
    let tensors = Vec::from_iter(tensors.iter().map(|(name, it)| (name.as_str(), it)));
    let mut file = tempfile::Builder::new().suffix(".gguf").tempfile()?;
    gguf_file::write(&mut file, &[], &tensors)?;
    let weights = Weights::Gguf(Gguf::open(file.path())?.into(), Device::Cpu);
    check(&config, &weights, Linears::Gguf)
}

/// The fused layers must give the logits and the token of candle's.
fn check(config: &Config, weights: &Weights, linears: Linears) -> Result<()> {
    let [fused, unfused] = [linears, Linears::Candle].map(|it| Model::load(config, weights, it, 4));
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
