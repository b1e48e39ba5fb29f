//! A suggested fix means what was written. Where nothing does, the help lists the choices.

use gemm_runtime::Spec;

use crate::{canonical, refusal};

#[track_caller]
fn help(text: &str) -> String {
    let error = refusal(text);
    let [only] = error.diagnostics() else {
        panic!("{error}");
    };
    only.help.clone()
}

/// Declarations with a gap, and then words that look like a name for it and mean something else.
const LOOKALIKES: &[(&str, &str)] = &[
    (
        "precision: _",
        "c64 c32 i16 u16 u32 i64 cf32 tf16 bf32 bf8 f128 nf4 fp6 e3m4 e2m3 e3m2 e8m0 bfloat32 \
         cfloat cdouble chalf complex64 float8_e8m0fnu float8_e4m3b11 q3_k q8_k iq4_nl",
    ),
    ("precision: bf16 -> _", "c64 float8_e4m3fnuz"),
    (
        "precision: e4m3, scaling: _",
        "block_1x128_64x128 block_1x64 block_64x64 block_1x256 block_128x1 1x64 mxfp6 nvfp8 \
         mxint8 colwise group_256 tensor_rowwise",
    ),
    ("precision: e4m3, scaling: _ * row", "colwise per_col"),
    ("precision: e4m3, scale_layout: _", "unswizzled swizzle_128"),
    ("precision: e4m3, accumulate: _", "imprecise not_fast"),
    (
        "precision: f16, determinism: _",
        "unrepeatable non_repeatable batch_variant",
    ),
    ("precision: f16, reduction: _", "non_atomic three_phase"),
    (
        "precision: f16, batch: _",
        "ungrouped grouped_m grouped_n unbatched",
    ),
    ("precision: f16, arch: _", "sm_95 sm_80a"),
    (
        "precision: f16, _: 1",
        "out_layout accumulator warp_tile batch_size out_precision",
    ),
    (
        "precision: f16, epilogue: |acc| _(acc)",
        "selu elu celu geglu reglu relu6 leaky_relu quick_gelu hardsigmoid log_sigmoid sinh cosh \
         tan atanh asin sign sqr cbrt log2 log1p exp10 expm1",
    ),
    (
        "precision: f16, epilogue: |acc| acc * _",
        "f16::MAX F8E4M3::MAX bf16::EPSILON f32::MAX_EXP std::f32::consts::SQRT_3 \
         std::f32::consts::FRAC_PI_5 epsilon EPSILON MAX tau",
    ),
];

#[test]
fn a_lookalike_is_not_taken_for_a_typo() {
    for (template, words) in LOOKALIKES {
        for word in words.split_whitespace() {
            let text = template.replace(" _", &format!(" {word}"));
            assert!(!help(&text).contains("did you mean"), "{text}");
        }
    }
}

#[test]
fn a_typo_or_a_synonym_gets_its_name() {
    for (text, name) in [
        ("precision: fb16", "bf16"),
        ("precision: flaot32", "f32"),
        ("precision: doubel", "f64"),
        ("precision: hallf", "f16"),
        ("precison: f16", "precision"),
        ("dtype: f16", "precision"),
        ("precision: f16, stage: 2", "stages"),
        ("precision: f16, num_stages: 2", "stages"),
        ("precision: f16, ClusterShape: 2x1", "cluster"),
        ("precision: f16, arch: hoper", "sm_90a"),
        ("precision: f16, batch: groupped", "grouped"),
        (
            "precision: e4m3, scaling: blok_1x128_128x128",
            "block_1x128_128x128",
        ),
    ] {
        assert_eq!(help(text), format!("did you mean `{name}`?"), "{text}");
    }
}

#[test]
fn a_stated_determinism_outlives_its_fix() {
    for (determinism, reduction, fix) in [
        ("batch_invariant", "stream_k", "two_phase"),
        ("batch_invariant", "atomic(4)", "two_phase(4)"),
        ("repeatable", "atomic", "two_phase"),
    ] {
        let with = |it| format!("precision: bf16, determinism: {determinism}, reduction: {it}");
        assert_eq!(help(&with(reduction)), format!("use `reduction: {fix}`"));
        canonical(&with(fix));
    }
}

#[test]
fn scales_that_do_not_suit_the_type_are_not_swapped_for_others() {
    for (dtype, scaling) in [
        ("e4m3", "nvfp4"),
        ("e2m1", "rowwise"),
        ("e2m1", "block_1x128"),
    ] {
        let with = |it: &str| format!("precision: {dtype}, scaling: {it}");
        let help = help(&with(scaling));
        assert!(!help.contains("`scaling: "), "{help}");
        let offered = Vec::from_iter(help.split('`').skip(3).step_by(2));
        for scale in ["none", "tensor", "row", "block_1x128", "mx", "nvfp4"] {
            let is_valid = with(scale).parse::<Spec>().is_ok();
            assert_eq!(offered.contains(&scale), is_valid, "{scale}: {help}");
        }
    }
}

#[test]
fn a_fix_keeps_the_rest_of_what_was_written() {
    for (text, part) in [
        ("e4m3, scaling: block_1x128<e5m2>", "`block_1x128<bf16>`"),
        ("e4m3, scaling: mx<f32>", "whose scales are e8m0"),
        ("e4m3, scaling: row<f16", "the type and `>`"),
        (
            "f32, epilogue: |acc| acc / sum(acc)",
            "`block_sum` or `block_max`",
        ),
        ("f32, epilogue: |_, x: per_row<i64>| x", "`per_row<i32>`"),
        ("f32, epilogue: |_, x: matrix<usize>| x", "`matrix<f32>`"),
        ("bf16 * mxfp8", "`e4m3` or `e5m2`"),
        (
            "f32, epilogue: |acc| acc + f64::EPSILON",
            "write the number",
        ),
    ] {
        let help = help(&format!("precision: {text}"));
        assert!(help.contains(part), "{help}");
    }
}
