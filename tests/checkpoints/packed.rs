//! `Layer::pack`, and the guards that its weights keep.

use gemm_runtime::checkpoint::{Checkpoint, CheckpointError, Layer, PackedWeights};
use gemm_runtime::{Buffer, F8E4M3, Fp8, Kernel, bf16, f16, gemm_kernel};
use gemm_test_support::integers::{Integers, Writer};
use gemm_test_support::stored::{Operand, Tensor, model};
use gemm_test_support::writers::{self, ENDS};
use safetensors::Dtype::F32;
use tempfile::TempDir;

use crate::layers::device;
use crate::{checkpoint, refused};

pub fn load(spec: &str) -> Kernel {
    Kernel::load_lazy(&device(), &spec.parse().unwrap()).unwrap()
}

/// With the layer's own declaration, but for an f32 output.
pub fn pack(layer: &Layer<'_>) -> Result<(Kernel, PackedWeights), CheckpointError> {
    let kernel = load(
        &layer
            .packed_spec::<bf16>()?
            .to_string()
            .replace("-> bf16", "-> f32"),
    );
    let weights = layer.pack(&device(), &kernel)?;
    Ok((kernel, weights))
}

pub fn multiply(layer: &Layer<'_>, x: &Operand) -> Vec<f64> {
    multiply_experts(layer, x, &[x.rows as i32])
}

pub fn multiply_experts(layer: &Layer<'_>, x: &Operand, ends: &[i32]) -> Vec<f64> {
    let (device, (kernel, weights)) = (device(), pack(layer).unwrap());
    let (a, mut y) = (upload(x, bf16::from_f64), poisoned(x.rows, layer.n()));
    let ends = Buffer::from_slice(&device, 1, ends.len(), ends).unwrap();
    let mut args = weights.args(a.view(), y.view_mut());
    if layer.experts().is_some() {
        args = args.group_ends(ends.group_ends());
    }
    kernel.launch(&device, args).unwrap();
    values(&y)
}

fn upload<T: gemm_runtime::Element>(x: &Operand, convert: fn(f64) -> T) -> Buffer<T> {
    let values = Vec::from_iter(x.values().into_iter().map(convert));
    Buffer::from_slice(&device(), x.rows, x.k, &values).unwrap()
}

pub fn poisoned(m: usize, n: usize) -> Buffer<f32> {
    Buffer::from_slice(&device(), m, n, &vec![f32::NAN; m * n]).unwrap()
}

pub fn values(y: &Buffer<f32>) -> Vec<f64> {
    y.to_vec().unwrap().into_iter().map(f64::from).collect()
}

fn written(weights: Integers) -> (Checkpoint, TempDir) {
    let folder = TempDir::new().unwrap();
    weights.write(folder.path(), &weights.tensors("fc."));
    (Checkpoint::open(&folder).unwrap(), folder)
}

#[test]
fn every_fp8_and_fp4_convention_packs() {
    for written in writers::all() {
        let folder = TempDir::new().unwrap();
        written.write(folder.path());
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let layer = checkpoint.layer(written.layer).unwrap();
        match written.kind[0] {
            "unquantised" => refused(pack(&layer), &["nothing to pack"]),
            _ => assert_eq!(
                multiply_experts(&layer, &written.x(), &ENDS),
                written.y(),
                "{layer}"
            ),
        }
    }
}

gemm_kernel! {
    struct Awq {
        precision: f16 * u4 -> f32,
        scaling: none * group_128,
        epilogue: |acc, bias: per_col<f16>| acc + bias,
    }
}

#[test]
fn a_macros_struct_packs_and_no_launch_drops_the_bias() {
    let (device, weights) = (device(), Integers::new(Writer::Awq));
    let (checkpoint, _folder) = written(weights);
    let awq = Awq::load_lazy(&device).unwrap();
    let w = checkpoint.layer("fc").unwrap().pack(&device, &awq).unwrap();
    let (x, mut y) = (upload(&weights.x(), f16::from_f64), poisoned(3, weights.n));
    let args = AwqArgs {
        a: x.view(),
        b: w.view(),
        bias: w.bias().unwrap(),
        out: y.view_mut(),
    };
    awq.launch(&device, args).unwrap();
    assert_eq!(values(&y), weights.y());

    let plain = "precision: f16 * u4 -> f32, scaling: none * group_128";
    let gated = load(&format!("{plain}, epilogue: |[gate, up]| gate * up"));
    refused(
        gated.launch(&device, w.args(x.view(), y.view_mut())),
        &["does not interleave"],
    );
    let plain = load(plain);
    refused(
        plain.launch(&device, w.args(x.view(), y.view_mut())),
        &["has a bias", "without_bias()"],
    );
    let w = w.without_bias();
    plain
        .launch(&device, w.args(x.view(), y.view_mut()))
        .unwrap();
    assert_eq!(values(&y), weights.product());
}

