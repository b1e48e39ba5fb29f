//! Layers with epilogues.

use candle_core::DType::{BF16, F32, I32};
use candle_core::{Result, Tensor};
use gemm_candle::{Format, Input, Linear, Output};
use gemm_runtime::{F8E4M3, gemm_kernel};

use crate::refusals::refused;
use crate::support::{Product, device, fp8_values, mxfp4_values, random, values};

const N: usize = 24;
const K: usize = 128;

/// The reductions are of `h` as it is stored, which keeps all of its bits.
const EVERY_OUTPUT: &str = "
    // Comments and several lines are allowed.
    epilogue: |acc, bias: per_col<bf16>, skip: matrix<bf16>, sign: per_row<f32>,
               h: &mut matrix<f32>, token: &mut row_argmax, top: &mut max_abs| {
        let x = acc + bias + skip;
        *h = x;
        *token = sign * x;
        *top = x;
        acc
    }";

#[test]
fn weights_of_every_form_take_an_epilogue() -> Result<()> {
    let (w, bias) = (random(1, (N, K), BF16)?, random(2, N, BF16)?);
    let plain = Linear::new(w.clone(), Some(bias.clone()))?;
    let [fp8, mxfp4] = [plain.quantise(Format::Fp8)?, plain.quantise(Format::Mxfp4)?];
    let of_fp8 = fp8_values(fp8.weight(), fp8.scales().unwrap(), [1, K])?;
    let of_mxfp4 = mxfp4_values(
        &values(mxfp4.weight())?,
        &values(mxfp4.scales().unwrap())?,
        K,
    );
    // None of these three can be viewed as it lies.
    let x = random(3, (K, 2, 3), BF16)?.permute((1, 2, 0))?;
    let (skip, sign) = (
        random(4, (3, 2, N), BF16)?.transpose(0, 1)?,
        random(5, (3, 2), F32)?.sign()?.t()?,
    );
    let layers = [
        (plain, &values(&w)?),
        (fp8.pack()?, &of_fp8),
        (fp8, &of_fp8),
        (mxfp4.pack()?, &of_mxfp4),
        (mxfp4, &of_mxfp4),
    ];
    for (layer, weights) in layers {
        let fused = layer.fuse(EVERY_OUTPUT)?;
        let what = format!("{fused:?}");
        let [out, h, token, top] = fused.forward(&x, &[("sign", &sign), ("skip", &skip)])?;
        assert_eq!(
            [&out, &h, &token, &top].map(Tensor::dims),
            [&[2, 3, N][..], &[2, 3, N], &[2, 3], &[1]]
        );
        assert_eq!([&out, &h, &token].map(Tensor::dtype), [BF16, F32, I32]);
        let product = || Ok::<_, candle_core::Error>(Product::new(&values(&x)?, weights, K));
        product()?.check(&what, &out)?;
        product()?
            .plus(Some(&bias))?
            .plus(Some(&skip))?
            .check(&what, &h)?;
        let best = h.broadcast_mul(&sign.unsqueeze(2)?)?.argmax(2)?;
        assert_eq!(values(&token)?, values(&best)?, "{what}");
        assert_eq!(values(&top)?, values(&h.abs()?.max_all()?)?, "{what}");
    }
    Ok(())
}

#[test]
fn one_token_may_have_no_leading_dimension_and_no_out() -> Result<()> {
    let (x, w) = (random(1, K, BF16)?, random(2, (128, K), BF16)?);
    let keys = "pair_distance: 64, epilogue: |[x, y], h: &mut matrix<f32>, s: &mut row_sum| { *h = [y, x]; *s = 1; }";
    let [h, s] = Linear::new(w.clone(), None)?.fuse(keys)?.forward(&x, &[])?;
    Product::of(&x, &w.roll(64, 0)?)?.check("swapped halves", &h)?;
    assert_eq!(s.to_scalar::<f32>()?, 64.0);
    Ok(())
}

#[test]
fn a_declared_kernel_takes_vectors_and_scales_of_any_rank() -> anyhow::Result<()> {
    gemm_kernel! {
        struct Quantised {
            precision: bf16 -> e4m3,
            scaling: none -> block_1x128,
            tile: 64x128x64,
            epilogue: |_, r: per_row<f32>, top: &mut row_max| { *top = r; 448.0 * r },
        }
    }
    let (x, gemm) = (random(1, (2, 3, K), BF16)?, gemm_candle::device(device())?);
    let r = Tensor::new(&[[1_f32, 2.0, 4.0], [8.0, 16.0, 32.0]], device())?;
    let mut q = Output::<F8E4M3>::new((2, 3, 6), device())?;
    let (mut scales, mut top) = (
        Output::new((2, 3, 1), device())?,
        Output::new((2, 3), device())?,
    );
    let (rows, vector) = (Input::rows(&x)?, Input::vector(&r)?);
    let args = QuantisedArgs {
        a: rows.view(),
        b: rows.view().t(),
        r: vector.view(),
        out: q.view_mut(),
        scale_out: scales.scales_mut(),
        top: top.vector_mut(),
    };
    Quantised::load_lazy(&gemm)?.launch(&gemm, args)?;
    assert_eq!(values(&q.into_tensor()?)?, [448.0; 36]);
    assert_eq!(values(&scales.into_tensor()?)?, values(&r)?);
    assert_eq!(values(&top.into_tensor()?)?, values(&r)?);
    Ok(())
}

#[test]
fn keys_and_tensors_that_do_not_suit_the_layer() -> Result<()> {
    let (w, bias) = (random(1, (N, K), BF16)?, random(2, N, BF16)?);
    let (plain, biased) = (
        Linear::new(w.clone(), None)?,
        Linear::new(w, Some(bias.clone()))?,
    );
    refused(
        biased.fuse("epilogue: |acc| relu(acc)"),
        "give the epilogue `bias: per_col<bf16>`",
    );
    refused(
        plain.fuse("epilogue: |acc, s: scalar| s * acc"),
        "use `device_scalar`",
    );
    refused(
        plain.fuse("epilogue: |acc, out| acc + out"),
        "is a new tensor",
    );
    refused(plain.fuse("batch: strided"), "one matrix of weights");
    refused(plain.fuse("gather: a"), "every row of `x`");
    refused(plain.fuse("precision: f16"), "`precision` is given twice");

    let fused = biased.fuse(EVERY_OUTPUT)?;
    let (x, skip, sign) = (
        random(3, (2, 3, K), BF16)?,
        random(4, (2, 3, N), BF16)?,
        random(5, (2, 3), F32)?,
    );
    let with =
        |more: &[(&str, &Tensor)]| fused.forward::<4>(&x, &[&[("skip", &skip)], more].concat());
    refused(with(&[]), "`sign` is missing");
    refused(
        with(&[("sign", &sign), ("sign", &sign)]),
        "`sign` is given twice",
    );
    refused(with(&[("bias", &bias)]), "takes `skip`, `sign`");
    refused(with(&[("sign", &sign.t()?)]), "needs to be led by [2, 3]");
    refused(
        with(&[("sign", &sign.to_dtype(BF16)?)]),
        "cannot take `sign`",
    );
    refused(
        with(&[("sign", &sign.narrow(0, 0, 1)?)]),
        "a vector of 6 f32",
    );
    refused(
        fused.forward::<1>(&x, &[]),
        "gives `out`, `h`, `token`, `top`",
    );
    refused(fused.forward::<4>(&skip, &[]), "needs to be [.., 128]");
    Ok(())
}
