//! A plain loop stands in for the kernel, and each test gives it one fault.

use gemm_dsl::{Major, Shape};
use gemm_runtime::{Buffer, bf16};

use super::*;
use crate::error::Mismatch;
use crate::inputs::GUARD_LEN;
use crate::inputs::case::{Data, Placement};
use crate::memory::scalar::Scalar;

const SHAPE: Shape = Shape {
    m: 9,
    n: 20,
    k: 300,
};

fn trial(case: Case, a_major: Major, b_major: Major) -> Trial {
    let spec = format!("precision: f16 -> bf16, layout: {a_major} * {b_major}");
    Trial::new(&Device::simulator(), &spec.parse().unwrap(), &case).unwrap()
}

fn padded(data: Data) -> Trial {
    let case = Case::new(SHAPE).data(data).out(Placement {
        offset: 3,
        padding: 4,
    });
    trial(case, Major::Row, Major::Col)
}

/// The output's whole memory after a kernel that sums the first `terms` products in f32.
fn multiply(trial: &Trial, terms: usize) -> Vec<bf16> {
    let [a, b] = [&trial.host.a, &trial.host.b].map(|input| input.matrix().unwrap());
    let mut memory = vec![bf16::POISON; trial.host.out.end() + GUARD_LEN];
    for row in 0..trial.host.out.rows {
        for col in 0..trial.host.out.cols {
            let sum = (0..terms)
                .map(|i| (a.get(row, i) * b.get(i, col)) as f32)
                .sum();
            memory[trial.host.out.index(row, col)] = bf16::from_f32(sum);
        }
    }
    memory
}

fn verdict(
    trial: &Trial,
    memory: &[bf16],
    launched: gemm_runtime::Result<()>,
) -> Result<Outcome, CheckError> {
    let mut outputs = trial.host.blank_outputs()?;
    outputs.0[0].1 = HostMemory::from_slice(memory)?;
    let run = trial.inspect(outputs, launched);
    trial
        .judge(vec![run], trial.host.tolerance, &Cpu)?
        .remove(0)
}

fn mismatches(trial: &Trial, memory: &[bf16]) -> (usize, Vec<Mismatch>) {
    match verdict(trial, memory, Ok(())) {
        Err(CheckError::Wrong { count, first, .. }) => (count, first),
        other => panic!("expected wrong elements, got {other:?}"),
    }
}

fn refusal() -> gemm_runtime::Result<()> {
    Buffer::from_slice(&Device::simulator(), 2, 2, &[0.0f32]).map(drop)
}

#[test]
fn a_right_kernel_passes_in_every_layout() {
    for a_major in [Major::Row, Major::Col] {
        for b_major in [Major::Row, Major::Col] {
            for data in [Data::Normal, Data::Integers, Data::Ones] {
                let trial = trial(Case::new(SHAPE).data(data), a_major, b_major);
                let worst = verdict(&trial, &multiply(&trial, 300), Ok(()))
                    .unwrap()
                    .worst_error;
                let expected = if data == Data::Normal {
                    0.3..=1.0
                } else {
                    0.0..=0.0
                };
                assert!(expected.contains(&worst), "{data}: {worst}");
            }
        }
    }
}

#[test]
fn empty_shapes_pass() {
    for (m, n, k) in [(0, 8, 8), (8, 0, 8), (8, 8, 0), (0, 0, 0)] {
        let trial = trial(Case::new(Shape { m, n, k }), Major::Col, Major::Col);
        let outcome = verdict(&trial, &multiply(&trial, k as usize), Ok(())).unwrap();
        assert_eq!(outcome.worst_error, 0.0);
    }
}

#[test]
fn one_wrong_element_is_caught() {
    let trial = padded(Data::Normal);
    let mut memory = multiply(&trial, 300);
    memory[trial.host.out.index(8, 19)] += bf16::ONE;
    let (count, first) = mismatches(&trial, &memory);
    assert_eq!((count, first[0].row, first[0].col), (1, 8, 19));
}