#[test]
fn a_layer_gives_its_bias_to_an_epilogue_with_no_out() {
    let (device, weights) = (device(), Integers::new(Writer::Awq));
    let (checkpoint, _folder) = written(weights);
    let kernel = load(
        "precision: f16 * u4, scaling: none * group_128, \
         epilogue: |acc, bias: per_col<f16>, h: &mut matrix<f32>| { *h = acc + bias; }",
    );
    let w = checkpoint
        .layer("fc")
        .unwrap()
        .pack(&device, &kernel)
        .unwrap();
    let (x, mut y) = (upload(&weights.x(), f16::from_f64), poisoned(3, weights.n));
    let args = w.args_without_out(x.view()).output("h", y.view_mut());
    kernel.launch(&device, args).unwrap();
    assert_eq!(values(&y), weights.y());
}

#[test]
fn fp8_activations_multiply_4_bit_layers() {
    let (device, weights) = (device(), Integers::new(Writer::Gptq).act_order());
    let (checkpoint, _folder) = written(weights);
    let layer = checkpoint.layer("fc").unwrap();
    let spec = layer
        .spec::<F8E4M3>()
        .unwrap()
        .to_string()
        .replace("-> bf16", "-> f32");
    let kernel = load(&spec);
    let w = layer.pack(&device, &kernel).unwrap();
    let (x, mut y) = (
        upload(&weights.x(), |it| F8E4M3::nearest(it as f32)),
        poisoned(3, weights.n),
    );
    kernel
        .launch(&device, w.args(x.view(), y.view_mut()))
        .unwrap();
    assert_eq!(values(&y), weights.y());

    let blocks = load(&spec.replace("none *", "block_1x128 *"));
    refused(
        layer.pack(&device, &blocks),
        &["`fc.qweight`", "is in act-order"],
    );
}

#[test]
fn int8_activations_multiply_a_w8a8_layer_as_it_is_stored() {
    let (device, weights) = (
        device(),
        Integers::new(Writer::Int8).symmetric().group(None),
    );
    let (x, mut y) = (
        upload(&weights.x(), |it| 2 * it as i8),
        poisoned(3, weights.n),
    );
    let halves = Buffer::from_slice(&device, 3, 1, &[0.5_f32; 3]).unwrap();
    let input_scale = ("fc.input_scale".to_owned(), Tensor::new(F32, &[1], &[0.5]));
    for (stored, recipe) in [
        (None, "row * row<bf16>"),
        (Some(input_scale), "tensor * row<bf16>"),
    ] {
        let is_dynamic = stored.is_none();
        let (checkpoint, _folder) =
            checkpoint(&weights.tensors("fc.").into_iter().chain(stored).collect());
        let layer = checkpoint.layer("fc").unwrap();
        let spec = layer.spec::<i8>().unwrap().to_string();
        assert!(spec.contains(recipe), "{spec}");
        refused(layer.packed_spec::<i8>(), &["load it with `upload`"]);
        let w = layer.upload(&device).unwrap();
        let mut args = w.args(x.view(), y.view_mut());
        if is_dynamic {
            args = args.scale_a(halves.view());
        }
        let kernel = load(
            &spec
                .replace("i8 -> bf16", "i8")
                .replace("i8,", "i8 -> f32,"),
        );
        kernel.launch(&device, args).unwrap();
        assert_eq!(values(&y), weights.y());
    }
    let (grouped, _folder) = written(weights.group(Some(128)));
    refused(grouped.layer("fc").unwrap().spec::<i8>(), &["`a` is i8"]);
}

#[test]
fn a_kernel_that_does_not_fit_is_answered_with_one_that_does() {
    let (device, (integers, _folder)) =
        (device(), written(Integers::new(Writer::Gptq).symmetric()));
    let layer = integers.layer("fc").unwrap();
    refused(layer.upload(&device), &["load it with `pack`"]);
    refused(layer.spec::<f32>(), &["`a` is f32"]);
    let fix = "use 'precision: bf16 * i4 -> bf16, scaling: none * group_128<f16>'";
    for spec in [
        "precision: bf16",
        "precision: bf16 * q4_k",
        "precision: bf16 * u4, scaling: none * group_64",
        "precision: bf16 * e4m3, scaling: none * block_1x128",
    ] {
        refused(layer.pack(&device, &load(spec)), &[fix]);
    }

    let (floats, _folder) = checkpoint(&model());
    let layer = floats.layer("deepseek.o_proj").unwrap();
    let unpacked = Kernel::load_lazy(&device, &layer.spec::<bf16>().unwrap()).unwrap();
    let fix = format!("use '{}'", layer.packed_spec::<bf16>().unwrap());
    refused(
        layer.pack(&device, &unpacked),
        &[&fix, "layout: row * packed"],
    );
}
