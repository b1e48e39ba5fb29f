//! Pieces with every other key, and what stands in for them.

use gemm_check::{Argument, Batch, Case, Cpu, Data, Inputs, Side, Stacking, Trial};
use gemm_dsl::target::Machine;
use gemm_runtime::tools::{KernelExt, RawMemory, SpecExt, machine};
use gemm_runtime::{Args, Buffer, Error, Spec};

use super::TYPES;
use crate::harness::{Subject, shape};
use crate::long::ODD;
use crate::routes::closures::{EVERY_INPUT, GATED};
use crate::routes::{
    EVERY_REDUCTION, LAYOUTS, cross, for_each, with_each_closure, with_each_reduction,
};

/// A number that differs between most declarations, by which they take turns among the kernels.
fn turn(subject: &Subject) -> usize {
    subject
        .kernel
        .spec()
        .to_string()
        .bytes()
        .map(usize::from)
        .sum()
}

/// Checks a launch of `f32` that a NaN in its first row leaves to the FMAs.
fn verify_standby(subject: &Subject, case: Case) {
    let poison = |side, at: [usize; 2], value| match (side, at) {
        (Side::A, [0, 1]) => f32::NAN,
        _ => value,
    };
    verify_inputs(subject, &case, subject.edited(&case, poison));
}

/// Checks a launch of one of the kernels that split.
fn verify_inputs(subject: &Subject, case: &Case, inputs: Inputs) {
    let trial = Trial::of(&subject.device, inputs).unwrap();
    let choice = subject.one_splitting(case, turn(subject));
    let verdicts = trial.check_choices(&subject.kernel, &[choice], &Cpu);
    if let Err(error) = verdicts.unwrap().remove(0) {
        panic!("{:?}, {choice:?}: {error}", subject.kernel);
    }
}

#[test]
fn every_kernel_in_every_layout() {
    for_each(&cross(&TYPES, ", layout: ", &LAYOUTS), |subject| {
        let case = Case::new(shape(133, 70, 75));
        let choices = subject.splitting(case.size());
        subject.run_choices(case.data(Data::Integers), &choices);
        subject.verify_splitting(Case::new(shape(67, 201, 139)).all(ODD), turn(subject));
    });
}

#[test]
fn every_reduction() {
    for_each(&with_each_reduction(&TYPES, &EVERY_REDUCTION), |subject| {
        let case = Case::new(shape(70, 66, 150));
        subject.verify_splitting(case, turn(subject));
        verify_standby(subject, case.all(ODD));
    });
}

/// Those that read `out` show a launch in which both ways run.
#[test]
fn epilogues() {
    let closures = [
        EVERY_INPUT,
        GATED,
        "|acc, out| acc + out",
        "|acc, twice: &mut matrix<f32>, sums: &mut row_sum<f32>| { *twice = acc + acc; *sums = acc; acc }",
    ];
    for_each(&with_each_closure(&TYPES, &closures), |subject| {
        let case = Case::new(shape(70, 76, 43));
        subject.verify_splitting(case, turn(subject));
        verify_standby(subject, case);
    });
}

#[test]
fn further_outputs_of_extreme_values() {
    let closure = "|acc, sums: &mut row_sum| { *sums = acc; acc }";
    for_each(&with_each_closure(&TYPES, &[closure]), |subject| {
        let case = Case::new(shape(70, 76, 43)).data(Data::Integers);
        let mut inputs = Inputs::of(subject.kernel.spec(), &case).unwrap();
        inputs.add_extremes();
        verify_inputs(subject, &case, inputs);
    });
}

#[test]
fn batches_and_groups() {
    let batches = cross(&TYPES, ", batch: ", &["strided", "grouped"]);
    let ways = ["layout: row * col", "layout: col * row", "gather: a"];
    for_each(&cross(&batches, ", ", &ways), |subject| {
        let case = Case::new(shape(86, 72, 43));
        let cases = match subject.kernel.spec().declared().batch {
            Batch::Grouped => [case, case.all(ODD)].map(|it| it.group_ends(&[0, 1, 67, 67, 84])),
            _ => [
                case.batches(2).stack_all(Stacking::Apart { gap: 1 }),
                case.batches(2).stack(Argument::B, Stacking::Shared),
            ],
        };
        for (case, turn) in cases.into_iter().zip(turn(subject)..) {
            subject.verify_splitting(case, 2 * turn);
        }
        verify_standby(subject, cases[0]);
    });
}

/// A vector has 4 rows of f32 and 8 of a piece, and these groups start where the two differ.
#[test]
fn both_ways_start_a_column_major_group_alike() {
    let keys = [
        "reduction: two_phase(2)",
        "reduction: atomic(2)",
        "epilogue: |acc, sums: &mut col_sum| { *sums = acc; acc }",
    ];
    let grouped = cross(&TYPES, ", ", &["layout: col * row, batch: grouped"]);
    for_each(&cross(&grouped, ", ", &keys), |subject| {
        let case = Case::new(shape(150, 72, 75)).group_ends(&[5, 143, 150]);
        let with_fmas = subject.kernel.choices(case.size())[0];
        assert!(!subject.kernel.plan().splits_operands(with_fmas));
        let choices = [with_fmas, subject.one_splitting(&case, turn(subject))];
        subject.run_choices(case.data(Data::Integers), &choices);
    });
}

