//! Narrow types, `scaling`, `scale_layout` and `accumulate`.

use gemm_runtime::Spec;
use gemm_test_support::declarations;
use proptest::prelude::*;

use crate::{assert_each_spells_its_first, assert_mends};

#[test]
fn narrow_types_and_recipes_have_their_usual_spellings() {
    // Each canonical form, and then other ways to write it.
    let spellings: [&[&str]; _] = [
        &[
            "e4m3",
            "FP8",
            "torch.float8_e4m3fn",
            "F8E4M3",
            "e4m3 * e4m3 -> bf16",
        ],
        &["e5m2 -> e4m3", "float8_e5m2 -> F8_E4M3"],
        &[
            "f16 * e2m1 -> f16",
            "half x fp4",
            "f16 * float4_e2m1fn_x2",
            "f16 * E2M1x2",
        ],
        &[
            "e4m3, scaling: tensorwise",
            "e4m3, scaling: TensorWise",
            "e4m3, scaling: per_tensor * tensor<f32>",
        ],
        &[
            "e4m3, scaling: rowwise",
            "e4m3, scaling: ScalingType.RowWise",
            "e4m3, scaling: per_token * per_channel",
            "e4m3, scaling: per_row * per_col",
        ],
        &[
            "e4m3, scaling: row<bf16> * row<bf16>",
            "e4m3, scaling: rowwise<bfloat16>",
        ],
        &[
            "e4m3, scaling: block_1x128_128x128",
            "e4m3, scaling: BlockWise1x128 * BlockWise128x128",
            "e4m3, scaling: (1x128, 128x128)",
            "e4m3, scaling: block_1x128 x block_128x128",
        ],
        &[
            "e4m3, scaling: block_128x128_1x128",
            "e4m3, scaling: 128x128 * 1x128",
        ],
        &[
            "e4m3, scaling: block_1x128_1x128",
            "e4m3, scaling: block_1x128",
        ],
        &[
            "bf16 * e4m3 -> bf16, scaling: none * block_128x128<f16>",
            "bf16 * fp8, scaling: None * block_128x128(half)",
        ],
        &[
            "e5m2, scaling: mxfp8",
            "e5m2, scaling: MX",
            "e5m2, scaling: BlockWise1x32",
            "e5m2, scaling: BlockWise1x32 * MXFP8",
        ],
        &[
            "e2m1, scaling: mxfp4",
            "fp4, scaling: mx * mx, scale_layout: NO_SWIZZLE",
        ],
        &[
            "e4m3 * e2m1 -> bf16, scaling: mx * mx",
            "e4m3 * e2m1, scaling: mxfp8 * mxfp4",
        ],
        &[
            "e2m1, scaling: nvfp4, scale_layout: swizzled",
            "e2m1, scaling: NVFP4, scale_layout: SWIZZLE_32_4_4",
        ],
        &["e2m1, scaling: nvfp4_single_scale, scale_layout: strided * swizzled"],
        &[
            "bf16 * e2m1 -> bf16, scaling: none * mx, scale_layout: swizzled",
            "bf16 * e2m1, scaling: none * mxfp4, scale_layout: strided * swizzled",
        ],
        &[
            "e4m3, accumulate: fast",
            "e4m3, accumulate: Fast, scaling: none",
        ],
    ];
    assert_each_spells_its_first(&spellings);
}

