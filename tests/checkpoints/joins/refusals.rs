//! Joins and cuts that no launch could multiply.

use gemm_runtime::checkpoint::Layer;
use gemm_test_support::integers::{Integers, Writer};
use gemm_test_support::stored::{ALL, Tensor, model, named};
use gemm_test_support::writers::{nvfp4, one};
use safetensors::Dtype::{BF16, F32};

use super::{fp8, of_integers};
use crate::{checkpoint, refused};

#[test]
fn parts_that_differ_are_refused_by_name() {
    let mut scaled = nvfp4([8, 288], "ModelOpt NVFP4", false).tensors;
    scaled[2].1 = one(2.0);
    let plain = |shape: &[usize]| Tensor::zeros(BF16, shape);
    let others = [
        ("short.weight", plain(&[4, 8])),
        ("odd.weight", plain(&[5, 288])),
        ("several.weight", plain(&[2, 4, 288])),
        ("static.input_scale", one(0.25)),
    ];
    let calibrated = fp8("static", 8, [ALL, ALL], F32).0;
    let (checkpoint, _folder) =
        checkpoint(&[model(), scaled, calibrated, named("", others)].concat());
    let layer = |name| checkpoint.layer(name).unwrap();
    let expert = layer("experts.down_proj").expert(0).unwrap();
    for (first, second, what) in [
        ("plain.bf16", "plain.f16", "in type"),
        ("plain.bf16", "short", "in K"),
        ("plain.bf16", "several", "number of experts"),
        ("modelopt.up_proj", "fc", "global scale"),
        ("compressed.static", "static", "input scale"),
        ("compressed.static", "compressed.channel", "input scale"),
    ] {
        refused(
            Layer::stack(&[layer(first), layer(second)]),
            &[first, second, what],
        );
    }
    refused(Layer::stack(&[expert, layer("fc")]), &["in scaling"]);
    refused(
        Layer::pair(&layer("plain.bf16"), &layer("odd"), 1),
        &["`odd`", "in N"],
    );
    refused(layer("odd").pair_halves(1), &["must be even"]);
    for distance in [0, 2, 32] {
        refused(
            Layer::pair(&layer("odd"), &layer("odd"), distance),
            &["`odd`", "one of [1]"],
        );
    }
    refused(Layer::stack(&[]), &["no layers"]);
}

#[test]
fn a_shard_of_two_halves_has_no_halves_to_pair() {
    let (checkpoint, _folder) = checkpoint(&fp8("gate_up_proj", 256, [128, 128], F32).0);
    let halves = checkpoint.layer("gate_up_proj").unwrap();
    refused(
        halves.shard_n(0, 2).unwrap().pair_halves(1),
        &["Pair the halves first"],
    );
    assert_eq!(
        halves
            .shard_k(0, 1)
            .unwrap()
            .pair_halves(128)
            .unwrap()
            .scaling(),
        "block_128x128"
    );
}

#[test]
fn act_order_must_be_shared_and_is_not_cut_along_k() {
    let q = Integers::new(Writer::Gptq).sized(40, 256).act_order();
    let ordered = Integers::new(Writer::Gptq).sized(40, 256);
    let (checkpoint, _folder) = of_integers(&[("q", q), ("k", q.seeded(2)), ("v", ordered)]);
    let layer = |name| checkpoint.layer(name).unwrap();
    for other in ["k", "v"] {
        refused(
            Layer::pair(&layer("q"), &layer(other), 1),
            &["`q`", "`g_idx`"],
        );
    }
    refused(layer("q").shard_k(0, 2), &["act-order", "along N"]);
    assert_eq!(layer("q").shard_k(0, 1).unwrap().k(), 256);
}

#[test]
fn a_cut_that_no_recipe_allows_names_those_that_work() {
    let (checkpoint, _folder) = checkpoint(&model());
    let layer = |name| checkpoint.layer(name).unwrap();
    let (blocks, mx) = (layer("deepseek.o_proj"), layer("experts.down_proj"));
    refused(
        blocks.slice_k(200..288),
        &["along K at 200..288", "multiple of 128, such as 128"],
    );
    refused(mx.slice_k(0..33), &["end at a multiple of 2, such as 34"]);
    refused(
        mx.shard_k(0, 2),
        &["multiple of 32", "one of 1, 3, 9 ranks"],
    );
    refused(
        mx.shard_n(0, 3),
        &[
            "along N for 3 ranks",
            "one of 1, 2, 4, 8, 17, 34, 68, 136 ranks",
        ],
    );
    for (rank, world) in [(2, 2), (0, 0)] {
        refused(mx.shard_n(rank, world), &["there is no rank"]);
    }
    refused(mx.shard_k(0, usize::MAX), &["equal shards"]);
    for range in [0..0, 8..137] {
        refused(mx.slice_n(range), &["within 0..136, and not empty"]);
    }
}