#[test]
fn a_wrong_element_in_a_later_band_is_caught() {
    let case = Case::new(Shape {
        m: 2100,
        n: 2048,
        k: 1,
    })
    .data(Data::Integers);
    let trial = trial(case, Major::Col, Major::Row);
    let mut memory = multiply(&trial, 1);
    memory[trial.host.out.index(2099, 5)] = bf16::ZERO;
    let (count, first) = mismatches(&trial, &memory);
    assert_eq!((count, first[0].row, first[0].col), (1, 2099, 5));
}

#[test]
fn integers_catch_a_lost_term() {
    let trial = padded(Data::Integers);
    let (count, first) = mismatches(&trial, &multiply(&trial, 299));
    assert!(count > 9 * 20 * 3 / 4, "{count}");
    assert_eq!(first.len(), EXAMPLES);
}

#[test]
fn every_bound_catches_a_lost_block_and_a_misplaced_scale() {
    for declaration in [
        "e4m3, scaling: rowwise, accumulate: fast",
        "e5m2, scaling: block_1x128_1x128",
        "e4m3, scaling: mxfp8, scale_layout: swizzled",
        "e2m1, scaling: nvfp4",
    ] {
        let spec = format!("precision: {declaration}").parse().unwrap();
        for data in [Data::Normal, Data::Integers] {
            let case = Case::new(Shape { k: 2048, ..SHAPE }).data(data);
            let right = Trial::new(&Device::simulator(), &spec, &case).unwrap();
            verdict(&right, &multiply(&right, 2048), Ok(())).unwrap();
            assert!(mismatches(&right, &multiply(&right, 2048 - 128)).0 > 9 * 20 / 4);

            let mut inputs = right.host.clone();
            let scales = inputs.b.scales.as_mut().unwrap();
            let (old, grid) = (scales.memory.clone(), scales.grid);
            scales.fill_with(|row, col| old.get(grid.index(row ^ 1, col)) as f32);
            let shifted = Trial::of(&right.device, inputs);
            assert!(mismatches(&right, &multiply(&shifted.unwrap(), 2048)).0 > 9 * 20 / 2);
        }
    }
}

#[test]
fn an_unwritten_element_is_named() {
    let trial = padded(Data::Ones);
    let mut memory = multiply(&trial, 300);
    memory[trial.host.out.index(2, 7)] = bf16::POISON;
    assert_eq!(
        verdict(&trial, &memory, Ok(())).unwrap_err().to_string(),
        "1 of 180 elements are wrong:\n  row 2, column 7: never written, expected exactly 300.0"
    );
}

#[test]
fn writes_to_guards_and_padding_are_caught_even_if_nan() {
    let trial = padded(Data::Normal);
    let mut memory = multiply(&trial, 300);
    for index in [
        trial.host.out.start - 1,
        trial.host.out.index(4, 20),
        trial.host.out.index(9, 0),
    ] {
        memory[index] = bf16::NAN;
    }
    assert_eq!(
        verdict(&trial, &memory, Ok(())).unwrap_err().to_string(),
        "3 elements outside the output were overwritten:\n  \
         1 before the first element\n  row 4, column 20\n  row 9, column 0"
    );
}

#[test]
fn a_refused_launch_must_write_nothing() {
    let trial = padded(Data::Normal);
    let mut memory = vec![bf16::POISON; trial.host.out.end() + GUARD_LEN];
    assert!(matches!(
        verdict(&trial, &memory, refusal()),
        Err(CheckError::Launch(_))
    ));
    memory[trial.host.out.start] = bf16::ZERO;
    assert!(matches!(
        verdict(&trial, &memory, refusal()),
        Err(CheckError::FailedAfterWriting(_))
    ));
}

#[test]
fn the_hash_follows_the_values_and_not_their_placement() {
    let hash = |case| {
        let trial = trial(case, Major::Row, Major::Col);
        verdict(&trial, &multiply(&trial, 300), Ok(()))
            .unwrap()
            .hash
    };
    let (case, moved) = (
        Case::new(SHAPE),
        Placement {
            offset: 5,
            padding: 11,
        },
    );
    assert_eq!(hash(case), hash(case.a(moved).b(moved).out(moved)));
    assert_ne!(hash(case), hash(case.seed(1)));
}
