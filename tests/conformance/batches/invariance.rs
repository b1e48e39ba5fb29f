//! Under `batch_invariant`, a row's bits depend neither on its group nor on its batch.

use gemm_check::{Case, Position, Stacking};

use super::in_mode;
use crate::harness::{Subject, shape};
use crate::routes::{cross, for_each};

fn for_each_invariant(mode: &str, verify: impl Fn(&Subject) + Sync) {
    let recipes = [
        "bf16 -> f32, epilogue: |acc, bias: per_col<f32>| gelu(acc + bias)",
        "bf16 -> f32, reduction: two_phase",
        "e4m3 -> f32, scaling: block_1x128_128x128",
    ];
    for_each(
        &cross(
            &in_mode(mode, &recipes),
            ", ",
            &["determinism: batch_invariant"],
        ),
        verify,
    );
}

/// Every batch and every expert multiplies the same values, and a longer M only adds rows.
fn shared(m: u32) -> Case {
    Case::new(shape(m, 40, 650)).stack_all(Stacking::Shared)
}

/// The bits of the first five rows of a batch, after they have been checked.
fn first_rows(subject: &Subject, case: Case, batch: usize) -> Vec<u64> {
    let hashes = subject.run_every_choice(case);
    assert!(
        hashes.iter().all(|hash| *hash == hashes[0]),
        "{:?}, {case:?}",
        subject.kernel
    );
    let trial = subject.trial(case);
    let out = trial.output(&subject.kernel).unwrap();
    let at = |index: usize| Position {
        batch,
        row: index / 40,
        col: index % 40,
    };
    (0..5 * 40)
        .map(|index| out.get(trial.inputs().out_index(at(index))).to_bits())
        .collect()
}

#[test]
fn whatever_the_groups() {
    for_each_invariant("grouped", |subject| {
        let alone = first_rows(subject, shared(5), 0);
        for case in [shared(5).batches(7), shared(140).group_ends(&[3, 140])] {
            assert!(
                first_rows(subject, case, 0) == alone,
                "{:?}, {case:?}",
                subject.kernel
            );
        }
    });
}

#[test]
fn whatever_the_batches() {
    for_each_invariant("strided", |subject| {
        let alone = first_rows(subject, shared(5), 0);
        for (m, batches) in [(5, 6), (70, 2)] {
            let last = first_rows(subject, shared(m).batches(batches), batches as usize - 1);
            assert!(
                last == alone,
                "{:?}, {batches} batches of {m} rows",
                subject.kernel
            );
        }
    });
}
