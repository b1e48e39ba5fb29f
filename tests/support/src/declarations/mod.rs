//! Seeded random declarations, for the tests that hold every accepted one to a standard.

pub mod fused;
pub mod integers;
pub mod long;
pub mod outputs;
pub mod packed;
pub mod portable;

use gemm_runtime::Spec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

pub fn setting(name: &str, default: u64) -> u64 {
    let parse = |text: String| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a number"))
    };
    std::env::var(name).map_or(default, parse)
}

/// `count` values of a strategy. They depend only on `salt` and on `GEMM_SEED`.
pub fn sample<S: Strategy>(strategy: &S, salt: u64, count: usize) -> Vec<S::Value> {
    let seed = [setting("GEMM_SEED", 0), salt, 0, 0]
        .map(u64::to_le_bytes)
        .concat();
    let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &seed);
    let mut runner = TestRunner::new_with_rng(Config::default(), rng);
    (0..count)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current())
        .collect()
}

/// Declarations that the planner accepts. About `count` of them have 16-bit inputs, and half as many
/// have narrow ones. `GEMM_DECLARATIONS` sets the total for a longer run.
pub fn accepted_declarations(count: u64) -> Vec<Spec> {
    accepted(declaration(), count + count / 2)
}

/// `count` of `declarations` that the planner accepts, or as many as `GEMM_DECLARATIONS` says.
pub fn accepted(declarations: impl Strategy<Value = String>, count: u64) -> Vec<Spec> {
    let accepted = declarations.prop_filter_map("refused", |text| text.parse().ok());
    sample(&accepted, 0, setting("GEMM_DECLARATIONS", count) as usize)
}

/// Well-formed declarations, of which many ask for more than the hardware has.
pub fn declaration() -> impl Strategy<Value = String> {
    // Most recipes need whole blocks of scales in a tile.
    let depth = prop_oneof![1 => side(16), 2 => Just(128)];
    prop_oneof![
        2 => declarations_of(half_precision(), side(16)),
        1 => declarations_of(narrow_precision(), depth),
    ]
}

fn half_precision() -> impl Strategy<Value = String> {
    let types = (
        select(&["f16", "bf16"][..]),
        select(&["f16", "bf16", "f32"][..]),
    );
    types.prop_map(|(input, out)| format!("{input} -> {out}"))
}

/// The types, and the keys that must fit them.
fn narrow_precision() -> impl Strategy<Value = String> {
    let fp8 = || {
        let scales = [
            "none",
            "tensor",
            "row",
            "row<bf16>",
            "block_1x128",
            "block_1x128<f16>",
            "block_128x128",
            "block_128x128<bf16>",
            "mx",
        ];
        (select(&["e4m3", "e5m2"][..]), select(scales.to_vec()))
    };
    let fp4 = || {
        (
            Just("e2m1"),
            select(&["none", "mx", "mx", "nvfp4", "nvfp4_single_scale"][..]),
        )
    };
    let narrow = || prop_oneof![fp8(), fp4()];
    let wide = || (select(&["f16", "bf16"][..]), Just("none"));
    let operands = prop_oneof![
        4 => (fp8(), fp8()),
        2 => (narrow(), narrow()),
        4 => (wide(), narrow()),
        1 => (narrow(), wide()),
    ];
    let out = select(&["f16", "bf16", "bf16", "f32", "f32", "e4m3", "e5m2"][..]);
    (operands, out, any::<[bool; 3]>()).prop_map(
        |(((a, a_scale), (b, b_scale)), out, [swizzle_a, swizzle_b, fast])| {
            let [a_layout, b_layout] =
                [(a_scale, swizzle_a), (b_scale, swizzle_b)].map(|(scale, swizzle)| {
                    let may_swizzle = scale == "mx" || scale.starts_with("nvfp4");
                    if may_swizzle && swizzle {
                        "swizzled"
                    } else {
                        "strided"
                    }
                });
            let is_fast = fast && a != "e2m1" && b != "e2m1";
            let accumulate = if is_fast { "fast" } else { "precise" };
            format!(
                "{a} * {b} -> {out}, scaling: {a_scale} * {b_scale}, \
             scale_layout: {a_layout} * {b_layout}, accumulate: {accumulate}"
            )
        },
    )
}

