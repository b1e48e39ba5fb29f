//! Layers from files.

use candle_core::DType::{BF16, F16, F32};
use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
use gemm_candle::{Linear, linear, linear_no_bias};
use gemm_runtime::bf16;
use gemm_runtime::checkpoint::Checkpoint;
use gemm_test_support::stored::{K, N, file};
use gemm_test_support::writers::{self, Folder, conv1d};
use tempfile::TempDir;

use crate::refusals::refused;
use crate::support::{device, values};

fn forward(folder: &Folder, layer: &Linear, dtype: candle_core::DType) -> Result<Vec<f64>> {
    let x = folder.x();
    let x = Tensor::from_vec(x.values(), (x.rows, x.k), &candle_core::Device::Cpu)?;
    values(&layer.forward(&x.to_dtype(dtype)?.to_device(device())?)?)
}

fn load(folder: &Folder, dtype: candle_core::DType) -> Result<Linear> {
    let directory = TempDir::new()?;
    folder.write(directory.path());
    let checkpoint = Checkpoint::open(&directory).unwrap();
    Linear::from_layer(&checkpoint.layer(folder.layer).unwrap(), dtype, device())
}

#[test]
fn each_writers_layer_gives_its_whole_result() -> Result<()> {
    for folder in writers::all() {
        if folder.weights.len() > 1 {
            refused(load(&folder, BF16), "pick one");
            continue;
        }
        let expected = Vec::from_iter(folder.y().into_iter().map(|it| bf16::from_f64(it).to_f64()));
        assert_eq!(
            forward(&folder, &load(&folder, BF16)?, BF16)?,
            expected,
            "{:?}",
            folder.kind
        );
    }
    Ok(())
}

#[test]
fn weights_are_converted_only_if_they_are_not_quantised() -> Result<()> {
    let folder = conv1d("c_proj", [N, 32], true);
    for dtype in [F16, F32] {
        assert_eq!(forward(&folder, &load(&folder, dtype)?, dtype)?, folder.y());
    }
    refused(load(&writers::all()[0], F32), "needs to be BF16 or F16");
    Ok(())
}

#[test]
fn a_var_builder_gives_a_whole_layer_or_none() -> Result<()> {
    let builder = |folder: &Folder| {
        let all = VarBuilder::from_buffered_safetensors(file(&folder.tensors), BF16, device());
        all.unwrap().pp(folder.layer)
    };
    refused(
        linear(K, N, builder(&writers::all()[0])),
        "`weight_scale_inv`, which would be left out",
    );
    let plain = conv1d("fc", [N, N], false);
    assert!(linear_no_bias(N, N, builder(&plain))?.bias().is_none());
    assert!(linear(N, N, builder(&plain))?.bias().is_some());

    let c_attn = |shape| gemm_test_support::stored::Tensor::zeros(safetensors::Dtype::BF16, shape);
    let (turned, usual) = ([N, 3 * N], [3 * N, N]);
    let gpt2 = conv1d("attn.c_proj", [N, N], true).with("attn.c_attn.weight", c_attn(&turned));
    refused(linear(N, N, builder(&gpt2)), "may be stored as [K, N]");
    let bigcode = conv1d("attn.c_proj", [N, N], false).with("attn.c_attn.weight", c_attn(&usual));
    assert_eq!(linear(N, N, builder(&bigcode))?.weight().dims(), [N, N]);
    assert!(
        linear_no_bias(N, N, VarBuilder::zeros(BF16, device()))?
            .bias()
            .is_none()
    );
    Ok(())
}

#[test]
fn a_var_builders_two_halves_are_not_taken_for_pairs() -> Result<()> {
    let swiglu = "epilogue: |[gate, up]| silu(gate) * up";
    let layer = |name| linear_no_bias(K, N, VarBuilder::zeros(BF16, device()).pp(name));
    for name in ["model.layers.0.mlp.gate_up_proj", "w13"] {
        refused(layer(name)?.fuse(swiglu), "does not interleave");
    }
    layer("my_pairs")?.fuse(swiglu)?;
    Ok(())
}
