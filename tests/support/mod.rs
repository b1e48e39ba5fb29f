//! Seeded random declarations, for the tests that hold every accepted one to a standard.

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

/// Declarations that the planner accepts: `count` of them, or `GEMM_DECLARATIONS` for a longer run.
pub fn accepted_declarations(count: u64) -> Vec<Spec> {
    let accepted = declaration().prop_filter_map("refused", |text| text.parse().ok());
    sample(&accepted, 0, setting("GEMM_DECLARATIONS", count) as usize)
}

/// Well-formed declarations, of which many ask for more than the hardware has.
pub fn declaration() -> impl Strategy<Value = String> {
    let or_auto =
        |value: BoxedStrategy<String>| prop_oneof![1 => Just("auto".to_owned()), 5 => value];
    let side = |step: u32| {
        prop_oneof![
            (1..=256 / step).prop_map(move |n| n * step),
            select(&[64, 128, 256][..])
        ]
    };
    let m = prop_oneof![3 => side(64), 1 => (1..8_u32).prop_map(|n| n * 8)];
    let tile = (m, side(8), side(16)).prop_map(|(m, n, k)| format!("{m}x{n}x{k}"));
    let ctas = || select(&[1, 1, 1, 2, 2, 3, 4, 8][..]);
    let depth = select(&["", "", "", "x1", "x2", "x4"][..]);
    let cluster = (ctas(), ctas(), depth).prop_map(|(m, n, k)| format!("{m}x{n}{k}"));
    let stages = prop_oneof![
        Just("auto".to_owned()),
        (2..10_u32).prop_map(|n| n.to_string())
    ];
    let splits = select(&["", "(1)", "(2)", "(3)", "(4)", "(8)", "(16)", "(40)"][..]);
    let split = (
        select(&["cluster", "cluster", "two_phase", "atomic"][..]),
        splits,
    );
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
    let types = (
        select(&["f16", "bf16"][..]),
        select(&["f16", "bf16", "f32"][..]),
    );
    let kernel = (
        or_auto(tile.boxed()),
        or_auto(cluster.boxed()),
        stages,
        or_auto(reduction.boxed()),
    );
    (types, kernel, (major(), major()), determinism).prop_map(
        |((input, out), (tile, cluster, stages, reduction), (a, b), determinism)| {
            format!(
                "precision: {input} -> {out}, tile: {tile}, cluster: {cluster}, stages: {stages}, \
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