/// A side of a tile.
fn side(step: u32) -> impl Strategy<Value = u32> {
    prop_oneof![
        (1..=256 / step).prop_map(move |n| n * step),
        select(&[64, 128, 256][..])
    ]
}

fn declarations_of(
    precision: impl Strategy<Value = String>,
    tile_depth: impl Strategy<Value = u32> + 'static,
) -> impl Strategy<Value = String> {
    let sides = prop_oneof![
        6 => (side(64), side(8)),
        1 => (1..8_u32, side(64)).prop_map(|(eights, n)| (8 * eights, n)),
        1 => (9..32_u32, side(64)).prop_map(|(eights, n)| (8 * eights, n)),
    ];
    let tile = (sides, tile_depth).prop_map(|((m, n), k)| format!("{m}x{n}x{k}"));
    with_keys(precision, tile, cluster(), &HOPPER_SPLITS)
}

const HOPPER_SPLITS: [&str; 4] = ["cluster", "cluster", "two_phase", "atomic"];

fn cluster() -> impl Strategy<Value = String> {
    let ctas = || select(&[1, 1, 1, 2, 2, 3, 4, 8][..]);
    let depth = select(&["", "", "", "x1", "x2", "x4"][..]);
    (ctas(), ctas(), depth).prop_map(|(m, n, k)| format!("{m}x{n}{k}"))
}

/// A precision with the keys that shape its kernel, of which some are left to `auto`.
fn with_keys(
    precision: impl Strategy<Value = String>,
    tile: impl Strategy<Value = String> + 'static,
    cluster: impl Strategy<Value = String> + 'static,
    strategies: &'static [&'static str],
) -> impl Strategy<Value = String> {
    let or_auto =
        |value: BoxedStrategy<String>| prop_oneof![1 => Just("auto".to_owned()), 5 => value];
    let stages = prop_oneof![
        Just("auto".to_owned()),
        (2..10_u32).prop_map(|n| n.to_string())
    ];
    let splits = select(&["", "(1)", "(2)", "(3)", "(4)", "(8)", "(16)", "(40)"][..]);
    let split = (select(strategies), splits);
    let reduction = prop_oneof![
        1 => select(&["none", "stream_k"][..]).prop_map(str::to_owned),
        2 => split.prop_map(|(strategy, splits)| format!("{strategy}{splits}")),
    ];
    let determinism = select(
        &[
            "",
            "",
            "",
            ", determinism: batch_invariant",
            ", determinism: none",
        ][..],
    );
    let major = || select(&["row", "col"][..]);
    let kernel = (
        or_auto(tile.boxed()),
        or_auto(cluster.boxed()),
        stages,
        or_auto(reduction.boxed()),
    );
    (precision, kernel, (major(), major()), determinism).prop_map(
        |(precision, (tile, cluster, stages, reduction), (a, b), determinism)| {
            format!(
                "precision: {precision}, tile: {tile}, cluster: {cluster}, stages: {stages}, \
                 reduction: {reduction}, layout: {a} * {b}{determinism}"
            )
        },
    )
}

/// The tiles and clusters of a published CUTLASS sweep.
pub fn sweep() -> impl Iterator<Item = Spec> {
    let configurations = [
        ("128x128x128", "1x2x1"),
        ("128x128x128", "2x1x1"),
        ("128x128x128", "1x1x1"),
        ("128x128x128", "2x2x1"),
        ("256x128x64", "2x1x1"),
        ("128x256x64", "2x1x1"),
        ("192x192x64", "2x1x1"),
        ("128x256x128", "2x1x1"),
        ("64x256x128", "2x1x1"),
        ("128x256x64", "4x1x1"),
    ];
    configurations.into_iter().map(|(tile, cluster)| {
        format!("precision: f16 -> f32, tile: {tile}, cluster: {cluster}")
            .parse()
            .unwrap()
    })
}
