//! The long types: tf32, f16x3, f32 and f64.

mod determinism;
mod fused;
mod kernels;
mod numerics;
mod pieces;
mod typed;

use gemm_check::{Case, Placement};

use crate::harness::Subject;
use crate::routes::{cross, two_tiles};

const TYPES: [&str; 4] = ["tf32", "f16x3", "f32", "f64"];
const ODD: Placement = Placement {
    offset: 1,
    padding: 2,
};

/// Each recipe with a tile of several warps' rows, and with a tile of few rows.
fn with_each_tile(recipes: &[impl AsRef<str>]) -> Vec<String> {
    cross(recipes, ", tile: ", &["64x64x16", "16x64x32"])
}

/// The same, with no split of K.
fn unsplit(recipes: &[impl AsRef<str>]) -> Vec<String> {
    cross(&with_each_tile(recipes), ", reduction: ", &["none"])
}

/// Ends inside a tile on every side.
fn ragged(subject: &Subject) -> Case {
    Case::new(two_tiles(subject, 75, 43))
}
