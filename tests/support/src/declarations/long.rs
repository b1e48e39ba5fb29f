//! Seeded random declarations of the long types: tf32, f16x3, f32 and f64.

use proptest::prelude::*;
use proptest::sample::select;

use super::{HOPPER_SPLITS, cluster, side, with_keys};

/// Well-formed declarations whose keys are for sm_90a. Many ask for more than it has.
pub fn long_declaration() -> impl Strategy<Value = String> {
    let rows = prop_oneof![side(64), side(16), select(&[8, 16, 32, 64][..])];
    let columns = prop_oneof![side(8), side(16), select(&[16, 32, 64][..])];
    let tile = (rows, columns, long_depth()).prop_map(|(m, n, k)| format!("{m}x{n}x{k}"));
    with_keys(long_precision(), tile, cluster(), &HOPPER_SPLITS)
}

/// Long inputs with any output, or now and then other inputs with an f64 one.
pub(super) fn long_precision() -> impl Strategy<Value = String> {
    let long = || select(&["tf32", "f16x3", "f32", "f64"][..]);
    let out = select(&["f16", "bf16", "f32", "f64", "e4m3", "e5m2"][..]);
    prop_oneof![
        6 => long().prop_map(str::to_owned),
        3 => (long(), out).prop_map(|(input, out)| format!("{input} -> {out}")),
        1 => select(&["f16", "bf16", "e4m3"][..]).prop_map(|input| format!("{input} -> f64")),
    ]
}

pub(super) fn long_depth() -> impl Strategy<Value = u32> {
    select(&[8, 16, 16, 24, 32, 32, 48, 64, 128][..])
}
