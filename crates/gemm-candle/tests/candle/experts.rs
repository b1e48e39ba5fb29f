//! Mixtures of experts.

use std::path::Path;

use candle_core::DType::{BF16, F32, F64};
use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{D, Device, Module, Result, Tensor};
use gemm_candle::{Choices, Experts, Format, Linear, ProjectionTensors};
use gemm_runtime::checkpoint::Checkpoint;
use gemm_runtime::experts::Projection::{Down, Gate, GateUp, Up};
use gemm_runtime::experts::{ExpertsSpec, Projection, Routing, TokenScale};
use tempfile::TempDir;

use crate::refusals::refused;
use crate::support::{device, mxfp4_values, random, values};

const EXPERTS: usize = 4;
const WIDTH: usize = 64;
const HIDDEN: usize = 32;

/// The gate's, the up projection's and the down projection's.
fn weights() -> Result<[Tensor; 3]> {
    let make = |seed, n, k| random(seed, (EXPERTS, n, k), BF16)? / 4.0;
    Ok([
        make(1, HIDDEN, WIDTH)?,
        make(2, HIDDEN, WIDTH)?,
        make(3, WIDTH, HIDDEN)?,
    ])
}

fn spec(projections: &[Projection], declaration: &str) -> ExpertsSpec {
    let spec = ExpertsSpec::new(Routing::new(EXPERTS, 2).renormalised());
    let add = |spec: ExpertsSpec, &it| spec.projection(it, declaration.parse().unwrap());
    projections.iter().fold(spec, add)
}

