//! `Linear`, against f64.

use std::collections::HashMap;

use candle_core::DType::{self, BF16, F16, F32, F64};
use candle_core::{Module, Result, Tensor};
use candle_nn::VarBuilder;
use gemm_candle::{Format, Linear};
use gemm_runtime::F8E4M3;

use crate::support::{Product, bytes, device, fp8_values, mxfp4_values, random, values};

/// At an M for the skinny kernel and at one for the wide.
fn check(layer: &Linear, weights: &[f64], k: usize, dtype: DType) -> Result<()> {
    for m in [1, 150] {
        let x = random(m as u64, (m, k), dtype)?;
        let y = layer.forward(&x)?;
        assert_eq!((y.dims(), y.dtype()), (&[m, weights.len() / k][..], dtype));
        assert!(y.device().same_device(device()));
        let product = Product::new(&values(&x)?, weights, k).plus(layer.bias())?;
        product.check(&format!("{layer:?} at M = {m}"), &y)?;
    }
    Ok(())
}

#[test]
fn plain_weights_of_each_type() -> Result<()> {
    for (dtype, n, k) in [
        (BF16, 136, 192),
        (BF16, 37, 75),
        (F16, 72, 64),
        (F32, 40, 36),
        (F64, 24, 20),
    ] {
        let w = random(1, (n, k), dtype)?;
        for bias in [None, Some(random(2, n, dtype)?)] {
            check(&Linear::new(w.clone(), bias)?, &values(&w)?, k, dtype)?;
        }
    }
    Ok(())
}

#[test]
fn stored_fp8_weights_with_each_kind_of_scale() -> Result<()> {
    let (n, k) = (136, 272);
    // Clearing a bit of the exponent leaves out NaN.
    let elements = bytes(1, n * k)
        .into_iter()
        .map(|byte| F8E4M3::from_bits(byte & 0xbf));
    let w = Tensor::from_vec(elements.collect(), (n, k), device())?;
    for (scales, block, bias) in [
        (random(2, (), F32)?, [n, k], None),
        (random(3, n, F32)?, [1, k], Some(random(4, n, BF16)?)),
        (random(5, (n, 1), BF16)?, [1, k], None),
        (random(6, (2, 3), F32)?, [128, 128], None),
        (random(7, (3, 2), F16)?.t()?, [128, 128], None),
    ] {
        let weights = fp8_values(&w, &scales, block)?;
        check(&Linear::fp8(w.clone(), scales, bias)?, &weights, k, BF16)?;
    }
    Ok(())
}

#[test]
fn stored_mxfp4_weights_in_either_shape() -> Result<()> {
    let (n, k) = (72, 160);
    let blocks = Tensor::from_vec(bytes(1, n * k / 2), (n, k / 32, 16), device())?;
    let exponents: Vec<_> = bytes(2, n * k / 32)
        .iter()
        .map(|byte| 122 + byte % 8)
        .collect();
    let scales = Tensor::from_slice(&exponents, (n, k / 32), device())?;
    let weights = mxfp4_values(&values(&blocks)?, &values(&scales)?, k);
    let layer = Linear::mxfp4(blocks.clone(), scales, Some(random(3, n, BF16)?))?;
    check(&layer, &weights, k, BF16)?;

    let typed = Tensor::from_raw_buffer(&exponents, DType::F8E8M0, &[n, k / 32], device())?;
    check(
        &Linear::mxfp4(blocks.flatten_from(1)?, typed, None)?,
        &weights,
        k,
        BF16,
    )
}

#[test]
fn quantised_weights_are_near_the_originals_and_multiply_exactly() -> Result<()> {
    for (dtype, n, k) in [(BF16, 136, 576), (F16, 21, 50)] {
        let w = random(1, (n + 1, k + 8), dtype)?
            .narrow(0, 1, n)?
            .narrow(1, 8, k)?;
        let wide = Linear::new(w.clone(), Some(random(2, n, dtype)?))?;
        // Half of the largest step below 1, or for MXFP4 the gap from 6 to 8, at which it saturates.
        for (format, most) in [(Format::Fp8, 16.0 / 448.0), (Format::Mxfp4, 0.25)] {
            let layer = wide.quantise(format)?;
            let (elements, scales) = (layer.weight(), layer.scales().unwrap());
            let weights = match format {
                Format::Fp8 => fp8_values(elements, scales, [1, k])?,
                _ => mxfp4_values(&values(elements)?, &values(scales)?, k),
            };
            assert_eq!(weights.len(), n * k);
            for (got, original) in weights.iter().zip(values(&w)?) {
                assert!(
                    (got - original).abs() <= most * 1.001,
                    "{format:?}: {got} for {original}"
                );
            }
            assert!(layer.bias().is_some());
            check(&layer, &weights, k, dtype)?;
        }
    }
    Ok(())
}

