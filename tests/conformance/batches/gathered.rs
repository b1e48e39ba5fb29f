//! `gather: a`. Each list has repeats, and indices outside `a` on either side.

use gemm_check::{
    ActOrder, Argument, Batch, Case, Data, Gather, Placement, Position, ScalePlacement, Stacking,
};
use gemm_runtime::tools::SpecExt;
use gemm_runtime::{Args, Buffer, Matmul, bf16, gemm_kernel};
use gemm_test_support::builds::by_build;
use gemm_test_support::sample::poisoned;

use crate::harness::{Subject, assert_refuses, device, load, shape};
use crate::routes::closures::{EVERY_INPUT, GATED};
use crate::routes::{
    EVERY_REDUCTION, cross, every_route, for_each, with_each_closure, with_each_reduction,
    with_each_tile,
};

const MODES: [&str; 3] = ["single", "strided", "grouped"];

fn gathering(modes: &[&str], recipes: &[impl AsRef<str>]) -> Vec<String> {
    cross(recipes, ", gather: a, batch: ", modes)
}

fn from_rows(count: u32) -> Gather {
    Gather {
        source_rows: Some(count),
        ..Gather::default()
    }
}

/// More rows than `a` has. As groups they start nowhere aligned, and leave two rows over.
fn uneven(subject: &Subject, n: u32, k: u32) -> Case {
    let case = Case::new(subject.whole_bytes(shape(150, n, k)));
    let case = case.gather(from_rows(37));
    match subject.kernel.spec().declared().batch {
        Batch::Single => case,
        _ => case.group_ends(&[1, 1, 148]),
    }
}

#[test]
fn every_recipe_with_its_scales() {
    let mut recipes = every_route();
    recipes.extend([
        "e4m3, scaling: tensorwise",
        "e4m3, scaling: block_128x128_1x128",
        "e4m3 * bf16, scaling: row * none",
        "f16, layout: row * row",
        "i8, scaling: rowwise",
        "i8 -> i32",
        "bf16 * e2m1, scaling: none * mx, layout: row * packed",
    ]);
    let mut recipes = with_each_tile(&recipes);
    // Packed weights whose accumulators are promoted have no registers for the usual portable tile.
    let promoted = [
        "e4m3, scaling: block_1x128_128x128, layout: row * packed",
        "e4m3 * i4, scaling: row * group_128",
    ];
    let tiles = [by_build("128x128x128", "64x128x128"), "16x64x128"];
    recipes.extend(cross(&promoted, ", tile: ", &tiles));
    let recipes = cross(&recipes, ", ", &["reduction: none"]);
    for_each(&gathering(&["grouped"], &recipes), |subject| {
        subject.verify_exactly(uneven(subject, 72, 138).data(Data::Integers));
        subject.run(uneven(subject, 24, 266));
    });
}

#[test]
fn every_choice_of_auto_in_every_mode() {
    let recipes = [
        "bf16",
        "e4m3, scaling: block_1x128_128x128",
        "bf16 * i4, scaling: none * group_128",
    ];
    let mut recipes = gathering(&["grouped"], &recipes);
    recipes.extend(gathering(&["single"], &["bf16", "f64"]));
    recipes.extend(gathering(&["strided"], &["f32", "i8, scaling: rowwise"]));
    for_each(&recipes, |subject| {
        subject.run_every_choice(uneven(subject, 40, 267).data(Data::Integers));
    });
}

#[test]
fn every_reduction_and_input() {
    let recipes = with_each_reduction(&["bf16", "i8, scaling: rowwise"], &EVERY_REDUCTION);
    let mut recipes = with_each_closure(&recipes, &[EVERY_INPUT]);
    recipes.extend(with_each_closure(&["bf16, reduction: none"], &[GATED]));
    for_each(
        &with_each_tile(&gathering(&["grouped"], &recipes)),
        |subject| {
            subject.verify_exactly(uneven(subject, 24, 4 * 128 + 42).data(Data::Integers));
        },
    );
}

#[test]
fn tiles_of_every_swizzle_and_cluster() {
    let kernels = by_build(
        &[
            "tile: 8x64x16",
            "tile: 24x64x32",
            "tile: 72x128x48",
            "tile: 192x64x64, cluster: 2x1",
            "tile: 256x32x128, cluster: 2x2",
        ][..],
        &["tile: 16x16x16", "tile: 48x80x32", "tile: 256x32x48"],
    );
    let recipes = cross(&["bf16, reduction: none"], ", ", kernels);
    for_each(&gathering(&["single"], &recipes), |subject| {
        let case = Case::new(shape(530, 72, 141)).gather(from_rows(600));
        subject.verify_exactly(case.data(Data::Integers));
    });
}

#[test]
fn any_number_of_rows_at_any_place() {
    let recipes = [
        "bf16, reduction: none",
        "e4m3, scaling: block_1x128_128x128, reduction: none",
    ];
    for_each(&with_each_tile(&gathering(&MODES, &recipes)), |subject| {
        let case = |m, k| Case::new(shape(m, 24, k)).batches(2).data(Data::Integers);
        for (m, k, rows) in [(9, 70, 0), (9, 70, 1), (1, 70, 300), (0, 70, 5), (9, 0, 5)] {
            subject.verify_exactly(case(m, k).gather(from_rows(rows)));
        }
        let case = case(21, 139).gather(from_rows(8));
        let (offset, padding) = (1, 2);
        let scales = ScalePlacement {
            gap: 2,
            ..ScalePlacement::default()
        };
        subject.verify_exactly(case.all(Placement { offset, padding }).scales(scales));
        for argument in [Argument::A, Argument::Inputs] {
            subject.verify_exactly(case.stack(argument, Stacking::Shared));
        }
    });
}

