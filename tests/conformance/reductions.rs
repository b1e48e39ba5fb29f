//! Every way to split K gives the whole sum, rounded once.

use gemm_check::{Case, Cpu, Data, Placement, Trial};
use gemm_dsl::target::{MAX_CLUSTER_CTAS, Machine};
use gemm_runtime::{Kernel, Spec};
use gemm_test_support::builds::{available, by_build};
use rayon::prelude::*;

use crate::harness::{
    REDUCTIONS, SKINNY, Subject, WIDE, device, load, shape, sm_count, split_declarations,
};

/// A tile, its other keys, and the CTAs that share its loads.
type Tiling = (&'static str, &'static str, u32);

const HOPPER_TILINGS: [Tiling; 4] = [
    (WIDE, "cluster: 1x1, arch: sm_90a", 1),
    (WIDE, "cluster: 2x1, arch: sm_90a", 2),
    (SKINNY, "cluster: 1x1, arch: sm_90a", 1),
    (SKINNY, "cluster: 1x2, arch: sm_90a", 2),
];
const PORTABLE_TILINGS: [Tiling; 4] = [
    (WIDE, "stages: auto", 1),
    (SKINNY, "stages: auto", 1),
    (SKINNY, "stages: 2", 1),
    ("tile: 48x80x64", "stages: 5", 1),
];
const TILE_K: u32 = 64;

fn verify_splits(strategy: &str, splits: u32, (tile, keys, _): Tiling) {
    let subject = Subject::new(&format!(
        "precision: bf16 -> f32, {tile}, {keys}, reduction: {strategy}({splits})"
    ));
    let m = if tile == WIDE { 150 } else { 21 };
    // Some splits get one more K block than the others, and the last block is ragged.
    let uneven = (splits + splits / 2) * TILE_K - 24;
    subject.verify(Case::new(shape(m, 136, uneven)));
    // The last two have fewer K blocks than splits.
    for k in [splits * TILE_K + 1, (splits - 1) * TILE_K, 1] {
        subject.verify_exactly(Case::new(shape(5, 24, k)).data(Data::Ones));
    }
}

fn verify_strategy(strategy: &str, tilings: [Tiling; 4], fits: fn(u32) -> bool) {
    [2, 4, 8, 16].into_par_iter().for_each(|splits| {
        let tilings = tilings
            .into_par_iter()
            .filter(|tiling| fits(splits * tiling.2));
        tilings.for_each(|tiling| verify_splits(strategy, splits, tiling));
    });
}

#[test]
fn through_a_hopper_cluster() {
    verify_strategy("cluster", HOPPER_TILINGS, |ctas| ctas <= MAX_CLUSTER_CTAS);
}

#[test]
fn in_two_phases() {
    verify_strategy(
        "two_phase",
        by_build(HOPPER_TILINGS, PORTABLE_TILINGS),
        |_| true,
    );
}

#[test]
fn by_atomics() {
    verify_strategy("atomic", by_build(HOPPER_TILINGS, PORTABLE_TILINGS), |_| {
        true
    });
}

#[test]
fn far_more_splits_than_sms() {
    let declarations = split_declarations(
        "bf16",
        &["two_phase(300)", "two_phase(4096)", "atomic(300)"],
    );
    declarations.par_iter().for_each(|declaration| {
        Subject::new(declaration).verify(Case::new(shape(9, 40, 333 * TILE_K + 5)));
    });
}

#[test]
fn the_k_side_of_a_hopper_cluster_is_a_reduction() {
    let hash = |split: &str| {
        let subject = Subject::hopper(&format!("precision: bf16 -> f32, {WIDE}, {split}"));
        subject.run(Case::new(shape(70, 136, 900)))
    };
    let by_side = hash("cluster: 1x1x4");
    assert_eq!(by_side, hash("reduction: cluster(4)"));
    assert_ne!(by_side, hash("reduction: none"));
}

