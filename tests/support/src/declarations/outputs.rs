//! Seeded random declarations whose epilogues have further outputs, indices, pairs out or folds, or
//! whose `out` is quantised.

use gemm_check::{DType, Scale};
use gemm_runtime::Spec;
use gemm_runtime::tools::SpecExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::fused::{INPUT_TYPES, closure_parts};
use super::{sample, setting};

/// `count` of `declarations` with such an epilogue, in any batching, that the planner accepts.
/// `GEMM_DECLARATIONS` sets the number for a longer run.
pub fn accepted_with_outputs(declarations: impl Strategy<Value = String>, count: u64) -> Vec<Spec> {
    let plain = declarations.prop_filter_map("refused", |keys| keys.parse::<Spec>().ok());
    let batch = select(
        &[
            "single",
            "single",
            "single",
            "strided",
            "grouped",
            "grouped, gather: a",
            "grouped_k",
        ][..],
    );
    let quantised = proptest::option::weighted(0.3, select(&[DType::E4m3, DType::E5m2][..]));
    let join = |(plain, epilogue, batch, quantised): (Spec, String, _, Option<DType>)| {
        // A closure that did not parse would quietly leave the sample.
        let alone = format!("precision: bf16, tile: 64x256x64, arch: sm_90a, {epilogue}");
        let alone = (alone.parse::<Spec>()).unwrap_or_else(|error| panic!("{alone}\n{error}"));
        let mut keys = plain.declared().clone();
        if let Some(dtype) = quantised.filter(|_| alone.declared().has_out()) {
            (keys.precision.out, keys.out_scaling) = (dtype, Scale::BLOCK_1X128);
        }
        format!("{keys}, batch: {batch}, {epilogue}").parse().ok()
    };
    let accepted = (plain, epilogue(), batch, quantised).prop_filter_map("refused", join);
    sample(&accepted, 2, setting("GEMM_DECLARATIONS", count) as usize)
}

/// The keys `pair_distance` and `epilogue`, for a closure with no pole.
fn epilogue() -> impl Strategy<Value = String> {
    let step = select(
        &[
            "x + row_index",
            "x - 0.25 * col_index",
            "x + block_sum(0.125 * x + 1.0, 32)",
            "x - block_sum(0.0625 * x + 1.0, 64)",
            "x + block_sum(0.03125 * x, 128)",
            "x + block_max(-abs(x), 32)",
            "x - block_max(x, 128)",
        ][..],
    );
    let output = select(
        &[
            "matrix<bf16>",
            "matrix<f32>",
            "matrix<e4m3>",
            "row_sum",
            "row_sum",
            "row_max",
            "row_logsumexp",
            "row_argmax",
            "col_sum",
            "max_abs",
        ][..],
    );
    let pairs = (select(&[1, 1, 32, 64, 128][..]), any::<bool>());
    let label = select(&[None, None, Some("per_row"), Some("per_col")][..]);
    let parts = (
        closure_parts(&INPUT_TYPES[..5]),
        label,
        vec(step, 0..3),
        vec(output, 0..4),
    );
    (parts, pairs, proptest::bool::weighted(0.8)).prop_map(
        |((mut closure, label, steps, outputs), (distance, gives_pair), has_out)| {
            // The old `out` must be there, with one value for each evaluation.
            let has_out = has_out || closure.reads_out || outputs.is_empty();
            let gives_pair = gives_pair && closure.is_gated && has_out && !closure.reads_out;
            if let Some(kind) = label {
                closure.parameters.push(format!("label: {kind}<i32>"));
                closure.body += "let x = x + 0.125 * label; ";
            }
            closure
                .body
                .extend(steps.iter().map(|step| format!("let x = {step}; ")));
            for (index, kind) in outputs.iter().enumerate() {
                closure.parameters.push(format!("o{index}: &mut {kind}"));
                closure.body += &match gives_pair && kind.starts_with("matrix") {
                    true => format!("*o{index} = [up, x + {index}.0]; "),
                    false => format!("*o{index} = x - {index}.0; "),
                };
            }
            let result = match (has_out, gives_pair) {
                (false, _) => "",
                (true, false) => "x",
                (true, true) => "[x, up - x]",
            };
            let distance = if closure.is_gated { distance } else { 1 };
            format!(
                "pair_distance: {distance}, epilogue: {}",
                closure.ending_in(result)
            )
        },
    )
}
