//! Packed weights: integers, GGUF's blocks, FP4 and FP8.

mod batches;
mod codes;
mod formats;
mod kernels;
mod numerics;
mod refusals;
mod storage;
mod typed;

use std::sync::OnceLock;

use gemm_check::{ActOrder, Case, Data};
use gemm_dsl::Choice;
use gemm_runtime::tools::SpecExt;
use rayon::prelude::*;

use crate::harness::{Subject, kernels_and_splits, shape};
use crate::routes::spec;

/// Each type of weights, each kind of scale, and each type that they are decoded to.
const FORMATS: [&str; 26] = [
    "bf16 * u4 -> f32, scaling: none * group_128<bf16>",
    "f16 * u4 -> f32, scaling: none * group_32<f16>",
    "bf16 * i4 -> f32, scaling: none * group_16",
    "f16 * i4 -> f32, scaling: none * group_64<bf16>",
    "bf16 * u8 -> f32, scaling: none * group_64<f16>",
    "f16 * u8 -> f32, scaling: none * tensor<bf16>",
    "bf16 * i8 -> f32, scaling: none * row<f16>",
    "f16 * i8 -> f32, scaling: none * group_128",
    "bf16 * u4 -> f32",
    "bf16 * q4_0 -> f32",
    "f16 * q4_1 -> f32",
    "f16 * q5_0 -> f32",
    "bf16 * q5_1 -> f32",
    "bf16 * q8_0 -> f32",
    "bf16 * q4_k -> f32",
    "f16 * q5_k -> f32",
    "bf16 * q6_k -> f32",
    "e4m3 * u4 -> f32, scaling: row * group_128<bf16>",
    "e5m2 * i4 -> f32, scaling: block_1x128 * group_32",
    "e4m3 * u4 -> f32, scaling: tensor * row",
    "bf16 * e2m1 -> f32, scaling: none * mx, layout: row * packed",
    "f16 * e2m1 -> f32, scaling: none * mx, scale_layout: swizzled, layout: row * packed",
    "f16 * e2m1 -> f32, scaling: none * nvfp4, layout: row * packed",
    "bf16 * e4m3 -> f32, scaling: none * block_128x128, layout: row * packed",
    "f16 * e5m2 -> f32, scaling: none * row, layout: row * packed",
    "e4m3 -> f32, scaling: block_1x128_128x128, layout: row * packed",
];

/// Scales that are folded into the weights, and scales that multiply the accumulators at each step.
/// Both take act-order.
const FOLDED: &str = "bf16 * u4 -> f32, scaling: none * group_64<bf16>";
const PROMOTED: &str = "e4m3 * i4 -> f32, scaling: row * group_128";

/// How many of a declaration's kernels most tests run.
const FEW: usize = 5;

/// The tests share these kernels, so that a GPU compiles each once.
fn for_each_format(verify: impl Fn(&Subject) + Sync) {
    static SUBJECTS: [OnceLock<Subject>; FORMATS.len()] = [const { OnceLock::new() }; _];
    (&FORMATS, &SUBJECTS)
        .into_par_iter()
        .for_each(|(recipe, subject)| {
            verify(subject.get_or_init(|| Subject::of(&spec(recipe))));
        });
}

/// The least shape from this one up that the subject's weights can have.
fn case(subject: &Subject, m: u32, n: u32, k: u32) -> Case {
    Case::new(subject.whole_bytes(shape(m, n, k)))
}

/// The case as it is, and under act-order if the weights can have that.
fn in_each_order(subject: &Subject, case: Case) -> Vec<Case> {
    let is_allowed = subject.kernel.spec().declared().allows_act_order();
    let scattered = is_allowed.then(|| case.act_order(ActOrder::PerBatch));
    [case].into_iter().chain(scattered).collect()
}

/// At most `count` of the kernels, each with the fewest splits of K and with the most. Declarations
/// take turns among them.
pub fn kernels(subject: &Subject, case: Case, count: usize) -> Vec<Choice> {
    let choices = kernels_and_splits(&subject.kernel, case.size());
    let kernels = Vec::from_iter(choices.chunk_by(|x, y| x.kernel() == y.kernel()));
    let step = kernels.len().div_ceil(count).max(1);
    let name = subject.kernel.spec().to_string();
    let first = name.bytes().map(usize::from).sum::<usize>() % step;
    let taken = kernels.into_iter().skip(first).step_by(step);
    let mut ends = Vec::from_iter(taken.flat_map(|it| [it[0], it[it.len() - 1]]));
    ends.dedup();
    ends
}

/// On integers, in each order.
fn verify_kernels(subject: &Subject, case: Case, count: usize) {
    for case in in_each_order(subject, case.data(Data::Integers)) {
        subject.run_choices(case, &kernels(subject, case, count));
    }
}
