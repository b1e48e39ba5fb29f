//! Seeded random declarations of packed weights.

use proptest::prelude::*;
use proptest::sample::select;

use super::{HOPPER_SPLITS, cluster, narrow_precision, side, with_keys};

/// Well-formed declarations for a portable arch, or else for sm_90a. Many ask for more than it has.
pub fn packed_declaration(portable: Option<&'static str>) -> BoxedStrategy<String> {
    let rows = prop_oneof![side(8), (1..=8_u32).prop_map(|eights| 8 * eights)];
    let columns = side(portable.map_or(64, |_| 16));
    let depth = select(&[128, 128, 128, 256, 256, 384, 512, 1024][..]);
    let tile = (rows, columns, depth).prop_map(|(m, n, k)| format!("{m}x{n}x{k}"));
    let precision = prop_oneof![3 => integers(), 2 => gguf(), 2 => narrow_precision()];
    let keys = match portable {
        None => with_keys(precision, tile, cluster(), &HOPPER_SPLITS).boxed(),
        Some(arch) => with_keys(
            precision,
            tile,
            Just("1x1".to_owned()),
            &["two_phase", "atomic"],
        )
        .prop_map(move |keys| format!("{keys}, arch: {arch}"))
        .boxed(),
    };
    let pack = |keys: String| {
        let stored = ["row * row", "row * col", "col * row", "col * col"];
        stored.iter().fold(keys, |keys, layout| {
            keys.replace(
                &format!("layout: {layout}"),
                &format!("layout: {} * packed", &layout[..3]),
            )
        })
    };
    keys.prop_map(pack).boxed()
}

fn output() -> impl Strategy<Value = &'static str> {
    select(&["f16", "bf16", "f32", "f32", "e4m3"][..])
}

fn integers() -> impl Strategy<Value = String> {
    let halves = (
        select(&["f16", "bf16"][..]),
        select(&["i4", "u4", "i8", "u8"][..]),
        Just("none"),
    );
    let fp8 = (
        select(&["e4m3", "e5m2"][..]),
        select(&["i4", "u4"][..]),
        select(&["none", "tensor", "row", "row<bf16>", "block_1x128", "mx"][..]),
    );
    let scale = select(
        &[
            "tensor",
            "row",
            "group_16",
            "group_32",
            "group_64",
            "group_128",
        ][..],
    );
    let stored = (scale, select(&["f32", "bf16", "f16"][..]));
    let scale = prop_oneof![
        1 => Just("none".to_owned()),
        12 => stored.prop_map(|(scale, dtype)| format!("{scale}<{dtype}>")),
    ];
    (prop_oneof![2 => halves, 1 => fp8], scale, output()).prop_map(|((a, b, of_a), of_b, out)| {
        format!("{a} * {b} -> {out}, scaling: {of_a} * {of_b}")
    })
}

fn gguf() -> impl Strategy<Value = String> {
    let types = [
        "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k",
    ];
    (
        select(&["f16", "bf16"][..]),
        select(types.to_vec()),
        output(),
    )
        .prop_map(|(a, b, out)| format!("{a} * {b} -> {out}"))
}
