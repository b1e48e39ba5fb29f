//! What the bits of each output may depend on. The data are N(0,1), so any other order of sums shows.

use gemm_check::{Batch, Stacking};
use gemm_test_support::builds::available;

use super::*;
use crate::routes::cross;

#[test]
fn heavy_repeated_launches_give_the_same_bits() {
    let reductions = available(&["none", "cluster(4)", "two_phase(4)", "stream_k"]);
    let keys = cross(&[""], ", reduction: ", &reductions);
    for_each_tile(&[REDUCTIONS, MIXTURE], BF16, &keys, |subject| {
        // Each launch on the simulator has a seed of its own.
        let (launches, case) = match subject.device.is_simulator() {
            true => (3, case(subject, 20, 139, 200)),
            false => (30, case(subject, 300, 2100, 1000)),
        };
        let trial = subject.trial(case.data(Data::Normal));
        let bytes = || {
            let outputs = trial.outputs(&subject.kernel).unwrap().0.into_iter();
            Vec::from_iter(outputs.map(|(_, memory)| memory.bytes().to_vec()))
        };
        let first = bytes();
        for launch in 1..launches {
            assert!(bytes() == first, "{:?}: launch {launch}", subject.kernel);
        }
    });
}

/// The bits that the first three rows of a batch have in each output, once every choice has been
/// checked and has given the same bits in all outputs.
fn first_rows(subject: &Subject, case: Case, batch: usize) -> Vec<u64> {
    let case = case.data(Data::Normal).stack_all(Stacking::Shared);
    let hashes = subject.run_choices(case, &crate::packed::kernels(subject, case, usize::MAX));
    assert!(
        hashes.iter().all(|hash| *hash == hashes[0]),
        "{:?}, {case:?}",
        subject.kernel
    );
    let outputs = subject.trial(case).outputs(&subject.kernel).unwrap();
    let mut bits = Vec::new();
    for (output, memory) in outputs.0.iter().filter(|it| it.0.grid.rows > 1) {
        for (row, col) in (0..3).flat_map(|row| (0..output.grid.cols).map(move |col| (row, col))) {
            bits.push(
                memory
                    .get(output.index(Position { batch, row, col }))
                    .to_bits(),
            );
        }
    }
    bits
}

#[test]
fn under_batch_invariant_a_row_has_the_same_bits_in_every_batch() {
    let invariant =
        |layer: Layer, keys| layer.recipe(BF16, &format!(", determinism: batch_invariant{keys}"));
    let recipes = [
        invariant(NORM, ""),
        invariant(REDUCTIONS, ""),
        invariant(HEADS, ", batch: strided"),
        invariant(REDUCTIONS, ", reduction: two_phase, batch: grouped"),
        invariant(MIXTURE, ", batch: grouped"),
    ];
    for_each(&recipes, |subject| {
        let alone = first_rows(subject, case(subject, 3, 150, 136), 0);
        let among_others = case(subject, 70, 150, 136).group_ends(&[5, 70]);
        let last = usize::from(subject.kernel.spec().declared().batch == Batch::Strided);
        assert!(
            first_rows(subject, among_others, last) == alone,
            "{:?}",
            subject.kernel
        );
    });
}
