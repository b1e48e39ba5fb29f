//! Every recipe, type and output gives right answers.

use gemm_dsl::Scale;

use super::{cross, verify_at_small_and_large_m};

const FP8_RECIPES: [&str; 5] = [
    "tensorwise",
    "rowwise",
    "block_1x128_128x128",
    "block_128x128_1x128",
    "block_1x128_1x128",
];
const FP8_SCALES: [&str; 6] = [
    "none",
    "tensor",
    "row",
    "block_1x128",
    "block_128x128",
    "mx",
];
const SCALE_LAYOUTS: [&str; 2] = ["strided", "swizzled"];

#[test]
fn the_fp8_recipes() {
    let mut recipes = cross(&["e4m3"], ", scaling: ", &FP8_RECIPES);
    recipes.push("e4m3".to_owned());
    let modes = ["precise", "fast"];
    verify_at_small_and_large_m(&cross(&recipes, ", accumulate: ", &modes));
}

#[test]
fn the_mx_and_nvfp4_recipes() {
    let recipes = [
        "e4m3, scaling: mxfp8",
        "e2m1, scaling: mxfp4",
        "e2m1, scaling: nvfp4",
        "e2m1, scaling: nvfp4_single_scale",
    ];
    verify_at_small_and_large_m(&cross(&recipes, ", scale_layout: ", &SCALE_LAYOUTS));
}

#[test]
fn every_mix_of_e4m3_and_e5m2() {
    let mixes = ["e4m3 * e5m2", "e5m2 * e4m3", "e5m2 * e5m2"];
    let recipes = ["tensorwise", "block_1x128_128x128", "mxfp8"];
    verify_at_small_and_large_m(&cross(&mixes, " -> f32, scaling: ", &recipes));
}

#[test]
fn every_output() {
    let mut recipes = vec!["bf16 -> e4m3".to_owned(), "f16 -> e5m2".to_owned()];
    for out in ["f16", "f32", "e4m3", "e5m2"] {
        recipes.extend([
            format!("e4m3 -> {out}, scaling: rowwise"),
            format!("e4m3 -> {out}, scaling: block_1x128_128x128"),
            format!("bf16 * e2m1 -> {out}, scaling: none * nvfp4"),
        ]);
    }
    verify_at_small_and_large_m(&recipes);
}

#[test]
fn scales_stored_in_16_bits() {
    verify_at_small_and_large_m(&[
        "e4m3, scaling: tensor<f16> * tensor<bf16>",
        "e4m3, scaling: row<bf16> * row<f16>",
        "e4m3, scaling: row<f16> * row<bf16>",
        "e4m3, scaling: block_1x128<bf16> * block_128x128<f16>",
        "e4m3, scaling: block_128x128<bf16> * block_1x128<f16>",
        "e5m2, scaling: block_1x128<f16> * block_1x128<bf16>",
        "bf16 * e4m3, scaling: none * row<bf16>",
        "f16 * e4m3, scaling: none * block_128x128<f16>",
    ]);
}

fn weight_only(activations: &str) {
    let mut weights = cross(&["e4m3"], ", scaling: none * ", &FP8_SCALES);
    let others = [
        "e5m2, scaling: none * row",
        "e5m2, scaling: none * mx, scale_layout: swizzled",
        "e2m1",
        "e2m1, scaling: none * nvfp4_single_scale",
    ];
    weights.extend(others.map(str::to_owned));
    let fp4 = cross(&["e2m1"], ", scaling: none * ", &["mx", "nvfp4"]);
    weights.extend(cross(&fp4, ", scale_layout: ", &SCALE_LAYOUTS));
    verify_at_small_and_large_m(&cross(&[activations], " * ", &weights));
}

#[test]
fn bf16_against_narrow_weights() {
    weight_only("bf16");
}

#[test]
fn f16_against_narrow_weights() {
    weight_only("f16");
}

/// This reads the compiler's table, so a new size is tested as soon as it has its row.
#[test]
fn every_size_of_block_on_either_side() {
    let mut recipes = Vec::new();
    for scale in
        Scale::all().filter(|it| it.block_depth().is_some() && !it.is_micro() && !it.is_group())
    {
        recipes.extend([
            format!("e4m3, scaling: {scale} * row"),
            format!("e4m3, scaling: row * {scale}, accumulate: fast"),
            format!("e4m3, scaling: {scale}, arch: sm_80"),
            format!("bf16 * e4m3, scaling: none * {scale}<bf16>"),
        ]);
    }
    verify_at_small_and_large_m(&recipes);
}

#[test]
fn mixed_pairs() {
    verify_at_small_and_large_m(&[
        "e4m3, scaling: tensor * row",
        "e4m3, scaling: row * none, accumulate: fast",
        "e4m3, scaling: row * block_128x128",
        "e4m3, scaling: block_1x128 * tensor, accumulate: fast",
        "e4m3, scaling: block_128x128 * block_128x128",
        "e5m2 * e4m3, scaling: mx * block_1x128, scale_layout: swizzled * strided",
        "e4m3 * e2m1, scaling: row * mx",
        "e4m3 * e2m1, scaling: mx * mx, scale_layout: strided * swizzled",
        "e4m3 * e2m1, scaling: block_1x128 * nvfp4",
        "e2m1 * e5m2, scaling: nvfp4 * tensor",
        "e2m1, scaling: mx * nvfp4",
        "e2m1",
        "e4m3 * bf16, scaling: block_1x128 * none",
        "e2m1 * f16, scaling: mx * none",
        "e2m1 * bf16, scaling: nvfp4 * none",
    ]);
}