#[test]
fn inputs_of_any_rank_and_layout() -> Result<()> {
    let (n, k) = (24, 40);
    let w = random(1, (n, k), BF16)?;
    let layer = Linear::new(w.clone(), None)?;
    let any = |dims: &[usize]| random(2, dims, BF16);
    for (what, x) in [
        ("a vector", any(&[k])?),
        ("four dimensions", any(&[2, 3, 5, k])?),
        ("later rows", any(&[9, k])?.narrow(0, 4, 3)?),
        (
            "odd offset and pitch",
            any(&[2, 3, k + 5])?.narrow(2, 3, k)?,
        ),
        (
            "each sequence's last token",
            any(&[3, 5, k])?.narrow(1, 4, 1)?,
        ),
        ("unevenly spaced rows", any(&[3, 5, k])?.narrow(1, 1, 2)?),
        ("broadcast rows", any(&[1, k])?.broadcast_as((6, k))?),
        ("broadcast columns", any(&[6, 1])?.broadcast_as((6, k))?),
        ("transposed", any(&[k, 7])?.t()?),
        (
            "heads and tokens swapped",
            any(&[2, 3, 4, k])?.transpose(1, 2)?,
        ),
    ] {
        let y = layer.forward(&x)?;
        assert_eq!(
            y.dims(),
            [&x.dims()[..x.rank() - 1], &[n]].concat(),
            "{what}"
        );
        Product::of(&x, &w)?.check(what, &y)?;
    }
    Ok(())
}

#[test]
fn weights_and_biases_of_any_layout() -> Result<()> {
    let (n, k) = (24, 40);
    let x = random(1, (5, k), BF16)?;
    let bias = random(2, (n, 3), BF16)?.get_on_dim(1, 1)?;
    for w in [
        random(3, (k, n), BF16)?.t()?,
        random(4, (n, 2 * k), BF16)?.narrow(1, k - 1, k)?,
    ] {
        let y = Linear::new(w.clone(), Some(bias.clone()))?.forward(&x)?;
        Product::of(&x, &w)?
            .plus(Some(&bias))?
            .check(&format!("{:?}", w.layout()), &y)?;
    }
    Ok(())
}

#[test]
fn empty_shapes() -> Result<()> {
    let layer = Linear::new(random(1, (8, 16), BF16)?, None)?;
    let none = random(2, (2, 3, 16), BF16)?.narrow(1, 3, 0)?;
    assert_eq!(layer.forward(&none)?.dims(), [2, 0, 8]);

    let bias = random(3, 8, BF16)?;
    let layer = Linear::new(layer.weight().narrow(1, 0, 0)?, Some(bias.clone()))?;
    let y = layer.forward(&random(4, (1, 16), BF16)?.narrow(1, 0, 0)?)?;
    assert_eq!(values(&y)?, values(&bias)?);
    Ok(())
}

#[test]
fn a_var_builder_gives_the_layer() -> Result<()> {
    let (w, bias, x) = (
        random(1, (8, 16), BF16)?,
        random(2, 8, BF16)?,
        random(3, (3, 16), BF16)?,
    );
    let tensors = HashMap::from([
        ("up.weight".into(), w.clone()),
        ("up.bias".into(), bias.clone()),
    ]);
    let tensors = VarBuilder::from_tensors(tensors, BF16, device());
    let y = x.apply(&gemm_candle::linear(16, 8, tensors.pp("up"))?)?;
    Product::of(&x, &w)?
        .plus(Some(&bias))?
        .check("with a bias", &y)?;
    let y = x.apply(&gemm_candle::linear_no_bias(16, 8, tensors.pp("up"))?)?;
    Product::of(&x, &w)?.check("without", &y)
}

#[test]
fn a_layer_sees_its_weights_change_in_place() -> Result<()> {
    let (w, x) = (random(1, (8, 32), BF16)?, random(2, (3, 16), BF16)?);
    let layer = Linear::new(w.narrow(1, 16, 16)?, None)?;
    layer.forward(&x)?;
    let new = random(3, (8, 32), BF16)?;
    w.slice_set(&new, 0, 0)?;
    Product::of(&x, &new.narrow(1, 16, 16)?)?.check("new weights", &layer.forward(&x)?)
}

#[test]
fn threads_share_a_layer() -> Result<()> {
    let layer = Linear::new(random(1, (24, 40), BF16)?, None)?;
    // candle's default stream is a different one on each thread.
    device().synchronize()?;
    let run = |seed| {
        let x = random(seed, (5, 40), BF16)?;
        Product::of(&x, layer.weight())?.check("on a thread", &layer.forward(&x)?)
    };
    std::thread::scope(|scope| {
        let threads = [2, 3, 4].map(|seed| scope.spawn(move || run(seed)));
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap())
    })
}
