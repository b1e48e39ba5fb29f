//! Layers that are stacked, paired and cut.

mod reference;
mod refusals;

use gemm_runtime::checkpoint::{Checkpoint, Layer};
use gemm_runtime::{F8E4M3, Fp8, bf16};
use gemm_test_support::gguf::{self, Type};
use gemm_test_support::integers::{self, Integers, Writer};
use gemm_test_support::stored::{
    ALL, Named, Operand, Tensor, experts, named, numbered_experts, table,
};
use gemm_test_support::writers::{self, nvfp4};
use safetensors::Dtype::{self, BF16, F8_E4M3, F16, F32};
use tempfile::TempDir;

use crate::layers::device;
use crate::packed::{load, poisoned, values};
use crate::{checkpoint, folder, refused};
use reference::{Dense, Route};

/// Pairs, slices and stacks a layer, and multiplies both sides of a cut along K, if one is given.
fn check_every_step(layer: &Layer<'_>, dense: &Dense, cut: Option<usize>) {
    let (n, k, half) = (layer.n(), layer.k(), layer.n() / 2);
    let paired = layer.slice_n(0..2 * half).unwrap().pair_halves(1).unwrap();
    let tail = layer.slice_n(half + 1..n).unwrap().without_bias();
    let layer = Layer::stack(&[tail, paired]).unwrap();
    let paired = dense
        .outputs(0..half)
        .paired(&dense.outputs(half..2 * half), 1);
    let dense = dense.outputs(half + 1..n).without_bias().then(&paired);
    let Some(cut) = cut else {
        return dense.check(&layer, Route::Packed);
    };
    for (range, route) in [(0..cut, Route::Packed), (cut..k, Route::AsStored)] {
        let slice = layer.slice_k(range.clone()).unwrap();
        dense.inputs(range).check(&slice, route);
    }
}

fn open(write: impl FnOnce(&std::path::Path)) -> (Checkpoint, TempDir) {
    let folder = TempDir::new().unwrap();
    write(folder.path());
    (Checkpoint::open(&folder).unwrap(), folder)
}

/// Layers of integers, under the json file of the first.
fn of_integers(layers: &[(&str, Integers)]) -> (Checkpoint, TempDir) {
    let tensors = (layers.iter()).flat_map(|(name, it)| it.tensors(&format!("{name}.")));
    open(|folder| layers[0].1.write(folder, &tensors.collect()))
}

/// An FP8 layer with K = 288, whose scales and bias have one type.
fn fp8(name: &str, n: usize, block: [usize; 2], dtype: Dtype) -> (Named, Dense) {
    let it = Operand {
        seed: name.bytes().map(usize::from).sum(),
        ..writers::weights([n, 288], Some(block))
    };
    let tensors = [
        (".weight", it.elements(F8_E4M3)),
        (".weight_scale_inv", it.scales(dtype)),
        (".bias", Tensor::new(dtype, &[n], &it.bias())),
    ];
    (named(name, tensors), Dense::of(&[it]))
}

#[test]
fn every_float_convention_joins_and_splits() {
    for written in writers::all() {
        let (checkpoint, _folder) = open(|folder| written.write(folder));
        let layer = checkpoint.layer(written.layer).unwrap();
        let mut dense = Dense::of(&written.weights);
        if !written.tensors.iter().any(|it| it.0.ends_with("bias")) {
            dense = dense.without_bias();
        }
        let cut = if written.kind[1].starts_with("block") {
            128
        } else {
            32
        };
        check_every_step(&layer, &dense, Some(cut));
    }
}

#[test]
fn every_integer_convention_joins_and_splits() {
    for (weights, _) in integers::all() {
        let (checkpoint, _folder) = of_integers(&[("fc", weights)]);
        let (layer, dense) = (checkpoint.layer("fc").unwrap(), Dense::of_integers(weights));
        check_every_step(&layer, &dense, (!weights.is_act_order).then_some(48));
    }
}

