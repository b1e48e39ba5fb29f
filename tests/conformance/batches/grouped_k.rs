//! `batch: grouped_k`.

use gemm_check::{Case, Data, Placement, Stacking, Vectors};
use gemm_runtime::{Args, Buffer, bf16};
use gemm_test_support::builds::by_build;
use gemm_test_support::sample::poisoned;

use super::in_mode;
use crate::harness::{Subject, assert_refuses, device, load, shape};
use crate::routes::closures::{EVERY_INPUT, GATED};
use crate::routes::{LAYOUTS, cross, for_each, with_each_closure};

/// Groups of 0, 1, 130, 0, 64, 17 and 0, so that no start is aligned, and 3 of K that nobody takes.
fn uneven(m: u32, n: u32) -> Case {
    Case::new(shape(m, n, 215)).group_ends(&[0, 1, 131, 131, 195, 212, 212])
}

fn for_each_schedule(closures: &[&str], verify: impl Fn(&Subject) + Sync) {
    let kernels = [
        "tile: 128x128x64, cluster: 1x1, reduction: none",
        by_build(
            "tile: 64x64x64, cluster: 2x2, reduction: none",
            "tile: 48x80x32, reduction: none",
        ),
        by_build(
            "tile: 64x32x32, reduction: cluster(4)",
            "tile: 64x32x64, stages: 2, reduction: none",
        ),
        "tile: 16x64x64, reduction: none",
        "tile: 16x64x64, reduction: two_phase(2)",
        "tile: 64x64x64, reduction: atomic(3)",
    ];
    let recipes = in_mode(
        "grouped_k",
        &cross(&["bf16, layout: col * row"], ", ", &kernels),
    );
    for_each(&with_each_closure(&recipes, closures), verify);
}

#[test]
fn groups_of_any_size_under_every_input() {
    for_each_schedule(&["none", EVERY_INPUT, GATED], |subject| {
        subject.verify_exactly(uneven(70, 72).data(Data::Integers).vectors(Vectors::Table));
    });
}

#[test]
fn ends_that_fall_are_negative_or_pass_k() {
    for_each_schedule(&["none"], |subject| {
        for ends in [
            &[][..],
            &[0, 0, 0],
            &[40, 10, 45, 44, 70],
            &[-1, 5, i32::MIN, 20],
            &[i32::MAX, i32::MAX, -7, 71],
        ] {
            let case = Case::new(shape(9, 24, 70)).group_ends(ends);
            subject.verify_exactly(case.data(Data::Integers));
        }
        for (m, k, experts) in [(9, 0, 3), (9, 1, 2), (0, 70, 2), (9, 90, 40)] {
            let case = Case::new(shape(m, 24, k)).batches(experts);
            subject.verify_exactly(case.data(Data::Integers));
        }
    });
}

#[test]
fn a_nan_spoils_only_its_own_group() {
    for_each_schedule(&["none"], |subject| {
        subject.run_edited(uneven(20, 24).data(Data::Integers), |inputs| {
            for k in [0, 212, 213, 214] {
                for row in 0..20 {
                    inputs.a.memory.set(inputs.a.frame.index(row, k), f64::NAN);
                }
                for col in 0..24 {
                    inputs.b.memory.set(inputs.b.frame.index(k, col), f64::NAN);
                }
            }
        });
    });
}

#[test]
fn every_type_layout_and_placement() {
    let recipes = cross(&["f16 -> f32", "f32", "f64"], ", layout: ", &LAYOUTS);
    for_each(&in_mode("grouped_k", &recipes), |subject| {
        subject.verify(uneven(37, 21));
        let (offset, padding) = (1, 2);
        let case = uneven(37, 21).all(Placement { offset, padding });
        subject.verify_exactly(case.stack_all(Stacking::Interleaved).data(Data::Integers));
    });
}

#[test]
fn every_choice_of_auto_adds_to_the_old_gradient() {
    let recipes = [
        "bf16 -> f32, layout: col * row",
        "bf16 -> f32, layout: col * row, determinism: batch_invariant",
    ];
    let recipes = with_each_closure(&recipes, &["|acc, out| acc + out"]);
    for_each(&in_mode("grouped_k", &recipes), |subject| {
        subject.run_every_choice(uneven(136, 72).data(Data::Integers));
    });
}

#[test]
fn each_expert_needs_an_output_and_shares_the_operands() {
    let device = device();
    let kernel = load(
        &device,
        "precision: bf16 -> f32, tile: 64x64x64, batch: grouped_k",
    );
    let ends = Buffer::from_slice(&device, 1, 3, &[1, 2, 8]).unwrap();
    for (of_a, of_out, culprit, says) in [
        (1, 1, "out", "3, since an output cannot be broadcast"),
        (3, 3, "a", "one matrix, which the experts share"),
    ] {
        let x = Buffer::<bf16>::zeros(&device, 4 * of_a, 8).unwrap();
        let w = Buffer::<bf16>::zeros(&device, 4, 8).unwrap();
        let mut y = poisoned(&device, 4 * of_out, 4);
        let (a, out) = (x.view().batched(of_a), y.view_mut().batched(of_out));
        let args = Args::new(a.unwrap(), w.view().t(), out.unwrap()).group_ends(ends.group_ends());
        assert_refuses(kernel.launch(&device, args), &y, culprit, says);
    }
}
