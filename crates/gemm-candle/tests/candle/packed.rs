//! Layers whose weights are packed.

use candle_core::DType::{BF16, F8E4M3, F16, F32};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Module, Result, Tensor};
use gemm_candle::{Format, Linear};
use gemm_runtime::checkpoint::{Checkpoint, Layer};
use gemm_test_support::gguf::{self, Type};
use gemm_test_support::integers;
use gemm_test_support::stored::{Operand, routed};
use tempfile::TempDir;

use crate::refusals::refused;
use crate::support::{Product, device, fp8_values, mxfp4_values, random, values};

fn tensor(values: Vec<f64>, rows: usize, dtype: DType) -> Result<Tensor> {
    (Tensor::from_vec(values, (rows, ()), &Device::Cpu)?.to_dtype(dtype)?).to_device(device())
}

#[track_caller]
fn check_exact(layer: &Linear, x: Operand, y: Vec<f64>, dtype: DType) -> Result<()> {
    let got = layer.forward(&tensor(x.values(), x.rows, dtype)?)?;
    assert_eq!(
        values(&got)?,
        values(&tensor(y, x.rows, dtype)?)?,
        "{layer:?}"
    );
    Ok(())
}

#[test]
fn each_writers_integers_give_their_whole_result() -> Result<()> {
    for (weights, _) in integers::all() {
        let folder = TempDir::new()?;
        weights.write(folder.path(), &weights.tensors("fc."));
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let layer = Linear::from_layer(&checkpoint.layer("fc").unwrap(), BF16, device())?;
        check_exact(&layer, weights.x(), weights.y(), BF16)?;
    }
    Ok(())
}

#[test]
fn a_joined_layer_gives_its_whole_result() -> Result<()> {
    let gate = integers::Integers::new(integers::Writer::Awq);
    let (up, folder) = (gate.seeded(2), TempDir::new()?);
    gate.write(
        folder.path(),
        &[gate.tensors("gate."), up.tensors("up.")].concat(),
    );
    let checkpoint = Checkpoint::open(&folder).unwrap();
    let parts = ["gate", "up"].map(|name| checkpoint.layer(name).unwrap());
    let layer = Linear::from_layer(
        &Layer::pair(&parts[0], &parts[1], 1).unwrap(),
        BF16,
        device(),
    )?;
    let swiglu = "epilogue: |[g, u], bias @ [bg, bu]: per_col<f32>| silu(g + bg) * (u + bu)";
    refused(
        layer.fuse(&format!("pair_distance: 32, {swiglu}")),
        "declare `pair_distance: 1`",
    );
    let stacked = Linear::from_layer(&Layer::stack(&parts).unwrap(), BF16, device())?;
    refused(stacked.fuse(swiglu), "does not interleave");
    layer.fuse(swiglu)?;
    let y = gate.y().into_iter().zip(up.y()).flat_map(<[f64; 2]>::from);
    check_exact(&layer, gate.x(), y.collect(), BF16)
}

#[test]
fn a_gguf_layer_gives_its_whole_result() -> Result<()> {
    let (w, x) = (
        [gguf::weights(1)],
        Operand {
            rows: 3,
            block: None,
            ..gguf::weights(2)
        },
    );
    for (kind, dtype) in [(Type::Q4K, F16), (Type::Mxfp4, BF16), (Type::F32, BF16)] {
        let folder = TempDir::new()?;
        let file = gguf::file(&[gguf::weight("fc", kind, &w), gguf::bias("fc", &w)]);
        std::fs::write(folder.path().join("a.gguf"), file)?;
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let layer = Linear::from_layer(&checkpoint.layer("fc").unwrap(), dtype, device())?;
        check_exact(&layer, x, routed(&x, &w, &[3]), dtype)?;
    }
    Ok(())
}

#[test]
fn a_qtensor_has_the_weights_that_candle_dequantises() -> Result<()> {
    use GgmlDType::{Q3K, Q4_0, Q4_1, Q4K, Q5_0, Q5_1, Q5K, Q6K, Q8_0};
    let (n, k) = (5, 256);
    let (w, bias) = (random(1, (n, k), F32)?, random(2, n, F32)?);
    let identity = Tensor::eye(k, F16, device())?;
    for kind in [Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q4K, Q5K, Q6K, GgmlDType::BF16] {
        let weight = QTensor::quantize(&w, kind)?;
        let y = Linear::from_qtensor(&weight, Some(bias.clone()), F16)?.forward(&identity)?;
        let exact = weight.dequantize(device())?.t()?.broadcast_add(&bias)?;
        assert_eq!(y.dims(), [k, n]);
        for (got, exact) in values(&y)?.into_iter().zip(values(&exact)?) {
            // At most four roundings to f16, of values under 2 or 4. A step of Q8_0 is 2⁻⁷.
            assert!(
                (got - exact).abs() <= 2f64.powi(-8),
                "{kind:?}: {got} for {exact}"
            );
        }
    }
    let layer = |w: &Tensor, kind, bias, dtype| {
        Linear::from_qtensor(&QTensor::quantize(w, kind)?, bias, dtype)
    };
    refused(layer(&w, Q3K, None, F16), "Q3K, which is not supported");
    refused(layer(&w, Q4K, None, F32), "needs to be BF16 or F16");
    refused(
        layer(&w.unsqueeze(0)?, Q4K, None, F16),
        "needs to be [N, K]",
    );
    refused(
        layer(&w, Q4K, Some(bias.narrow(0, 0, 4)?), F16),
        "needs to be [5]",
    );
    Ok(())
}

#[test]
fn fp8_and_mxfp4_layers_mean_the_same_packed() -> Result<()> {
    let (n, k) = (136, 160);
    let (x, bias) = (random(1, (2, 3, k), BF16)?, random(2, n, BF16)?);
    let check = |layer: Linear, weights: Vec<f64>| {
        let packed = layer.pack()?;
        assert!(packed.weight().dims() == [n, 0] && packed.scales().is_none());
        refused(packed.quantise(Format::Fp8), "quantised already");
        let product = Product::new(&values(&x)?, &weights, k).plus(Some(&bias))?;
        product.check(&format!("{packed:?}"), &packed.pack()?.forward(&x)?)
    };
    let fp8 = random(3, (n, k), F8E4M3)?;
    for (shape, block, dtype) in [
        (&[][..], [n, k], F32),
        (&[n], [1, k], BF16),
        (&[n, 1], [1, k], F32),
        (&[2, 2], [128, 128], F16),
    ] {
        let scales = random(4, shape, dtype)?;
        let weights = fp8_values(&fp8, &scales, block)?;
        check(
            Linear::fp8(fp8.clone(), scales, Some(bias.clone()))?,
            weights,
        )?;
    }
    let layer =
        Linear::new(random(5, (n, k), BF16)?, Some(bias.clone()))?.quantise(Format::Mxfp4)?;
    let weights = mxfp4_values(
        &values(layer.weight())?,
        &values(layer.scales().unwrap())?,
        k,
    );
    check(layer, weights)
}
