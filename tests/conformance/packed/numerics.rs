//! Values that other libraries have got wrong, with answers that are worked out here.

use gemm_runtime::{Args, Buffer, Device, Kernel, PackArgs, f16};
use gemm_test_support::sample::poisoned;

use crate::harness::{device, load};

/// One row of `x` times the weights.
fn multiply(device: &Device, kernel: &Kernel, x: &[f32], weights: PackArgs<'_>) -> Vec<f32> {
    let w = kernel.pack(device, weights).unwrap();
    let halves = Vec::from_iter(x.iter().map(|&it| f16::from_f32(it)));
    let x = Buffer::from_slice(device, 1, x.len(), &halves).unwrap();
    let mut y = poisoned(device, 1, w.n());
    let args = Args::new(x.view(), w.view(), y.view_mut());
    kernel.launch(device, args).unwrap();
    y.to_vec().unwrap()
}

#[test]
fn a_zero_point_is_subtracted_as_it_is_given() {
    let device = device();
    let kernel = load(
        &device,
        "precision: f16 * u4 -> f32, scaling: none * group_32<f16>",
    );
    let codes = Buffer::from_slice(&device, 4, 1, &[0x09_u8, 0x03, 0x00, 0x0F]).unwrap();
    let zeros = Buffer::from_slice(&device, 4, 1, &[8_u8, 0, 15, 0]).unwrap();
    let scales = Buffer::from_slice(&device, 4, 1, &[f16::ONE; 4]).unwrap();
    let weights = PackArgs::new(codes.view())
        .scale_b(scales.view())
        .zero_b(zeros.view());
    assert_eq!(
        multiply(&device, &kernel, &[1.0, 0.0], weights),
        [1.0, 3.0, -15.0, 15.0]
    );
}

#[test]
fn a_last_group_that_is_short_keeps_its_own_scale_in_any_order() {
    let device = device();
    let kernel = load(
        &device,
        "precision: f16 * i8 -> f32, scaling: none * group_128",
    );
    let codes = Buffer::from_slice(&device, 40, 131, &[1_i8; 40 * 131]).unwrap();
    let scales = Buffer::from_slice(&device, 40, 2, &[1.0_f32, 1024.0].repeat(40)).unwrap();
    let weights = PackArgs::new(codes.view()).scale_b(scales.view());
    let x = Vec::from_iter((0..131).map(|k| if k < 3 { 2.0 } else { 1.0 }));
    assert_eq!(
        multiply(&device, &kernel, &x, weights),
        [131.0 + 3.0 * 1024.0; 40]
    );
    let g_idx = Vec::from_iter((0..131).map(|k| i32::from(k < 3)));
    assert_eq!(
        multiply(&device, &kernel, &x, weights.g_idx(&g_idx)),
        [128.0 + 6.0 * 1024.0; 40]
    );
}

#[test]
fn large_activations_overflow_no_sum_in_f16() {
    let device = device();
    let kernel = load(&device, "precision: f16 * q4_k -> f32");
    // Each weight is d · 1 · 2 − d · 1, so that the codes and the offsets both have large sums.
    let d = f16::from_f32(0.01);
    let multipliers = [[1; 4], [1; 4], [0x11; 4]].concat();
    let block = [&d.to_le_bytes().repeat(2)[..], &multipliers, &[0x22; 128]].concat();
    let block = Buffer::from_slice(&device, 1, 144, &block).unwrap();
    let [y] = multiply(
        &device,
        &kernel,
        &[3000.0; 256],
        PackArgs::new(block.view()),
    )[..] else {
        panic!("there is one column");
    };
    assert!((y - 256.0 * 3000.0 * d.to_f32()).abs() < 0.125, "{y}");
}

#[test]
fn a_nan_or_an_infinity_in_a_stays_in_its_row() {
    super::for_each_format(|subject| {
        for case in super::in_each_order(subject, super::case(subject, 4, 20, 130)) {
            subject.run_edited(case, |inputs| {
                let a = &mut inputs.a;
                a.memory.set(a.frame.index(1, a.frame.cols - 1), f32::NAN);
                if a.memory.dtype().is_16_bit() {
                    a.memory.set(a.frame.index(2, 0), f32::INFINITY);
                }
            });
        }
    });
}
