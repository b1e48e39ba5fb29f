//! Seeded random declarations that list a portable arch, and so keep their tile and stages there.

use proptest::prelude::*;
use proptest::sample::select;

use super::long::{long_depth, long_precision};
use super::{half_precision, narrow_precision, side, with_keys};

/// Well-formed declarations of every type, of which many ask for more than `arch` has.
pub fn portable_declaration(arch: &'static str) -> impl Strategy<Value = String> {
    let keys = prop_oneof![
        with_tile(
            half_precision(),
            select(&[16, 32, 32, 48, 64, 64, 80, 128][..])
        ),
        with_tile(
            narrow_precision(),
            select(&[32, 64, 96, 128, 128, 128, 256][..])
        ),
        with_tile(long_precision(), long_depth()),
    ];
    keys.prop_map(move |keys| format!("{keys}, arch: {arch}"))
}

pub(super) fn with_tile(
    precision: impl Strategy<Value = String>,
    depth: impl Strategy<Value = u32> + 'static,
) -> impl Strategy<Value = String> {
    let edge = || prop_oneof![side(16), (1..=6_u32).prop_map(|n| n * 16)];
    let tile = (edge(), edge(), depth).prop_map(|(m, n, k)| format!("{m}x{n}x{k}"));
    with_keys(
        precision,
        tile,
        Just("1x1".to_owned()),
        &["two_phase", "atomic"],
    )
}
