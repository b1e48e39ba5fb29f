//! The kernels of `auto` whose width, cluster and stages differ from one launch to the next, and stated
//! tiles that are computed as theirs are.

use std::collections::HashSet;
use std::hash::Hash;

use gemm_check::{Case, Data, Placement};
use gemm_dsl::target::Machine;
use gemm_dsl::{Choice, Outline};
use gemm_runtime::tools::KernelExt;
use rayon::prelude::*;

use crate::harness::{Subject, shape, sm_count};
use crate::routes::closures::{BIAS, EVERY_INPUT, GATED};

/// A launch of a flexible kernel.
struct Launch {
    choice: Choice,
    outline: Outline,
    /// The side of the tile that varies.
    width: u32,
}

impl Launch {
    /// Whatever the output's type, its last TMA store is then narrower than the others.
    fn ends_amid_a_chunk(&self) -> bool {
        !self.width.is_multiple_of(32)
    }
}

/// Checks a launch for each value that `kind` gives any, and counts them. Each has tiles that end inside
/// the output and at its edge, and more K blocks than stages.
fn verify_each<Kind: Hash + Eq>(
    declaration: &str,
    case: impl Fn(Case) -> Case + Sync,
    kind: impl Fn(&Launch) -> Kind,
) -> usize {
    let subject = Subject::hopper(&format!("precision: {declaration}"));
    let (plan, sms) = (subject.kernel.plan(), sm_count(&subject.device));
    let (mut seen, mut runs) = (HashSet::new(), Vec::new());
    let names = Vec::from_iter(plan.kernels.iter().map(|kernel| kernel.name()));
    let several_waves = 70 * sms;
    let sides = (40..=520).step_by(8);
    for (side, across) in sides.flat_map(|side| [70, 270, several_waves].map(|it| (side, it))) {
        for (is_m, [m, n]) in [(true, [side - 3, across]), (false, [across, side - 2])] {
            let size = case(Case::new(shape(m, n, 1024))).size();
            let suffix = if is_m { "flex_m" } else { "flex_n" };
            let applies = |it: &Choice| names[it.kernel()].contains(suffix) && it.splits() <= 3;
            for choice in subject.kernel.choices(size).into_iter().filter(applies) {
                let outline = plan.outline(
                    size,
                    choice,
                    Machine {
                        sms,
                        ..Machine::H100
                    },
                );
                let width = if is_m { outline.tile.m } else { outline.tile.n };
                let launch = Launch {
                    choice,
                    outline,
                    width,
                };
                if side > width && seen.insert((choice.kernel(), kind(&launch))) {
                    runs.push((shape(m, n, outline.stages * outline.tile.k + 16), choice));
                }
            }
        }
    }
    runs.par_iter()
        .enumerate()
        .for_each(|(seed, &(shape, choice))| {
            // TMA can then store to the output.
            let columns = shape.n as usize >> u32::from(plan.spec.is_gated());
            let padding = columns.next_multiple_of(16) - columns;
            let aligned = Case::new(shape).out(Placement { offset: 0, padding });
            subject
                .reseeded(seed as u64)
                .run_choices(case(aligned).data(Data::Integers), &[choice]);
        });
    runs.len()
}

#[test]
fn every_width_of_every_hopper_kernel() {
    assert!(verify_each("bf16", |case| case, |it| it.width) > 70);
}

#[test]
fn every_cluster_of_every_hopper_kernel_in_one_wave_and_in_several() {
    let kind = |it: &Launch| {
        let Outline { cluster, waves, .. } = it.outline;
        (cluster.m, cluster.n, it.choice.splits(), waves > 1.0)
    };
    assert!(verify_each("f16 -> f32", |case| case, kind) > 40);
}

#[test]
fn every_width_and_cluster_of_every_hopper_kernel_that_promotes() {
    let blocks = "e4m3, scaling: block_1x128_128x128";
    assert!(verify_each(blocks, |case| case, |it| it.width) > 15);
    let kind = |it: &Launch| {
        let Outline { cluster, waves, .. } = it.outline;
        (cluster.m, cluster.n, it.choice.splits(), waves > 1.0)
    };
    assert!(verify_each(blocks, |case| case, kind) > 15);
    // Its widths are whole panels, and a K block is half of a block of scales.
    let panels = "bf16 * e4m3, scaling: none * block_128x128, layout: row * row";
    assert!(verify_each(panels, |case| case, |it| it.width) >= 2);
}

#[test]
fn hopper_widths_suit_every_type_layout_and_epilogue() {
    let declarations = [
        "f16 -> e4m3, layout: row * row".to_owned(),
        "bf16 -> e4m3".to_owned(),
        "tf32".to_owned(),
        "e4m3, scaling: tensorwise, accumulate: fast".to_owned(),
        "e4m3 -> f32, scaling: rowwise".to_owned(),
        "e4m3 -> e4m3, scaling: tensorwise".to_owned(),
        format!("e4m3, scaling: block_1x128_128x128, epilogue: {GATED}"),
        format!("bf16 * e2m1, scaling: none * mx, epilogue: {BIAS}"),
        format!("bf16 -> f32, epilogue: {EVERY_INPUT}"),
        format!("bf16, epilogue: {GATED}"),
        format!("bf16 -> e4m3, epilogue: {GATED}"),
        format!("bf16 -> f32, epilogue: {GATED}"),
    ];
    declarations.par_iter().for_each(|declaration| {
        let count = verify_each(declaration, |case| case, Launch::ends_amid_a_chunk);
        assert!(count >= 5, "{declaration}");
    });
    let awkward = |case: Case| {
        case.batches(2).out(Placement {
            offset: 1,
            padding: 3,
        })
    };
    assert!(verify_each("bf16, batch: strided", awkward, Launch::ends_amid_a_chunk) >= 5);
}

#[test]
fn every_hopper_width_of_integer_wgmmas() {
    ["i8, scaling: rowwise", "i8 -> i32"]
        .par_iter()
        .for_each(|declaration| {
            assert!(verify_each(declaration, |case| case, |launch| launch.width) >= 30);
        });
}

#[test]
fn stated_hopper_tiles_whose_rows_are_no_multiple_of_64() {
    let declarations = [
        "bf16, tile: 104x128x64, cluster: 1x4",
        "f16 -> f32, tile: 80x192x32, cluster: 2x1, layout: col * row",
        // Their shares of a multicast start amid the patterns of the narrower swizzles.
        "bf16, tile: 72x128x16, cluster: 1x2",
        "bf16, tile: 72x64x32, cluster: 2x4",
        "bf16, tile: 96x64x16, cluster: 1x4, layout: col * row",
        "bf16, tile: 152x64x64, reduction: cluster(2)",
        "e4m3, scaling: block_128x128_1x128, tile: 72x128x128",
        "i8, scaling: rowwise, tile: 80x128x64, cluster: 1x2",
        "i8 -> i32, tile: 24x64x96",
    ];
    declarations.par_iter().for_each(|declaration| {
        let subject = Subject::hopper(&format!("precision: {declaration}"));
        subject.verify(Case::new(shape(333, 530, 300)));
    });
}