#[test]
fn with_no_room_for_the_pieces_a_launch_takes_the_fmas() {
    for_each(&TYPES, |Subject { device, kernel, .. }| {
        let size = shape(68, 72, 64);
        let values = Vec::from_iter((0..72 * 64).map(|at| 1.0 / (3 + at) as f32));
        let x = Buffer::from_slice(device, 68, 64, &values[..68 * 64]).unwrap();
        let w = Buffer::from_slice(device, 72, 64, &values).unwrap();
        let launch = |choice, bytes| {
            let mut y = Buffer::<f32>::zeros(device, 68, 72)?;
            let args = Args::new(x.view(), w.view().t(), y.view_mut());
            kernel.launch_choice(device, args, &mut Buffer::zeros(device, 1, bytes)?, choice)?;
            y.to_vec()
        };
        let plan = kernel.plan();
        let mut choices = kernel.choices(size).into_iter();
        let split = choices.find(|it| plan.splits_operands(*it)).unwrap();
        let standby = plan.standby(size.into(), split, machine(device)).unwrap();
        let [with_fmas, with_pieces] = [standby, split].map(|it| launch(it, 1 << 20).unwrap());
        assert_ne!(with_fmas, with_pieces);
        let mut y = Buffer::<f32>::zeros(device, 68, 72).unwrap();
        let args = Args::new(x.view(), w.view().t(), y.view_mut());
        let probed = kernel.launch_choice(device, args, &mut RawMemory::probe(device), split);
        assert!(matches!(probed, Err(Error::Workspace { given: 0, .. })));
        // The fastest FMAs may need room of their own, to split K.
        let substitutes = plan.substitutes(size.into(), split, machine(device));
        assert_eq!(substitutes[0], standby);
        for bytes in [0, 30_000] {
            let first_to_fit = substitutes.iter().find_map(|&it| launch(it, bytes).ok());
            assert_eq!(launch(split, bytes).unwrap(), first_to_fit.unwrap());
        }
    });
}

/// A kernel remembers what it chose for a shape, and must remember the FMAs that stand by too.
#[test]
fn each_launch_of_a_shape_leaves_a_subnormal_to_the_fmas() {
    for_each(&["f32"], |Subject { device, kernel, .. }| {
        let splits = |&side: &u32| {
            let (plan, cube) = (kernel.plan(), shape(side, side, side));
            plan.splits_operands(plan.select(cube, machine(device)))
        };
        let side = (128..=2048).step_by(32).find(splits).unwrap() as usize;
        let matrix = |element: fn(usize, usize) -> f32| {
            let values = Vec::from_iter((0..side * side).map(|at| element(at / side, at % side)));
            Buffer::from_slice(device, side, side, &values).unwrap()
        };
        let x = matrix(|row, k| f32::from_bits((row * 1000 + k + 1) as u32));
        let identity = matrix(|column, k| f32::from(column == k));
        for _ in 0..2 {
            let mut y = matrix(|_, _| f32::NAN);
            let args = Args::new(x.view(), identity.view().t(), y.view_mut());
            kernel.launch(device, args).unwrap();
            assert!(y.to_vec().unwrap() == x.to_vec().unwrap());
        }
    });
}

#[test]
fn auto_splits_only_where_it_may_and_that_pays() {
    let splits = |recipe: &str, shape: &str, machine| {
        let spec: Spec = format!("precision: {recipe}").parse().unwrap();
        let shape: gemm_dsl::Shape = shape.parse().unwrap();
        let plans = spec.builds().plans.iter();
        let each = Vec::from_iter(plans.map(|it| it.splits_operands(it.select(shape, machine))));
        assert!(each.iter().all(|it| *it == each[0]), "{recipe} at {shape}");
        each[0]
    };
    let (large, h100) = ("2048x2048x2048", Machine::H100);
    for recipe in ["f32", "f16x3", "f32, reduction: two_phase"] {
        assert!(splits(recipe, large, h100), "{recipe}");
        for small in [
            "16x4096x4096",
            "4096x64x4096",
            "4096x4096x16",
            "128x128x128",
        ] {
            assert!(!splits(recipe, small, h100), "{recipe} at {small}");
        }
    }
    for stated in ["tile: 128x128x32", "determinism: batch_invariant"] {
        assert!(!splits(&format!("f32, {stated}"), large, h100));
        assert!(splits(&format!("f16x3, {stated}"), "8x8x8", h100));
    }
    for (capability, name, expected) in [
        ([8, 0], "NVIDIA A100-SXM4-80GB", true),
        ([8, 6], "NVIDIA GeForce RTX 3090", false),
        ([8, 9], "NVIDIA L40S", false),
        ([9, 0], "NVIDIA H20-3e", false),
        ([9, 0], "NVIDIA H200", true),
    ] {
        let machine = Machine::new(108, capability, name);
        assert_eq!(
            splits("f32, arch: sm_80", large, machine),
            expected,
            "{name}"
        );
    }
}
