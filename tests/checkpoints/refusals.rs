//! Layers that would be misread are refused.

use gemm_runtime::Device;
use gemm_runtime::checkpoint::CheckpointError;
use gemm_test_support::stored::{Tensor, model, named};
use safetensors::Dtype::{self, BF16, F8_E4M3, F8_E4M3FNUZ, F32, U8};

use crate::{checkpoint, refused};

type Part = (&'static str, Dtype, &'static [usize]);

const FP8: Part = ("weight", F8_E4M3, &[384, 64]);
const ROWS: Part = ("weight_scale", F32, &[384, 1]);
const FP4: Part = ("weight", U8, &[8, 32]);
const SIXTEENS: Part = ("weight_scale", F8_E4M3, &[8, 4]);
const GLOBAL: Part = ("weight_scale_2", F32, &[]);
const BLOCKS: Part = ("blocks", U8, &[2, 8, 3, 16]);

fn tensor((part, dtype, shape): &Part) -> (String, Tensor) {
    (format!("fc.{part}"), Tensor::zeros(*dtype, shape))
}

#[test]
fn a_format_that_no_kernel_has_is_refused_by_its_own_name() {
    let cases: &[(&[Part], &str)] = &[
        (
            &[FP8, ROWS, ("weight_zero_point", F8_E4M3, &[384, 1])],
            "zero points",
        ),
        (
            &[FP4, SIXTEENS, GLOBAL, ("pre_quant_scale", BF16, &[64])],
            "`pre_quant_scale` multiplies",
        ),
        (&[FP4, ("weight.absmax", F32, &[8])], "bitsandbytes"),
    ];
    for (parts, format) in cases {
        let (checkpoint, _folder) = checkpoint(&parts.iter().map(tensor).collect());
        let layer = checkpoint.layer("fc");
        assert!(
            matches!(layer, Err(CheckpointError::Unsupported { .. })),
            "{layer:?}"
        );
        refused(layer, &[format, "not supported"]);
    }
}

#[test]
fn an_unknown_convention_lists_what_was_found() {
    let unknown = "no convention has exactly these tensors";
    let cases: &[(&[Part], &str)] = &[
        (&[FP8, ROWS, ("weight_scale_inv", F32, &[3, 1])], unknown),
        (&[ROWS], unknown),
        (&[FP8], "a shard that was not given"),
        (
            &[FP4, SIXTEENS],
            "scales may be in a shard that was not given",
        ),
        (
            &[("weight", BF16, &[64])],
            "must be F64, F32, BF16 or F16 [N, K]",
        ),
        (&[("weight", BF16, &[1 << 31, 0])], "up to 2147483647"),
        (&[("weight", BF16, &[384, 64]), ROWS], "must be FP8 [N, K]"),
        (
            &[("weight", F8_E4M3FNUZ, &[384, 64]), ROWS],
            "must be FP8 [N, K]",
        ),
        (&[FP8, ("weight_scale", F32, &[3])], "fused"),
        (&[FP8, ("weight_scale", F32, &[3, 1])], "fused"),
        (
            &[FP8, ("weight_scale", F32, &[384, 2])],
            "[3, 1] for blocks of 128x128",
        ),
        (
            &[FP8, ("weight_scale", U8, &[384, 1])],
            "or F32, BF16 or F16 [384, 1]",
        ),
        (&[FP8, ROWS, ("input_scale", F32, &[3])], "fused"),
        (
            &[FP8, ROWS, ("bias", BF16, &[64])],
            "`fc.bias` must be F64, F32, BF16 or F16 [384]",
        ),
        (
            &[FP8, ("weight_scale_inv", F32, &[1, 3])],
            "must be F32, BF16 or F16 [3, 1]",
        ),
        (&[FP4, SIXTEENS, ("weight_scale_2", F32, &[2])], "fused"),
        (
            &[FP4, ("weight_scale", F32, &[8, 4]), GLOBAL],
            "must be F8_E4M3 [8, 4]",
        ),
        (
            &[FP4, ("weight_scale", F8_E4M3, &[128, 4]), GLOBAL],
            "must be F8_E4M3 [8, 4]",
        ),
        (
            &[BLOCKS, ("scales", U8, &[3, 8, 3])],
            "must be U8 [2, 8, 3]",
        ),
        (
            &[
                ("blocks", U8, &[0, 1 << 40, 1 << 40, 16]),
                ("scales", U8, &[0]),
            ],
            "up to 2147483647",
        ),
    ];
    for (parts, problem) in cases {
        let (checkpoint, _folder) = checkpoint(&parts.iter().map(tensor).collect());
        let layer = || checkpoint.layer("fc");
        assert!(
            matches!(layer(), Err(CheckpointError::UnknownConvention { .. })),
            "{parts:?}"
        );
        for (part, dtype, shape) in *parts {
            refused(
                layer(),
                &[problem, &format!("\n  fc.{part}: {dtype} {shape:?}")],
            );
        }
    }
}

#[test]
fn an_unknown_name_suggests_near_ones() {
    let (checkpoint, _folder) = checkpoint(&model());
    for (name, nearest) in [
        ("qwen.oproj", "qwen.o_proj"),
        ("deepsek.o_proj.weight", "deepseek.o_proj"),
        ("down_proj", "experts.down_proj"),
        ("modelopt", "modelopt.up_proj"),
    ] {
        let phrases = [
            format!("no layer `{name}`"),
            format!("names:\n  {nearest}\n"),
        ];
        refused(
            checkpoint.layer(name),
            &phrases.each_ref().map(String::as_str),
        );
    }
}

#[test]
fn a_divisor_needs_a_reciprocal() {
    for divisor in [0.0, 1e-44, f64::INFINITY, f64::NAN] {
        let (checkpoint, _folder) = checkpoint(&named(
            "fc.weight_",
            [
                ("packed", Tensor::zeros(U8, &[8, 32])),
                ("scale", Tensor::zeros(F8_E4M3, &[8, 4])),
                ("global_scale", Tensor::new(F32, &[1], &[divisor])),
            ],
        ));
        let weights = checkpoint.layer("fc").unwrap().upload(&Device::simulator());
        refused(weights, &["`fc.weight_global_scale`", "divides, and is"]);
    }
}