#[test]
fn a_wrong_recipe_gets_its_cause_and_a_fix() {
    // The declaration, the guilty text, part of the message, and what the help puts in its place.
    let mistakes = [
        (
            "bf16, scaling: rowwise",
            "rowwise",
            "for e4m3, e5m2 or integer elements, and `a` is bf16",
            "none",
        ),
        (
            "bf16 * e2m1, scaling: mxfp4",
            "mxfp4",
            "for e2m1 elements, and `a` is bf16",
            "none * mx",
        ),
        (
            "f16 * e4m3, scaling: mx",
            "mx",
            "for e4m3, e5m2 or e2m1 elements",
            "none * mx",
        ),
        (
            "e2m1, scaling: mxfp8",
            "mxfp8",
            "for e4m3 or e5m2 elements, and `b` is e2m1",
            "mxfp4",
        ),
        (
            "e4m3, scaling: mx<f32>",
            "mx<f32>",
            "no choice of type",
            "mx",
        ),
        (
            "e4m3, scaling: row * row<e5m2>",
            "row<e5m2>",
            "f32, bf16 or f16, found `e5m2`",
            "row<bf16>",
        ),
        (
            "e4m3, scaling: rowise",
            "rowise",
            "unknown scaling",
            "rowwise",
        ),
        (
            "e4m3, scaling: rowwise, scale_layout: swizzled",
            "swizzled",
            "is `row`",
            "strided",
        ),
        (
            "e4m3, scale_layout: swizzled",
            "swizzled",
            "is `none`",
            "strided",
        ),
        (
            "e4m3, scaling: row * mx, scale_layout: swizzled",
            "swizzled",
            "`a` is `row`",
            "strided * swizzled",
        ),
        (
            "e4m3 * e2m1, accumulate: fast",
            "fast",
            "e2m1 does not run on them",
            "precise",
        ),
        ("e4m3, scaling: col * row", "col", "unknown scale", "none"),
        (
            "bf16 * mxfp4",
            "mxfp4",
            "is a scaling recipe, and not a type",
            "e2m1",
        ),
        ("float8_e4m3fnuz", "float8_e4m3fnuz", "another bias", "e4m3"),
        ("e4m3 -> e2m1", "e2m1", "the output cannot be e2m1", "bf16"),
    ];
    for (text, guilty, message, fix) in mistakes {
        assert_mends(&format!("precision: {text}"), guilty, message, fix);
    }
}

/// The entry with other scales for each operand that the message blames.
fn with_mx(types: &str, scaling: &str, message: &str) -> String {
    let operands = ["a", "b"]
        .into_iter()
        .zip(types.split(" * ").zip(scaling.split(" * ")));
    let scales = operands.map(|(name, (dtype, scale))| match dtype {
        _ if !message.contains(&format!("`{name}` is")) => scale,
        "bf16" => "none",
        _ => "mx",
    });
    format!("scaling: {}", Vec::from_iter(scales).join(" * "))
}

#[test]
fn any_recipe_parses_back_or_gets_fixes_that_go_together() {
    let pair = |names: &'static str| {
        let name = || proptest::sample::select(names.split(' ').collect::<Vec<_>>());
        (name(), name()).prop_map(|(a, b)| format!("{a} * {b}"))
    };
    let values = (
        pair("bf16 e4m3 e5m2 e2m1"),
        pair(
            "none none tensor row<f16> block_1x128 block_128x128<bf16> mx mx mxfp8 mxfp4 nvfp4 nvfp4_single_scale",
        ),
        pair("strided strided swizzled"),
        "precise|fast",
    );
    let mut refused = 0;
    for (types, scaling, layout, accumulate) in declarations::sample(&values, 3, 500) {
        let mut entries = [
            format!("precision: {types}"),
            format!("scaling: {scaling}"),
            format!("scale_layout: {layout}"),
            format!("accumulate: {accumulate}"),
        ];
        if let Err(error) = entries.join(", ").parse::<Spec>() {
            refused += 1;
            for diagnostic in error.diagnostics() {
                let fix = match diagnostic.help.split('`').nth(1).unwrap() {
                    // The help lists each type's scales, and `mx` is among those of all but bf16.
                    "precision" => &with_mx(&types, &scaling, &diagnostic.message),
                    fix => fix,
                };
                let key = fix.split(':').next().unwrap();
                *entries.iter_mut().find(|it| it.starts_with(key)).unwrap() = fix.to_owned();
            }
        }
        let spec: Spec = entries.join(", ").parse().unwrap();
        assert_eq!(spec.to_string().parse::<Spec>().unwrap(), spec);
    }
    assert!((250..490).contains(&refused), "{refused} were refused");
}
