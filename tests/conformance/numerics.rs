//! Rounding and special values.

use gemm_runtime::{Args, Buffer, bf16, f16};

use crate::harness::{device, load};

/// The dot product of each row with ones.
fn row_sums(rows: &[[f32; 8]]) -> Vec<f32> {
    let device = device();
    let kernel = load(&device, "precision: bf16 -> f16");
    let values: Vec<_> = rows
        .iter()
        .flatten()
        .map(|&value| bf16::from_f32(value))
        .collect();
    let a = Buffer::from_slice(&device, rows.len(), 8, &values).unwrap();
    let b = Buffer::from_slice(&device, 8, 8, &[bf16::ONE; 64]).unwrap();
    let mut out =
        Buffer::from_slice(&device, rows.len(), 8, &vec![f16::ONE; values.len()]).unwrap();
    kernel
        .launch(&device, Args::new(a.view(), b.view().t(), out.view_mut()))
        .unwrap();
    out.to_vec()
        .unwrap()
        .chunks(8)
        .map(|row| row[7].to_f32())
        .collect()
}

fn padded(terms: &[f32]) -> [f32; 8] {
    std::array::from_fn(|index| terms.get(index).copied().unwrap_or(0.0))
}

#[test]
fn the_output_is_rounded_once_to_nearest_even() {
    let rows = [
        &[2048.0, 1.0][..],
        &[2048.0, 3.0],
        &[2048.0, 1.0, 0.25],
        &[2.0_f32.powi(-24)],
    ];
    assert_eq!(
        row_sums(&rows.map(padded)),
        [2048.0, 2052.0, 2050.0, 2.0_f32.powi(-24)]
    );
}

#[test]
fn overflow_is_infinite_and_nan_stays_in_its_row() {
    let (huge, infinite) = (65_536.0, f32::INFINITY);
    let rows = [
        &[huge][..],
        &[-huge],
        &[huge, -huge, 2.0],
        &[f32::NAN],
        &[infinite, -infinite],
        &[5.0],
    ];
    let sums = row_sums(&rows.map(padded));
    assert_eq!(
        [sums[0], sums[1], sums[2], sums[5]],
        [infinite, -infinite, 2.0, 5.0]
    );
    assert!(sums[3].is_nan() && sums[4].is_nan());
}