#[test]
fn stream_k_with_whole_waves_and_pieces() {
    let machine = Machine {
        sms: sm_count(&device()),
        ..Machine::H100
    };
    let tilings = [
        ("128x64x64, cluster: 1x1", 1, [128, 64]),
        by_build(
            ("128x64x64, cluster: 2x1", 2, [256, 64]),
            ("48x80x64", 1, [48, 80]),
        ),
        ("16x64x64, cluster: 1x1", 1, [16, 64]),
        by_build(
            ("16x64x64, cluster: 1x2", 2, [16, 128]),
            ("32x128x64, stages: 2", 1, [32, 128]),
        ),
    ];
    tilings
        .into_par_iter()
        .for_each(|(tiling, ctas, [rows, columns])| {
            let subject = Subject::new(&format!(
                "precision: bf16, tile: {tiling}, reduction: stream_k"
            ));
            let wave = machine.resident_clusters(ctas);
            for tiles in [wave, wave + 1, 3 * wave - 1] {
                let case = Case::new(shape(rows - 5, tiles * columns - 8, 9 * TILE_K + 7));
                subject.run(case.data(Data::Integers));
            }
            subject.verify(Case::new(shape(rows + 5, 136, 21 * TILE_K + 7)));
            for k in [1, 3 * TILE_K, 17 * TILE_K + 1] {
                subject.verify_exactly(Case::new(shape(5, 24, k)).data(Data::Ones));
            }
        });
}

#[test]
fn more_items_than_ctas() {
    let cluster = by_build("2x1", "1x1");
    available(&REDUCTIONS).par_iter().for_each(|reduction| {
        let subject = Subject::new(&format!(
            "precision: bf16, {WIDE}, cluster: {cluster}, reduction: {reduction}"
        ));
        subject.run(Case::new(subject.busy_shape(5 * TILE_K + 8)).data(Data::Integers));
    });
}

#[test]
fn empty_sides_and_odd_placements() {
    let odd = Placement {
        offset: 1,
        padding: 2,
    };
    split_declarations("f16", &REDUCTIONS)
        .par_iter()
        .for_each(|declaration| {
            let subject = Subject::new(declaration);
            for (m, n, k) in [
                (0, 8, 300),
                (8, 0, 300),
                (0, 0, 0),
                (1, 1, 0),
                (130, 200, 0),
            ] {
                subject.verify(Case::new(shape(m, n, k)));
            }
            subject.verify(Case::new(shape(19, 131, 333)).all(odd));
        });
}

/// These integers have partial sums that bf16 cannot hold, and only the exact sum passes.
#[test]
fn heavy_partial_sums_stay_f32() {
    let device = device();
    let mut declarations = split_declarations("bf16", &REDUCTIONS);
    declarations.push("precision: bf16".to_owned());
    let kernels: Vec<_> = declarations.iter().map(|it| load(&device, it)).collect();
    let n = if device.is_simulator() { 128 } else { 4096 };
    let case = Case::new(shape(64, n, 14_336)).data(Data::Integers);
    let trial = Trial::new(&device, kernels[0].spec(), &case).unwrap();
    let verdicts = trial.check_each(&Vec::from_iter(&kernels), &Cpu).unwrap();
    for (kernel, verdict) in kernels.iter().zip(verdicts) {
        verdict.unwrap_or_else(|error| panic!("{kernel:?}: {error}"));
    }
}

/// A driver older than CUDA 12.7 gets this form. Without its comment, no loader restricts the fence.
#[test]
#[allow(unsafe_code)]
fn hopper_clusters_reduce_with_the_full_fence() {
    let device = device().with_arch("sm_90a").unwrap();
    for tile in [WIDE, SKINNY] {
        let text = format!("precision: bf16, {tile}, reduction: cluster(4), arch: sm_90a");
        let spec: Spec = text.parse().unwrap();
        let modules = spec.modules().unwrap();
        let uncommented = |it: &gemm_runtime::Module| it.ptx().replace("// Only", "// only");
        let texts: Vec<_> = modules.iter().map(uncommented).collect();
        assert!(texts[0].contains("barrier.cluster.arrive.release"));
        assert_eq!(gemm_dsl::restrict_cluster_fences(&texts[0]), None);
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        // SAFETY: only a comment differs.
        let kernel = unsafe { Kernel::load_with_ptx(&device, &spec, &texts) }.unwrap();
        let case = Case::new(shape(130, 200, 1000)).data(Data::Integers);
        gemm_check::check(&device, &kernel, &case).unwrap();
    }
}
