//! FP8 and FP4 operands, and their scales.

mod arguments;
mod batches;
pub mod codes;
mod edges;
mod kernels;
mod numerics;
mod placements;
mod recipes;
mod typed;

use gemm_check::{Case, Data, Inputs};

use crate::harness::shape;
use crate::routes::{RAGGED_K, ROUTES, cross, for_each, spec, two_tiles, with_each_tile};

/// At the first, weights are decoded in registers. The second has several tiles.
const SMALL_AND_LARGE_M: [u32; 2] = [5, 267];

fn generate(recipe: &str, case: Case) -> Inputs {
    Inputs::of(&spec(recipe), &case).unwrap()
}

/// On a GPU, this adds shapes that fill it.
fn verify_at_small_and_large_m(recipes: &[impl AsRef<str> + Sync]) {
    for_each(recipes, |subject| {
        for m in SMALL_AND_LARGE_M {
            subject.verify(Case::new(subject.whole_bytes(shape(m, 136, RAGGED_K))));
        }
        if !subject.device.is_simulator() {
            for shape in [shape(13, 4232, 2186), shape(1163, 2056, 650)] {
                for data in [Data::Normal, Data::Integers] {
                    subject.run(Case::new(subject.whole_bytes(shape)).data(data));
                }
            }
        }
    });
}
