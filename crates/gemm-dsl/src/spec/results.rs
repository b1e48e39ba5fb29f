//! The keys that say what a launch writes: `pair_distance` and the scaling of `out`. They are held to
//! the epilogue here, and so are a launch's M and N.

use super::names::Key;
use super::phrase::Phrase;
use super::scaling::Conflict;
use super::signature::Role;
use super::{Diagnostic, Precision, Shape, Spec, names};
use crate::expr::{Epilogue, InputKind};
use crate::format::{DType, Scale};
use crate::text::thousands;

/// Every integer up to this one is an f32.
const MOST_INDEXED: u32 = 1 << 24;

pub fn pair_distance(value: Phrase) -> Result<u32, Diagnostic> {
    let help = "use 1 for adjacent columns, or 32, 64 or 128; RoPE takes half of a head";
    match value.dimensions(&[1], "a number of columns", help)?[0] {
        distance if Spec::PAIR_DISTANCES.contains(&distance) => Ok(distance),
        other => Err(value.error(
            format!("the columns of a pair cannot be {other} apart"),
            help,
        )),
    }
}

/// What follows the arrow of `scaling`.
pub fn out_scaling(value: Phrase) -> Result<Scale, Diagnostic> {
    match value.name().and_then(|name| names::SCALES.find(&name)) {
        Some((scale @ (Scale::NONE | Scale::BLOCK_1X128), _)) => Ok(scale),
        _ => Err(value.expected(
            "`block_1x128`, the only scales that a launch can give `out`",
            "use `block_1x128`, or write 16 bits and pass those to a `Quantiser`",
        )),
    }
}

/// Finds what does not fit, and mends the spec so that the other keys can still be judged. What the
/// epilogue lacks is no mistake unless `has_epilogue`, which says that it could be read.
pub fn reconcile(spec: &mut Spec, has_epilogue: bool) -> Vec<Conflict> {
    let pairs = pair_conflict(spec).filter(|_| has_epilogue);
    let conflicts = [pairs, quantised_conflict(spec), name_conflict(spec)];
    conflicts.into_iter().flatten().collect()
}

fn pair_conflict(spec: &mut Spec) -> Option<Conflict> {
    (spec.pair_distance != 1 && !spec.is_gated()).then(|| {
        spec.pair_distance = 1;
        (
            Key::PairDistance,
            "`pair_distance` needs an epilogue that takes a pair".to_owned(),
            "write one such as `|[gate, up]| silu(gate) * up`, or remove `pair_distance`"
                .to_owned(),
        )
    })
}

fn quantised_conflict(spec: &mut Spec) -> Option<Conflict> {
    let (scale, precision) = (spec.out_scaling, spec.precision);
    let mut inputs = spec.epilogue.iter().flat_map(|it| &it.inputs);
    let remove = format!("remove `-> {scale}`");
    let (message, help) = if scale == Scale::NONE {
        return None;
    } else if !spec.has_out() {
        (
            "there is no `out` to quantise, since the epilogue has no final value".to_owned(),
            format!("end the closure with a value, or {remove}"),
        )
    } else if precision.accumulator_type() != DType::F32 {
        (
            "`out` is quantised from f32, and the accumulators of f64 inputs are f64".to_owned(),
            format!("multiply in f32, or {remove}"),
        )
    } else if !precision.out.is_fp8() {
        let fp8 = Precision {
            out: DType::E4m3,
            ..precision
        };
        (
            format!(
                "`{scale}` scales are for FP8 elements, and `out` is {}",
                precision.out
            ),
            format!("use `precision: {fp8}`, or {remove}"),
        )
    } else if inputs.any(|it| it.kind == InputKind::Out) {
        (
            "the epilogue cannot read an `out` that is quantised".to_owned(),
            "give it the old values as an input, such as `residual: matrix<bf16>`".to_owned(),
        )
    } else {
        return None;
    };
    spec.out_scaling = Scale::NONE;
    Some((Key::Scaling, message, help))
}

fn name_conflict(spec: &Spec) -> Option<Conflict> {
    let name = Role::ScaleOut
        .name()
        .filter(|_| spec.out_scaling != Scale::NONE)?;
    let mut names = spec.epilogue.iter().flat_map(Epilogue::names);
    names.any(|it| it == name).then(|| {
        (
            Key::Epilogue,
            format!("`{name}` is the name of the scales of this `out`"),
            "rename the parameter".to_owned(),
        )
    })
}

impl Spec {
    /// The values of `pair_distance`.
    pub const PAIR_DISTANCES: [u32; 4] = [1, 32, 64, 128];

    /// Whether a launch has an `out`. It has none if the epilogue has no final value.
    pub fn has_out(&self) -> bool {
        self.epilogue.as_ref().is_none_or(|it| it.out_results > 0)
    }

    /// Whether the epilogue takes the product's columns in pairs.
    pub fn is_gated(&self) -> bool {
        self.epilogue.as_ref().is_some_and(|it| it.is_gated)
    }

    /// How many columns of the product make one of `out`, or one evaluation if there is no `out`.
    pub fn columns_per_output(&self) -> u32 {
        let halves = |it: &Epilogue| it.is_gated && it.out_results < 2;
        1 + u32::from(self.epilogue.as_ref().is_some_and(halves))
    }

    /// The columns of `out`, or the evaluations along a row if there is none, for `n` of the product.
    pub fn output_columns(&self, n: u32) -> u32 {
        n / self.columns_per_output()
    }

    /// What N must be a multiple of, for every column to have its partner.
    pub fn column_multiple(&self) -> u32 {
        if self.is_gated() {
            2 * self.pair_distance
        } else {
            1
        }
    }

    /// The largest M and N, if the epilogue reads an index.
    pub fn index_limit(&self) -> Option<u32> {
        let mut inputs = self.epilogue.iter().flat_map(|it| &it.inputs);
        inputs.any(|it| it.kind.is_index()).then_some(MOST_INDEXED)
    }

    /// Why the epilogue cannot run over this M and N, if it cannot.
    pub(super) fn epilogue_fault(&self, Shape { m, n, .. }: Shape) -> Option<String> {
        let (multiple, distance) = (self.column_multiple(), self.pair_distance);
        if !n.is_multiple_of(multiple) {
            return Some(match distance {
                1 => {
                    format!("the epilogue takes columns in pairs, so N must be even, and it is {n}")
                }
                _ => format!(
                    "the epilogue pairs columns that are {distance} apart, so N must be a multiple of {multiple}, and it is {n}"
                ),
            });
        }
        let most = self.index_limit()?;
        let (name, len) = [("M", m), ("N", n)].into_iter().find(|it| it.1 > most)?;
        let [most, len] = [most, len].map(thousands);
        Some(format!(
            "the epilogue reads an index, which is exact only up to {most}, and {name} is {len}"
        ))
    }
}
