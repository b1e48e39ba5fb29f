//! Strided and grouped batches, `batch_invariant`, and the workspace that act-order takes.

use gemm_check::{ActOrder, Argument, Case, Data, Inputs, Position, Stacking};

use super::{FEW, FOLDED, PROMOTED, case, in_each_order, kernels, verify_kernels};
use crate::harness::Subject;
use crate::routes::{cross, for_each};

/// Between them they have every part that packed weights hold for each batch.
const RECIPES: [&str; 5] = [
    FOLDED,
    PROMOTED,
    "f16 * u8 -> f32, scaling: none * row",
    "bf16 * q6_k -> f32",
    "bf16 * e2m1 -> f32, scaling: none * nvfp4, scale_layout: swizzled, layout: row * packed",
];

#[test]
fn strided_batches_however_they_are_stacked() {
    for_each(&cross(&RECIPES, ", batch: ", &["strided"]), |subject| {
        let case = case(subject, 11, 40, 330).batches(3).data(Data::Integers);
        verify_kernels(subject, case, FEW);
        let stacked = [
            case.stack_all(Stacking::Apart { gap: 3 }),
            case.stack_all(Stacking::Interleaved),
            case.stack(Argument::A, Stacking::Shared),
            case.stack(Argument::B, Stacking::Shared),
            case.stack(Argument::B, Stacking::Repeated),
            case.stack(Argument::ScaleB, Stacking::Shared),
            case.batches(0),
        ];
        for case in stacked
            .into_iter()
            .flat_map(|it| in_each_order(subject, it))
        {
            subject.run(case);
        }
        subject.verify(case.act_order(ActOrder::Shared));
    });
}

#[test]
fn groups_of_any_size_and_idle_experts_full_of_nan() {
    const ENDS: &[i32] = &[0, 1, 1, 20, 90];
    let poison = |inputs: &mut Inputs| {
        let b = &mut inputs.b;
        for idle in [0, 2] {
            let frame = b.frame.batch(idle);
            b.memory.bytes_mut()[frame.start..frame.end()].fill(0xFF);
            for scales in [&mut b.scales, &mut b.global_scale].into_iter().flatten() {
                let grid = scales.grid.batch(idle);
                (grid.start..grid.end()).for_each(|at| scales.memory.set(at, f32::NAN));
            }
        }
        let a = &mut inputs.a;
        (a.frame.index(90, 0)..a.frame.end()).for_each(|at| a.memory.set(at, f32::NAN));
    };
    for_each(&cross(&RECIPES, ", batch: ", &["grouped"]), |subject| {
        let case = case(subject, 93, 40, 330).group_ends(ENDS);
        verify_kernels(subject, case, FEW);
        let shared = [
            case.act_order(ActOrder::Shared),
            case.stack(Argument::B, Stacking::Shared),
            case.stack(Argument::ScaleA, Stacking::Shared),
            case.group_ends(&[7, -1, 200, 201]),
            case.group_ends(&[0, 0]),
        ];
        for case in shared.into_iter().flat_map(|it| in_each_order(subject, it)) {
            subject.run(case.data(Data::Integers));
        }
        for case in in_each_order(subject, case) {
            assert_eq!(subject.run_edited(case, poison), subject.run(case));
        }
    });
}

/// The bits of the first rows, which every kernel and split agrees on.
fn first_rows(subject: &Subject, case: Case) -> Vec<u64> {
    let mut hashes = subject.run_choices(case, &kernels(subject, case, FEW));
    hashes.dedup();
    assert_eq!(hashes.len(), 1, "{:?}, {case:?}", subject.kernel);
    let trial = subject.trial(case);
    let out = trial.output(&subject.kernel).unwrap();
    let at = |index: usize| Position {
        batch: 0,
        row: index / 40,
        col: index % 40,
    };
    let bits = |index| out.get(trial.inputs().out_index(at(index))).to_bits();
    (0..3 * 40).map(bits).collect()
}

#[test]
fn batch_invariant_rows_do_not_depend_on_m() {
    let recipes = [
        FOLDED.to_owned(),
        format!("{PROMOTED}, batch: grouped"),
        "f16 * q4_k -> f32, reduction: two_phase".to_owned(),
    ];
    for_each(
        &cross(&recipes, ", determinism: ", &["batch_invariant"]),
        |subject| {
            let [few, many] = [(3, &[3, 3]), (70, &[41, 70])].map(|(m, ends)| {
                let cases = in_each_order(subject, case(subject, m, 40, 1100).group_ends(ends));
                Vec::from_iter(cases.into_iter().map(|it| first_rows(subject, it)))
            });
            assert!(few == many, "{:?}", subject.kernel);
        },
    );
}

#[test]
fn the_workspace_bound_covers_the_sorted_a_at_every_smaller_m() {
    let keys = [
        "batch: single",
        "batch: strided, layout: col * packed",
        "batch: grouped",
    ];
    for_each(&cross(&[FOLDED, PROMOTED], ", ", &keys), |subject| {
        let Subject { device, kernel, .. } = subject;
        let sizes = |m| {
            let case = case(subject, m, 16, 522)
                .batches(3)
                .act_order(ActOrder::PerBatch);
            let host = Inputs::of(kernel.spec(), &case).unwrap();
            let inputs = host.upload(device).unwrap();
            let packed = inputs.pack(device, kernel).unwrap();
            let mut out = host.blank_output().unwrap().upload(device).unwrap();
            let args = inputs.args_with(packed.as_ref(), out.view_mut(host.out).unwrap());
            let args = args.unwrap();
            [
                kernel.workspace_bytes(&args),
                kernel.max_workspace_bytes(&args, 300),
            ]
            .map(Result::unwrap)
        };
        let sizes = [1, 16, 17, 129, 299, 300].map(sizes);
        let most = sizes.iter().map(|[needed, _]| *needed).max().unwrap();
        assert!(
            most >= 300 * 522 && sizes.iter().all(|[_, bound]| *bound >= most),
            "{kernel:?}: {sizes:?}"
        );
    });
}
