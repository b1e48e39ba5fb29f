//! Integer and GGUF types, their scales, and the packed layout.

use gemm_dsl::Shape;
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;

use crate::{assert_each_spells_its_first, assert_mends, canonical, refusal};

#[test]
fn weights_have_their_usual_spellings_and_an_implied_layout() {
    // Each canonical form, and then other ways to write it.
    let spellings: [&[&str]; _] = [
        &[
            "f16 * u4 -> f16, scaling: none * group_128<f16>",
            "half x uint4, scaling: None * g128(half), layout: row * packed",
            "f16 * U4, scaling: none * group_128<f16>, layout: row * col",
        ],
        &[
            "bf16 * i8 -> bf16, scaling: none * row",
            "bf16 * torch.int8, scaling: none * per_channel<f32>",
        ],
        &["bf16 * q4_k -> bf16", "bf16 * Q4_K", "bf16 * Q4K"],
        &[
            "e4m3 * i4 -> bf16, layout: col * packed",
            "fp8 * s4, layout: col * col",
        ],
        &["e4m3, layout: row * packed", "FP8, layout: Row x Packed"],
    ];
    assert_each_spells_its_first(&spellings);
}

#[test]
fn wrong_weights_get_their_cause_and_a_fix() {
    // The declaration, the guilty text, part of the message, and what the help puts in its place.
    let mistakes = [
        ("u4 * bf16", "u4 * bf16", "which must be `b`", "bf16 * u4"),
        ("q4_k", "q4_k", "which must be `b`", "bf16 * q4_k"),
        (
            "f32 * u4",
            "f32 * u4",
            "f16, bf16 or FP8, and `a` is f32",
            "bf16 * u4",
        ),
        ("e2m1 * i4", "e2m1 * i4", "`a` is e2m1", "bf16 * i4"),
        (
            "e4m3 * u8",
            "e4m3 * u8",
            "f16 or bf16, and `a` is e4m3",
            "bf16 * u8",
        ),
        ("e5m2 * q4_0", "e5m2 * q4_0", "f16 or bf16", "bf16 * q4_0"),
        ("f16 * u4 -> u8", "u8", "the output cannot be u8", "bf16"),
        (
            "f16 * u4, layout: col * row",
            "col * row",
            "not from `[K,N]`",
            "col * packed",
        ),
        (
            "f16, layout: row * packed",
            "row * packed",
            "only quantised weights",
            "row * col",
        ),
        (
            "e4m3 * f16, layout: col * packed",
            "col * packed",
            "`b` is f16",
            "col * col",
        ),
        (
            "e4m3, layout: packed * col",
            "packed",
            "unknown layout",
            "row",
        ),
        (
            "f16 * q8_0, scaling: none * row",
            "none * row",
            "`b` is q8_0",
            "none",
        ),
        (
            "f16 * i4, scaling: group_32",
            "group_32",
            "`a` is f16",
            "none * group_32",
        ),
        (
            "f16 * i4, scaling: none * g32<e4m3>",
            "g32<e4m3>",
            "f32, bf16 or f16",
            "g32<bf16>",
        ),
        (
            "f16 * i4, tile: 16x64x64",
            "16x64x64",
            "multiple of 128",
            "16x64x128",
        ),
        (
            "f16 * i4, tile: 16x56x128",
            "16x56x128",
            "multiple of 64",
            "16x64x128",
        ),
        (
            "f16 * u4, scaling: none * row, epilogue: |acc, zero_b: scalar| acc + zero_b",
            "zero_b",
            "a part of these weights",
            "zero_b_in",
        ),
        (
            "f16 * i4, scaling: none * g32, epilogue: |acc, g_idx: scalar| acc + g_idx",
            "g_idx",
            "a part of these weights",
            "g_idx_in",
        ),
    ];
    for (text, guilty, message, fix) in mistakes {
        assert_mends(&format!("precision: {text}"), guilty, message, fix);
    }
}

#[test]
fn an_epilogue_may_use_the_names_of_parts_that_the_weights_lack() {
    for precision in ["bf16", "bf16 * i8, scaling: none * row", "f16 * q4_0"] {
        let closure = "|acc, zero_b: scalar, g_idx: scalar| acc + zero_b * g_idx";
        let text = canonical(&format!("precision: {precision}, epilogue: {closure}"));
        assert!(text.contains("zero_b: scalar, g_idx: scalar"), "{text}");
    }
}

#[test]
fn scales_of_other_elements_are_refused_with_those_that_fit() {
    for (text, fitting) in [
        (
            "f16 * u4, scaling: none * block_1x128",
            "u4 takes `none`, `tensor`, `row`, `group_16`",
        ),
        (
            "f16 * e4m3, scaling: none * group_128",
            "e4m3 takes `none`, `tensor`, `row`, `block_1x128`",
        ),
    ] {
        let error = refusal(&format!("precision: {text}")).to_string();
        assert!(error.contains(fitting), "{error}");
    }
}

#[test]
fn packing_takes_the_stored_parts_and_a_launch_takes_none_of_them() {
    let shape = Shape { m: 5, n: 6, k: 256 };
    for (precision, parts) in [
        (
            "f16 * u4, scaling: none * group_128<f16>",
            "b u8 [6, 128], scale_b f16 [6, 2], zero_b u8 [6, 2], g_idx i32 [256, 1]",
        ),
        (
            "f16 * i8, scaling: none * row",
            "b i8 [6, 256], scale_b f32 [6, 1]",
        ),
        ("f16 * u8", "b u8 [6, 256]"),
        ("f16 * q6_k", "b u8 [6, 210]"),
        (
            "f16 * e2m1, scaling: none * nvfp4, layout: row * packed",
            "b e2m1 [6, 256], scale_b e4m3 [6, 16], global_scale_b f32 [1, 1]",
        ),
        ("f16", ""),
    ] {
        let spec: Spec = format!("precision: {precision}").parse().unwrap();
        let packing = spec.declared().pack_signature();
        let described = packing
            .iter()
            .map(|it| format!("{} {} {:?}", it.name, it.dtype, it.size(shape, 1)));
        assert_eq!(Vec::from_iter(described).join(", "), parts);
        let names = spec.signature().iter().map(|it| it.name.as_str());
        assert_eq!(Vec::from_iter(names), ["a", "b", "out"]);
    }
}
