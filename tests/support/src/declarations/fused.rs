//! Seeded random declarations that have an epilogue, batches, or both.

use gemm_runtime::Spec;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::{declaration, sample, setting};

pub(super) const INPUT_TYPES: [&str; 6] = ["f32", "bf16", "f16", "e4m3", "e5m2", "f64"];

/// About `count` that the planner accepts. `GEMM_DECLARATIONS` sets the number for a longer run.
pub fn accepted_fused_declarations(count: u64) -> Vec<Spec> {
    with_inputs_of(&INPUT_TYPES[..5], declaration(), count)
}

/// The same over other `declarations`, and with f64 inputs too.
pub fn accepted_fused(declarations: impl Strategy<Value = String>, count: u64) -> Vec<Spec> {
    with_inputs_of(&INPUT_TYPES, declarations, count)
}

fn with_inputs_of(
    types: &'static [&'static str],
    declarations: impl Strategy<Value = String>,
    count: u64,
) -> Vec<Spec> {
    let epilogue =
        proptest::option::weighted(0.8, closure_parts(types).prop_map(|it| it.ending_in("x")));
    let batch = select(
        &[
            "single",
            "strided",
            "grouped",
            "single, gather: a",
            "grouped, gather: a",
            "grouped_k",
        ][..],
    );
    let accepted =
        (declarations, epilogue, batch).prop_filter_map("refused", |(keys, epilogue, batch)| {
            let epilogue = match epilogue {
                Some(closure) => {
                    // A closure that did not parse would quietly leave the sample.
                    let plain = format!("precision: bf16, tile: 64x64x64, epilogue: {closure}");
                    plain
                        .parse::<Spec>()
                        .unwrap_or_else(|error| panic!("{plain}\n{error}"));
                    format!(", epilogue: {closure}")
                }
                None if batch == "single" => return None,
                None => String::new(),
            };
            format!("{keys}, batch: {batch}{epilogue}").parse().ok()
        });
    sample(&accepted, 1, setting("GEMM_DECLARATIONS", count) as usize)
}

/// A closure whose statements leave in `x` a value that depends on every operand.
#[derive(Debug)]
pub(super) struct Closure {
    pub is_gated: bool,
    pub reads_out: bool,
    pub parameters: Vec<String>,
    pub body: String,
}

impl Closure {
    pub fn ending_in(&self, result: &str) -> String {
        format!(
            "|{}| {{ {}{result} }}",
            self.parameters.join(", "),
            self.body
        )
    }
}

/// Closures with no pole.
pub(super) fn closure_parts(types: &'static [&'static str]) -> impl Strategy<Value = Closure> {
    let input = (
        select(
            &[
                "scalar",
                "device_scalar",
                "per_row",
                "per_col",
                "per_col",
                "matrix",
                "matrix",
            ][..],
        ),
        select(types),
        any::<bool>(),
    );
    let step = select(
        &[
            "x + V",
            "x - 0.5 * V",
            "x * V * 0.25",
            "max(x, V) + 0.25 * x",
            "if V < 0.0 { x } else { V - x }",
            "x + scaled(V, 2.0)",
            "x / (abs(V) + 1.0)",
            "silu(0.125 * x) * 8.0 + V",
            "x + gelu(V)",
        ][..],
    );
    let shape = (proptest::bool::weighted(0.3), proptest::bool::weighted(0.3));
    (shape, vec(input, 0..5), vec(step, 10)).prop_map(|((is_gated, reads_out), inputs, steps)| {
        let (first, mut operands) = match is_gated {
            true => ("[x, up]", vec!["up".to_owned()]),
            false => ("x", vec!["3.0".to_owned()]),
        };
        let mut parameters = vec![first.to_owned()];
        for (index, (kind, dtype, splits)) in inputs.into_iter().enumerate() {
            let (name, halves) = (
                format!("v{index}"),
                [format!("g{index}"), format!("u{index}")],
            );
            if is_gated && splits && matches!(kind, "per_col" | "matrix") {
                parameters.push(format!("{name} @ [{}]: {kind}<{dtype}>", halves.join(", ")));
                operands.extend(halves);
                continue;
            }
            parameters.push(match kind.ends_with("scalar") {
                true => format!("{name}: {kind}"),
                false => format!("{name}: {kind}<{dtype}>"),
            });
            operands.push(name);
        }
        if reads_out {
            parameters.push("out".to_owned());
            operands.push("out".to_owned());
        }
        let bind =
            |(operand, step): (&String, &str)| format!("let x = {}; ", step.replace('V', operand));
        Closure {
            is_gated,
            reads_out,
            parameters,
            body: operands.iter().zip(steps).map(bind).collect(),
        }
    })
}