#[test]
fn gguf_blocks_join_and_split_with_their_experts() {
    let experts = [1, 2, 3].map(gguf::weights);
    for (kind, cut) in [
        (Type::Q4_0, 96),
        (Type::Q8_0, 32),
        (Type::Q4K, 256),
        (Type::Mxfp4, 96),
    ] {
        let entries = [
            gguf::weight("up", kind, &experts),
            gguf::bias("up", &experts),
        ];
        let folder = folder(&[("a.gguf", &gguf::file(&entries))]);
        let checkpoint = Checkpoint::open(&folder).unwrap();
        let layer = checkpoint.layer("up").unwrap();
        check_every_step(&layer, &Dense::of(&experts), Some(cut));
        refused(layer.slice_k(16..256), &["start at a multiple of"]);
        refused(layer.slice_k(0..15), &["end at a multiple of"]);
    }
}

#[test]
fn an_expert_can_be_picked_after_a_join() {
    let (checkpoint, _folder) = checkpoint(&numbered_experts());
    let (layer, dense) = (
        checkpoint.layer("moe.*.up").unwrap(),
        Dense::of(&experts([128, 128])),
    );
    let (layer, dense) = (
        layer.pair_halves(1).unwrap(),
        dense.outputs(0..68).paired(&dense.outputs(68..136), 1),
    );
    dense.check(&layer, Route::Packed);
    dense
        .expert(2)
        .check(&layer.expert(2).unwrap(), Route::AsStored);
}

#[test]
fn a_stack_takes_the_coarsest_recipe_that_is_exact() {
    let (whole, rows, blocks) = ([ALL, ALL], [1, ALL], [128, 128]);
    for (first, second, scaling) in [
        (
            (128, blocks, BF16),
            (136, blocks, BF16),
            "block_128x128<bf16>",
        ),
        ((136, blocks, F32), (40, blocks, F32), "block_1x128"),
        ((24, whole, F16), (40, whole, F16), "row<f16>"),
        ((24, whole, F16), (40, rows, BF16), "row"),
        ((128, whole, F32), (136, blocks, BF16), "block_128x128"),
        ((128, blocks, F32), (8, rows, F32), "block_1x128"),
    ] {
        let [q, k] = [("q", first), ("k", second)].map(|(name, it)| fp8(name, it.0, it.1, it.2));
        let (checkpoint, _folder) = checkpoint(&[q.0, k.0].concat());
        let layer = Layer::stack(&["q", "k"].map(|it| checkpoint.layer(it).unwrap())).unwrap();
        assert_eq!(layer.scaling(), scaling);
        let dense = q.1.then(&k.1);
        dense.check(&layer, Route::AsStored);
        assert_eq!(layer.bias().unwrap().unwrap().len(), layer.n());
    }
}

#[test]
fn a_gated_epilogue_takes_a_pair_and_no_stack() {
    let [gate, up] = ["gate", "up"].map(|name| fp8(name, 256, [128, 128], F32));
    let (checkpoint, _folder) = checkpoint(&[gate.0, up.0].concat());
    let parts = ["gate", "up"].map(|it| checkpoint.layer(it).unwrap());
    let kernel = load(
        "precision: bf16 * e4m3 -> f32, scaling: none * block_1x128, layout: row * packed, \
         epilogue: |[gate, up], bias @ [bg, bu]: per_col<f32>| gate + bg - 2.0 * (up + bu)",
    );
    let (device, x, mut y) = (device(), gate.1.x(), poisoned(3, 128));
    let shard = Layer::pair(&parts[0], &parts[1], 1)
        .unwrap()
        .shard_n(1, 2)
        .unwrap();
    let w = shard.pack(&device, &kernel).unwrap();
    kernel
        .launch(&device, w.args(x.view(), y.view_mut()))
        .unwrap();
    let swapped = up.1.outputs(192..256).then(&gate.1.outputs(192..256));
    let [gate, up] = [gate.1, up.1].map(|it| it.outputs(128..256).y());
    assert_eq!(
        values(&y),
        Vec::from_iter(gate.iter().zip(up).map(|(gate, up)| gate - 2.0 * up))
    );

    let stack = Layer::stack(&parts.map(|it| it.shard_n(3, 4).unwrap())).unwrap();
    let (w, mut y) = (stack.pack(&device, &kernel).unwrap(), poisoned(3, 64));
    refused(
        kernel.launch(&device, w.args(x.view(), y.view_mut())),
        &["`Layer::pair`"],
    );
    // One that gives a pair back takes any columns.
    let swap = load(
        "precision: bf16 * e4m3 -> f32, scaling: none * block_1x128, layout: row * packed, \
         pair_distance: 64, epilogue: |[x, y], bias @ [bx, by]: per_col<f32>| [y + by, x + bx]",
    );
    let mut y = poisoned(3, 128);
    swap.launch(&device, w.args(x.view(), y.view_mut()))
        .unwrap();
    assert_eq!(values(&y), swapped.y());
    refused(shard.slice_n(1..4), &["start at a multiple of 2"]);
    refused(shard.pair_halves(1), &["alternate already"]);
}