/// A layer with the gate and the up projection apart.
fn layer(spec: &ExpertsSpec, [gate, up, down]: [ProjectionTensors<'_>; 3]) -> Result<Experts> {
    Experts::new(spec, &[(Gate, gate), (Up, up), (Down, down)], None)
}

fn wide(tensor: &Tensor) -> Result<Tensor> {
    tensor.to_device(&Device::Cpu)?.to_dtype(F64)
}

/// Each token's two best experts, and their softmax.
fn choose(logits: &Tensor) -> Result<(Tensor, Tensor)> {
    let (sorted, ids) = wide(logits)?.contiguous()?.sort_last_dim(false)?;
    let weights = candle_nn::ops::softmax(&sorted.narrow(D::Minus1, 0, 2)?, D::Minus1)?;
    Ok((ids.narrow(D::Minus1, 0, 2)?, weights))
}

/// The layer in f64, with a row for each token. `bias` is the down projection's.
fn exact(x: &Tensor, logits: &Tensor, w: &[Tensor; 3], bias: Option<&Tensor>) -> Result<Tensor> {
    let x = wide(x)?.reshape(((), WIDTH))?;
    let (ids, weights) = choose(&logits.reshape(((), EXPERTS))?)?;
    let mut y = x.zeros_like()?;
    for expert in 0..EXPERTS {
        let apply = |x: &Tensor, index: usize| x.matmul(&wide(&w[index])?.get(expert)?.t()?);
        let mut result = apply(&(apply(&x, 0)?.silu()? * apply(&x, 1)?)?, 2)?;
        if let Some(bias) = bias {
            result = result.broadcast_add(&wide(bias)?.get(expert)?)?;
        }
        let weight = (ids.eq(expert as u32)?.to_dtype(F64)? * &weights)?.sum_keepdim(1)?;
        y = (y + result.broadcast_mul(&weight)?)?;
    }
    Ok(y)
}

/// The hidden layer, the results and the output are each rounded to bf16.
#[track_caller]
fn check(y: &Tensor, exact: &Tensor) -> Result<()> {
    let (got, exact, width) = (values(y)?, values(exact)?, y.dim(D::Minus1)?);
    assert_eq!(got.len(), exact.len());
    for (got, exact) in got.chunks(width).zip(exact.chunks(width)) {
        let largest = exact.iter().fold(0.0, |most: f64, it| most.max(it.abs()));
        let is_close = |(got, exact): (&f64, &f64)| (got - exact).abs() < largest / 64.0;
        assert!(got.iter().zip(exact).all(is_close), "{got:?} for {exact:?}");
    }
    Ok(())
}

fn inputs() -> Result<(Tensor, Tensor)> {
    Ok((
        random(4, (2, 3, WIDTH), BF16)?,
        random(5, (2, 3, EXPERTS), F32)?,
    ))
}

#[test]
fn a_checkpoints_layer_matches_transformers() -> Result<()> {
    let recorded = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/experts/recorded");
    for model in ["gpt_oss", "qwen2_moe", "deepseek_v3"] {
        let folder = recorded.join(model);
        let expected =
            candle_core::safetensors::load(folder.join("expected.safetensors"), device())?;
        let checkpoint = Checkpoint::open(folder.join("model.safetensors")).unwrap();
        let layers = checkpoint.experts("model.layers.0.mlp").unwrap();
        let router = Linear::from_layer(&layers.router().unwrap(), F32, device())?;
        let (experts, x) = (
            Experts::from_layers(&layers, BF16, device())?,
            &expected["x"],
        );
        check(
            &experts.forward(x, &router.forward(&x.to_dtype(F32)?)?)?,
            &expected["out"],
        )?;
    }
    Ok(())
}

#[test]
fn gguf_weights_load_from_their_file_and_from_qtensors() -> Result<()> {
    let quantise =
        |it: Tensor| QTensor::quantize(&it.to_dtype(F32).unwrap(), GgmlDType::Q4_0).unwrap();
    let (quantised, (x, logits)) = (weights()?.map(quantise), inputs()?);
    let expanded = quantised
        .each_ref()
        .map(|it| it.dequantize(device()).unwrap());
    let exact = exact(&x, &logits, &expanded, None)?;

    let tensors = quantised.each_ref().map(ProjectionTensors::from_qtensor);
    let given = layer(&spec(&[Gate, Up, Down], "precision: bf16 * q4_0"), tensors)?;
    check(&given.forward(&x, &logits)?, &exact)?;
    let other = layer(&spec(&[Gate, Up, Down], "precision: bf16 * q4_k"), tensors);
    refused(other, "`weight` is q4_0, and is declared as q4_k");

    let folder = TempDir::new()?;
    let path = folder.path().join("model.gguf");
    let names = ["gate", "up", "down"].map(|it| format!("blk.0.ffn_{it}_exps.weight"));
    let header = [
        (
            "general.architecture",
            &gguf_file::Value::String("qwen3moe".to_owned()),
        ),
        (
            "qwen3moe.expert_count",
            &gguf_file::Value::U32(EXPERTS as u32),
        ),
        ("qwen3moe.expert_used_count", &gguf_file::Value::U32(2)),
    ];
    let tensors = Vec::from_iter(names.iter().map(String::as_str).zip(&quantised));
    gguf_file::write(&mut std::fs::File::create(&path)?, &header, &tensors)?;
    let checkpoint = Checkpoint::open(&path).unwrap();
    let loaded = Experts::from_layers(&checkpoint.experts("blk.0").unwrap(), BF16, device())?;
    check(&loaded.forward(&x, &logits)?, &exact)
}

#[test]
fn tensors_serve_paired_or_as_halves_in_either_layout() -> Result<()> {
    let (w, (x, logits)) = (weights()?, inputs()?);
    let exact = exact(&x, &logits, &w, None)?;
    let paired = Tensor::stack(&w[..2], 2)?.flatten(1, 2)?;
    let tensors =
        [(GateUp, &paired), (Down, &w[2])].map(|(name, it)| (name, ProjectionTensors::new(it)));
    let experts = Experts::new(&spec(&[GateUp, Down], "precision: bf16"), &tensors, None)?;
    let y = experts.forward(&x, &logits)?;
    assert_eq!((y.dims(), y.dtype()), (x.dims(), BF16));
    check(&y, &exact)?;
    let none = experts.forward(&x.narrow(1, 0, 0)?, &logits.narrow(1, 0, 0)?)?;
    assert_eq!(none.dims(), [2, 0, WIDTH]);

    let (ids, weights) = choose(&logits)?;
    let ids = ids.to_device(device())?;
    let (ids, weights) = (&ids, &weights.to_dtype(F32)?.to_device(device())?);
    let [y] = experts.forward_with(&x, Choices::Ids { ids, weights }, &[])?;
    check(&y, &exact)?;

    let halves = Tensor::cat(&w[..2], 1)?;
    let parts = [
        halves.narrow(1, 0, HIDDEN)?,
        halves.narrow(1, HIDDEN, HIDDEN)?,
        w[2].clone(),
    ];
    for declaration in ["precision: bf16", "precision: bf16, layout: row * row"] {
        let tensors = parts.each_ref().map(ProjectionTensors::new);
        let experts = layer(&spec(&[Gate, Up, Down], declaration), tensors)?;
        check(&experts.forward(&x, &logits)?, &exact)?;
    }
    Ok(())
}

#[test]
fn mxfp4_tensors_serve_packed_or_as_stored_with_a_bias() -> Result<()> {
    let quantise = |w: Tensor| -> Result<[Tensor; 3]> {
        let (_, n, k) = w.dims3()?;
        let linear = Linear::new(w.flatten_to(1)?, None)?.quantise(Format::Mxfp4)?;
        let (blocks, scales) = (linear.weight(), linear.scales().unwrap());
        let expanded = mxfp4_values(&values(blocks)?, &values(scales)?, k);
        Ok([
            blocks.reshape((EXPERTS, n, ()))?,
            scales.reshape((EXPERTS, n, ()))?,
            Tensor::from_vec(expanded, w.shape(), &Device::Cpu)?,
        ])
    };
    let (w, (x, logits)) = (weights()?.map(|it| quantise(it).unwrap()), inputs()?);
    let bias = random(6, (EXPERTS, WIDTH), BF16)?;
    let exact = exact(
        &x,
        &logits,
        &w.each_ref().map(|it| it[2].clone()),
        Some(&bias),
    )?;
    for layout in ["packed", "col"] {
        let types = format!("precision: bf16 * e2m1, scaling: none * mx, layout: row * {layout}");
        let biased = format!("{types}, epilogue: |acc, bias: per_col<bf16>| acc + bias");
        let spec = spec(&[Gate, Up], &types).projection(Down, biased.parse().unwrap());
        let [gate, up, down] = w
            .each_ref()
            .map(|it| ProjectionTensors::new(&it[0]).scales(&it[1]));
        refused(layer(&spec, [gate, up, down]), "`bias` is missing");
        check(
            &layer(&spec, [gate, up, down.bias(&bias)])?.forward(&x, &logits)?,
            &exact,
        )?;
    }
    Ok(())
}

#[test]
fn a_layer_finishes_one_norm_and_prepares_the_next() -> Result<()> {
    let combine =
        "precision: bf16, epilogue: |acc, residual: matrix<bf16>, squares: &mut row_sum| {
        let x = acc + residual;
        *squares = x * x;
        x
    }";
    let spec = spec(&[Gate, Up, Down], "precision: bf16").token_scale(TokenScale::Given);
    let (spec, w) = (spec.combine(combine.parse().unwrap()), weights()?);
    let experts = layer(&spec, w.each_ref().map(ProjectionTensors::new))?;
    let ((x, logits), residual) = (inputs()?, random(6, (2, 3, WIDTH), BF16)?);
    let scales = (random(7, (3, 2), F32)? + 2.0)?.t()?;
    let given = [("residual", &residual), ("token_scales", &scales)];
    let [y, squares] = experts.forward_with(&x, Choices::Logits(&logits), &given)?;

    let scaled = wide(&x)?.broadcast_mul(&wide(&scales)?.unsqueeze(2)?)?;
    let exact = (exact(&scaled, &logits, &w, None)? + wide(&residual)?.flatten_to(1)?)?;
    check(&y, &exact)?;
    assert_eq!(squares.dims(), [2, 3]);
    check(&squares.unsqueeze(2)?, &exact.sqr()?.sum(1)?)?;
    let without = experts.forward_with::<2>(&x, Choices::Logits(&logits), &given[..1]);
    refused(without, "`token_scales` is missing");
    refused(experts.forward(&x, &logits), "gives `out`, `squares`");
    Ok(())
}

#[test]
fn what_does_not_fit_is_refused_by_name() -> Result<()> {
    let (w, (x, logits)) = (weights()?, inputs()?);
    let spec = spec(&[Gate, Up, Down], "precision: bf16");
    let [gate, up, down] = w.each_ref().map(ProjectionTensors::new);
    refused(
        Experts::new(&spec, &[(Up, up), (Down, down)], None),
        "`gate` is given 0 times",
    );
    refused(layer(&spec, [gate, up, down.bias(&x)]), "`bias` is given");
    let (few, single) = (w[2].narrow(0, 0, 3)?, w[2].to_dtype(F32)?);
    refused(
        layer(&spec, [gate, up, ProjectionTensors::new(&few)]),
        "needs to be [4, N, K]",
    );
    refused(
        layer(&spec, [gate, up, ProjectionTensors::new(&single)]),
        "needs to be BF16",
    );

    let experts = layer(&spec, [gate, up, down])?;
    refused(
        experts.forward(&x, &logits.transpose(0, 1)?),
        "led by [2, 3]",
    );
    refused(experts.forward(&x, &logits.narrow(2, 0, 3)?), "`logits`");
    refused(experts.forward(&x.to_dtype(F32)?, &logits), "`x`");
    Ok(())
}
