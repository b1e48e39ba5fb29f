//! Holds `i8 * i8`, and its `i32` output, to what exact sums allow.

use super::names::Key;
use super::scaling::Conflict;
use super::{Precision, Spec};
use crate::format::{DType, Scale};
use crate::text::thousands;

/// A message and a fix, if a declaration has i32 anywhere but as the output of `i8 * i8`.
pub fn type_fault(precision: Precision) -> Option<(String, String)> {
    let Precision { a, b, out, .. } = precision;
    if [a, b].contains(&DType::I32) {
        return Some((
            "the tensor cores cannot multiply i32".to_owned(),
            "convert the values, and use `precision: i8 -> i32` or `precision: f64`".to_owned(),
        ));
    }
    (out == DType::I32 && !precision.sums_integers()).then(|| {
        let in_f32 = Precision {
            out: precision.accumulator_type(),
            ..precision
        };
        (
            "the output can be i32 only where both operands are i8".to_owned(),
            format!("use `precision: {in_f32}`, and round the result"),
        )
    })
}

/// Finds what does not fit, and mends the spec so that the other keys can still be judged.
pub fn reconcile(spec: &mut Spec) -> Vec<Conflict> {
    if !spec.precision.sums_integers() {
        return Vec::new();
    }
    let conflicts = [
        group_conflict(spec),
        output_conflict(spec),
        layout_conflict(spec),
    ];
    conflicts.into_iter().flatten().collect()
}

fn group_conflict(spec: &mut Spec) -> Option<Conflict> {
    let group = spec.scaling.into_iter().find(|it| it.is_group())?;
    spec.scaling = [Scale::NONE; 2];
    Some((
        Key::Scaling,
        format!("`i8 * i8` sums all of K in integers, so it cannot apply `{group}` scales"),
        format!(
            "quantise with `row` or `tensor` scales, or leave `a` in 16 bits: `precision: bf16 * i8, scaling: none * {group}`"
        ),
    ))
}

fn output_conflict(spec: &mut Spec) -> Option<Conflict> {
    let has_scales = spec.scaling != [Scale::NONE; 2];
    if spec.precision.out != DType::I32 || (!has_scales && spec.epilogue.is_none()) {
        return None;
    }
    spec.precision.out = DType::F32;
    let (what, key) = match has_scales {
        true => ("scales", Key::Scaling),
        false => ("epilogue", Key::Epilogue),
    };
    Some((
        Key::Precision,
        format!("an i32 output is the exact sum, so it takes no {what}"),
        format!("use `precision: {}`, or remove `{key}`", spec.precision),
    ))
}

fn layout_conflict(spec: &mut Spec) -> Option<Conflict> {
    std::mem::take(&mut spec.layout.is_packed).then(|| {
        (
            Key::Layout,
            "`i8 * i8` multiplies `b` as it is stored, and does not pack it".to_owned(),
            format!("use `layout: {}` for weights that are `[N,K]`", spec.layout),
        )
    })
}

impl Spec {
    /// Why a sum over this K could overflow, if it could.
    pub(super) fn depth_fault(&self, k: u32) -> Option<String> {
        let most = self.precision.max_k();
        (self.precision.sums_integers() && k > most).then(|| {
            let [k, most] = [k, most].map(thousands);
            format!("K is {k}, and a sum of more than {most} products of i8 can overflow i32; split K between launches")
        })
    }
}