#[test]
fn pairs_at_a_distance_keep_whole_blocks_where_they_can() {
    let [gate, up] = ["gate", "up"].map(|name| fp8(name, 256, [128, 128], F32));
    let (checkpoint, _folder) = checkpoint(&[gate.0, up.0].concat());
    let parts = ["gate", "up"].map(|it| checkpoint.layer(it).unwrap());
    for (distance, scaling) in [(32, "block_1x128"), (128, "block_128x128")] {
        let layer = Layer::pair(&parts[0], &parts[1], distance).unwrap();
        let (shard, dense) = (
            layer.shard_n(1, 2).unwrap(),
            gate.1.paired(&up.1, distance as usize),
        );
        assert_eq!(shard.scaling(), scaling);
        dense.outputs(256..512).check(&shard, Route::AsStored);
        refused(
            layer.slice_n(2..512),
            &[&format!("multiple of {}", 2 * distance)],
        );

        let kernel = |distance| {
            load(&format!(
                "precision: bf16 * e4m3 -> f32, scaling: none * {scaling}, pair_distance: {distance}, \
                 epilogue: |[gate, up], bias @ [bg, bu]: per_col<f32>| gate + bg - 2.0 * (up + bu)"
            ))
        };
        let (device, x, mut y) = (device(), gate.1.x(), poisoned(3, 256));
        let w = layer.upload(&device).unwrap();
        kernel(distance)
            .launch(&device, w.args(x.view(), y.view_mut()))
            .unwrap();
        let pairs = gate.1.y().into_iter().zip(up.1.y());
        assert_eq!(
            values(&y),
            Vec::from_iter(pairs.map(|(gate, up)| gate - 2.0 * up))
        );

        let twice = Layer::stack(&[shard.clone(), shard]).unwrap();
        let w = twice.upload(&device).unwrap();
        refused(
            kernel(64).launch(&device, w.args(x.view(), y.view_mut())),
            &[&format!("`pair_distance: {distance}`")],
        );
    }
}

#[test]
fn narrow_activations_take_joined_layers_with_their_input_scale() {
    let scale = |name| named(name, [(".input_scale", writers::one(0.25))]);
    for block in [[ALL, ALL], [1, ALL], [128, 128]] {
        let [q, k] = [("q", 24), ("k", 40)].map(|(name, n)| fp8(name, n, block, F32));
        let (checkpoint, _folder) = checkpoint(&[q.0, k.0, scale("q"), scale("k")].concat());
        let layer = Layer::stack(&["q", "k"].map(|it| checkpoint.layer(it).unwrap())).unwrap();
        let layer = layer.pair_halves(32).unwrap().slice_k(128..288).unwrap();
        let dense = q.1.then(&k.1);
        let dense = dense.outputs(0..32).paired(&dense.outputs(32..64), 32);
        let narrow = |it: f64| F8E4M3::nearest(4.0 * it as f32);
        dense.inputs(128..288).check_narrow(&layer, narrow);
    }

    let parts = [("q", 1), ("k", 2)].map(|(name, seed)| {
        let it = Operand {
            seed,
            ..writers::weights([24, 288], Some([ALL, ALL]))
        };
        let codes = table([it.rows, it.k], |row, k| 2.0 * it.element(row, k));
        let codes = Vec::from_iter(codes.into_iter().map(|it| it as i8 as u8));
        let tensors = [
            (".weight", Tensor::raw(Dtype::I8, &[it.rows, it.k], codes)),
            (".weight_scale", writers::one(it.scale(0, 0) / 2.0)),
        ];
        (
            [named(name, tensors), scale(name)].concat(),
            Dense::of(&[it]).without_bias(),
        )
    });
    let (checkpoint, _folder) = checkpoint(&[&parts[0].0[..], &parts[1].0].concat());
    let layer = Layer::stack(&["q", "k"].map(|it| checkpoint.layer(it).unwrap())).unwrap();
    let dense = parts[0].1.then(&parts[1].1).inputs(100..288);
    dense.check_narrow(&layer.slice_k(100..288).unwrap(), |it| (4.0 * it) as i8);
}

