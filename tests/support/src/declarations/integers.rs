//! Seeded random declarations of `i8 * i8`.

use gemm_runtime::Spec;
use proptest::prelude::*;
use proptest::sample::select;

use super::fused::accepted_fused;
use super::portable::with_tile;
use super::{accepted, declarations_of, side};

/// About `count` that the planner accepts, of which half have an epilogue or batches. They list the
/// portable `arch`, if there is one.
pub fn accepted_integer_declarations(arch: Option<&'static str>, count: u64) -> Vec<Spec> {
    let declarations = || match arch {
        None => declarations_of(precision(), side(32)).boxed(),
        Some(arch) => with_tile(precision(), side(32))
            .prop_map(move |keys| format!("{keys}, arch: {arch}"))
            .boxed(),
    };
    let plain = accepted(declarations(), count / 2);
    [plain, accepted_fused(declarations(), count / 2)].concat()
}

fn precision() -> impl Strategy<Value = String> {
    let scale = || select(&["none", "tensor", "tensor<f16>", "row", "row", "row<bf16>"][..]);
    let out = select(&["bf16", "bf16", "f16", "f32", "e4m3"][..]);
    let scaled = (out, scale(), scale());
    prop_oneof![
        1 => Just("i8 -> i32".to_owned()),
        4 => scaled.prop_map(|(out, a, b)| format!("i8 -> {out}, scaling: {a} * {b}")),
    ]
}
