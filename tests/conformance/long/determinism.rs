//! What the bits of a result may depend on. The data are N(0,1), so any other order of sums shows.

use std::ops::Range;

use gemm_check::{Case, Cpu, Inputs, Trial};

use super::{TYPES, with_each_tile};
use crate::harness::{Subject, kernels_and_splits, shape};
use crate::routes::{cross, for_each, with_each_reduction};

#[test]
fn heavy_repeated_launches_give_the_same_bits() {
    let reductions = ["cluster(4)", "two_phase(4)", "stream_k"];
    let mut recipes = with_each_tile(&with_each_reduction(&TYPES, &reductions));
    recipes.extend(TYPES.map(str::to_owned));
    for_each(&recipes, |subject| {
        // Each launch on the simulator has a seed of its own.
        let (launches, shape) = match subject.device.is_simulator() {
            true => (3, shape(20, 72, 200)),
            false => (100, shape(70, 520, 2000)),
        };
        let (trial, kernel) = (subject.trial(Case::new(shape)), &subject.kernel);
        trial.check(kernel, &Cpu).unwrap();
        let first = trial.output(kernel).unwrap();
        for launch in 1..launches {
            let out = trial.output(kernel).unwrap();
            assert!(out.bytes() == first.bytes(), "{kernel:?}: launch {launch}");
        }
    });
}

/// The bits of the product of some rows, which every choice has given and the reference has passed.
fn product(subject: &Subject, case: Case, rows: Range<usize>) -> Vec<u64> {
    let Subject { device, kernel, .. } = subject;
    let mut inputs = Inputs::of(kernel.spec(), &case).unwrap();
    let a = &mut inputs.a.frame;
    (a.start, a.rows, inputs.out.rows) = (a.index(rows.start, 0), rows.len(), rows.len());
    let (frame, trial) = (inputs.out, Trial::of(device, inputs).unwrap());

    let mut size = case.size();
    size.shape.m = rows.len() as u32;
    let verdicts = trial
        .check_choices(kernel, &kernels_and_splits(kernel, size), &Cpu)
        .unwrap();
    let hashes = Vec::from_iter(verdicts.into_iter().map(|it| it.unwrap().hash));
    assert!(
        hashes.iter().all(|hash| *hash == hashes[0]),
        "{kernel:?}: rows {rows:?}"
    );

    let out = trial.output(kernel).unwrap();
    let bits = |at| {
        out.get(frame.index(at / frame.cols, at % frame.cols))
            .to_bits()
    };
    (0..frame.rows * frame.cols).map(bits).collect()
}

#[test]
fn a_row_has_the_same_bits_in_every_batch() {
    let recipes = cross(&TYPES, ", ", &["determinism: batch_invariant"]);
    let recipes = with_each_reduction(&recipes, &["auto", "cluster", "two_phase"]);
    for_each(&recipes, |subject| {
        let shape = match subject.device.is_simulator() {
            true => shape(140, 24, 267),
            false => shape(1100, 1032, 2058),
        };
        let (case, n) = (Case::new(shape), shape.n as usize);
        let whole = product(subject, case, 0..shape.m as usize);
        for rows in [77..78, 3..20] {
            let expected = &whole[rows.start * n..rows.end * n];
            assert!(
                product(subject, case, rows.clone()) == expected,
                "{:?}: rows {rows:?}",
                subject.kernel
            );
        }
    });
}