#[test]
fn act_order_may_differ_between_the_experts_of_a_row() {
    let recipes = [
        "f16 * u4, scaling: none * group_32<f16>",
        "e4m3 * i4, scaling: row * group_128",
    ];
    for_each(&gathering(&MODES, &recipes), |subject| {
        for order in [ActOrder::Shared, ActOrder::PerBatch] {
            let case = Case::new(shape(40, 24, 256)).batches(3).act_order(order);
            subject.verify_exactly(case.gather(from_rows(11)).data(Data::Integers));
        }
    });
}

#[test]
fn a_row_outside_is_zeros_whatever_the_others_hold() {
    let recipes = [
        "bf16",
        "e4m3, scaling: block_1x128_128x128",
        "e4m3, scaling: rowwise",
        "i8, scaling: rowwise",
    ];
    for_each(
        &with_each_tile(&gathering(&["single"], &recipes)),
        |subject| {
            let case = Case::new(shape(20, 24, 200)).gather(from_rows(3));
            subject.run_edited(case, |inputs| {
                let indices = [-1.0, 3.0, i32::MAX as f32, i32::MIN as f32];
                inputs
                    .gather
                    .as_mut()
                    .unwrap()
                    .fill_with(|row, _| indices[row % 4]);
                inputs.a.memory.bytes_mut().fill(0xff);
                inputs
                    .a
                    .scales
                    .iter_mut()
                    .for_each(|it| it.fill_with(|_, _| f32::NAN));
            });
        },
    );
}

#[test]
fn a_row_has_the_same_bits_wherever_it_is_listed() {
    let recipes = [
        "bf16 -> f32",
        "bf16 * e2m1 -> f32, scaling: none * mx, layout: row * packed",
    ];
    let recipes = cross(&recipes, ", ", &["determinism: batch_invariant"]);
    for_each(&gathering(&["grouped"], &recipes), |subject| {
        let last_row = |m: u32, ends| {
            let case = Case::new(shape(m, 40, 288))
                .group_ends(ends)
                .gather(from_rows(5));
            let case = case.stack_all(Stacking::Shared);
            let hashes = subject.run_every_choice(case);
            assert!(hashes.iter().all(|hash| *hash == hashes[0]));
            let mut inputs = subject.trial(case).inputs().clone();
            let (batch, row) = (ends.len() - 1, m as usize - 1);
            inputs.gather.as_mut().unwrap().set(row, 0, 2.0);
            let trial = gemm_check::Trial::of(&subject.device, inputs).unwrap();
            let out = trial.output(&subject.kernel).unwrap();
            let bits = |col| {
                out.get(trial.inputs().out_index(Position { batch, row, col }))
                    .to_bits()
            };
            Vec::from_iter((0..40).map(bits))
        };
        assert_eq!(last_row(1, &[1]), last_row(70, &[3, 70]));
    });
}

gemm_kernel! {
    struct Picked { precision: bf16 -> f32, gather: a, tile: 16x64x64, reduction: none }
}

#[test]
fn through_the_macro_and_matmul() {
    let device = device();
    let values = Vec::from_iter((0..24).map(|index| bf16::from_f32((index / 8 + 1) as f32)));
    let x = Buffer::from_slice(&device, 3, 8, &values).unwrap();
    let w = Buffer::from_slice(&device, 1, 8, &[bf16::ONE; 8]).unwrap();
    let list = Buffer::from_slice(&device, 1, 4, &[2, -1, 0, 2]).unwrap();
    let mut y = poisoned(&device, 4, 1);
    let args = PickedArgs {
        a: x.view(),
        b: w.view().t(),
        gather: list.view(),
        out: y.view_mut(),
    };
    Picked::load_lazy(&device)
        .unwrap()
        .launch(&device, args)
        .unwrap();
    assert_eq!(y.to_vec().unwrap(), [24.0, 0.0, 8.0, 24.0]);

    let mut y = poisoned(&device, 4, 1);
    let args = Args::new(x.view(), w.view().t(), y.view_mut()).gather(list.view());
    Matmul::new(&device).launch(&device, args).unwrap();
    assert_eq!(y.to_vec().unwrap(), [24.0, 0.0, 8.0, 24.0]);
}

#[test]
fn a_list_that_does_not_fit_is_refused() {
    let device = device();
    let x = Buffer::<bf16>::zeros(&device, 4, 8).unwrap();
    let list = |rows, cols| Some(Buffer::<i32>::zeros(&device, rows, cols).unwrap());
    for (keys, list, culprit, says) in [
        ("gather: a", None, "gather", "missing"),
        (
            "gather: a",
            list(2, 2),
            "gather",
            "a vector with an i32 for each row",
        ),
        ("gather: a", list(1, 5), "out", "`gather` lists 5 rows"),
        ("gather: none", list(1, 4), "gather", "has no `gather: a`"),
    ] {
        let kernel = load(
            &device,
            &format!("precision: bf16 -> f32, tile: 16x64x64, {keys}"),
        );
        let mut y = poisoned(&device, 4, 4);
        let mut args = Args::new(x.view(), x.view().t(), y.view_mut());
        if let Some(list) = &list {
            args = args.gather(list.view());
        }
        assert_refuses(kernel.launch(&device, args), &y, culprit, says);
    }
}