#[test]
fn all_ranks_share_a_declaration_and_the_first_has_the_bias() {
    let weights = Integers::new(Writer::Gptq).sized(40, 576);
    let (checkpoint, _folder) = of_integers(&[("fc", weights)]);
    let (layer, dense) = (checkpoint.layer("fc").unwrap(), Dense::of_integers(weights));
    for rank in 0..3 {
        let shard = layer.shard_k(rank, 3).unwrap();
        assert_eq!(shard.scaling(), "group_64<f16>");
        let bias = weights
            .bias()
            .into_iter()
            .map(|it| if rank == 0 { it as f32 } else { 0.0 });
        assert_eq!(shard.bias().unwrap(), Some(bias.collect()));
        dense
            .inputs(192 * rank..192 * (rank + 1))
            .check(&shard, Route::Packed);
    }
    assert_eq!(layer.slice_k(256..576).unwrap().scaling(), "group_128<f16>");
}

#[test]
fn a_shard_of_whole_blocks_keeps_them() {
    let (tensors, dense) = fp8("fc", 512, [128, 128], F32);
    let (checkpoint, _folder) = checkpoint(&tensors);
    let shard = checkpoint.layer("fc").unwrap().shard_n(1, 2).unwrap();
    let shard = shard.slice_k(128..288).unwrap();
    assert_eq!(shard.scaling(), "block_128x128");
    dense
        .outputs(256..512)
        .inputs(128..288)
        .check(&shard, Route::Packed);
}

#[test]
fn groups_of_different_sizes_stack_in_the_smaller() {
    let q = Integers::new(Writer::Awq).sized(40, 256);
    let parts = [
        ("q", q),
        ("k", q.seeded(2).group(Some(32))),
        ("v", q.seeded(3).group(None)),
    ];
    let tensors = parts.map(|(name, it)| it.tensors(&format!("{name}.")));
    let (checkpoint, _folder) = checkpoint(&tensors.concat());
    let layer = Layer::stack(&parts.map(|it| checkpoint.layer(it.0).unwrap())).unwrap();
    assert_eq!(layer.scaling(), "group_32<f16>");
    let [q, k, v] = parts.map(|it| Dense::of_integers(it.1));
    q.then(&k).then(&v).check(&layer, Route::Packed);
}

#[test]
fn a_layer_that_was_found_for_another_layout_is_cut_in_the_default() {
    for (written, spec) in [
        (
            nvfp4([128, 64], "ModelOpt NVFP4", true),
            "precision: bf16 * e2m1, scaling: none * nvfp4, scale_layout: swizzled",
        ),
        (
            writers::conv1d("fc", [24, 40], true),
            "precision: bf16, layout: row * row",
        ),
    ] {
        let (checkpoint, _folder) = open(|folder| written.write(folder));
        let layer = checkpoint.layer_for("fc", &spec.parse().unwrap()).unwrap();
        let dense = Dense::of(&written.weights).without_bias();
        let layer = layer.without_bias();
        check_every_step(&layer, &dense, Some(16));
        let specs = [
            layer.shard_n(0, 2),
            layer.shard_n(0, 1),
            Layer::stack(&[layer]),
        ];
        let [half, whole, alone] = specs.map(|it| it.unwrap().spec::<bf16>().unwrap().to_string());
        assert_eq!([&whole, &alone], [&half; 2]);
    }
}
