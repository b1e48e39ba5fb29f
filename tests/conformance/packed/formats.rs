//! Every format is right in every kernel, at any size, and wherever its parts were stored.

use gemm_check::{Data, Major, Placement, ScalePlacement};
use gemm_test_support::declarations::setting;

use super::{FEW, case, for_each_format, in_each_order, verify_kernels};
use crate::routes::{cross, for_each};

/// A GPU has to compile each, so there a format takes a few of them, unless `ALL_KERNELS` is 1.
#[test]
fn every_format_in_every_kernel() {
    for_each_format(|subject| {
        let takes_all = subject.device.is_simulator() || setting("ALL_KERNELS", 0) == 1;
        let count = if takes_all { usize::MAX } else { FEW };
        verify_kernels(subject, case(subject, 19, 75, 680), count);
        if !subject.device.is_simulator() {
            verify_kernels(subject, case(subject, 300, 2200, 1100), count);
        }
    });
}

#[test]
fn any_n_and_any_k_that_can_be_stored() {
    for_each_format(|subject| {
        for (m, n, k) in [
            (1, 1, 1),
            (3, 40, 17),
            (2, 17, 127),
            (9, 40, 200),
            (1, 257, 129),
            (5, 9, 0),
            (4, 0, 256),
            (0, 16, 256),
        ] {
            for case in in_each_order(subject, case(subject, m, n, k)) {
                subject.run(case);
                subject.run(case.data(Data::Integers));
            }
        }
    });
}

#[test]
fn stored_weights_and_scales_at_any_offset_and_stride() {
    let odd = |offset, padding| Placement { offset, padding };
    let scattered = ScalePlacement {
        major: Major::Col,
        offset: 3,
        padding: 5,
        gap: 2,
    };
    for_each_format(|subject| {
        let dense = case(subject, 6, 37, 330).all(Placement::default());
        for dense in in_each_order(subject, dense) {
            let placed = dense.a(odd(1, 2)).b(odd(3, 5)).out(odd(1, 0));
            assert_eq!(subject.run(placed.scales(scattered)), subject.run(dense));
        }
    });
}

/// What `FORMATS` leaves out, in one small kernel.
#[test]
fn the_other_pairs_of_types_and_scales() {
    let gguf = [
        "f16 * q4_0",
        "bf16 * q4_1",
        "bf16 * q5_0",
        "f16 * q5_1",
        "f16 * q8_0",
        "f16 * q4_k",
        "bf16 * q5_k",
        "f16 * q6_k",
    ];
    let scaled = [
        "bf16 * u4, scaling: none * row<bf16>",
        "bf16 * u8, scaling: none * group_16<bf16>",
        "f16 * u8, scaling: none * group_32",
        "f16 * i8, scaling: none * group_16<f16>",
        "f16 * i4, scaling: none * tensor",
        "f16 * u8",
        "e4m3 * i4",
        "e4m3 * u4, scaling: row * group_16<f16>",
        "e5m2 * u4, scaling: block_128x128 * group_64<f16>",
        "e4m3 * i4, scaling: row * group_128, accumulate: fast",
        "e4m3 * u4, scaling: mx * group_32",
    ];
    let floats = [
        "bf16 * e2m1",
        "bf16 * e2m1, scaling: none * nvfp4, scale_layout: swizzled",
        "bf16 * e4m3, scaling: none * mx",
        "f16 * e4m3, scaling: none * block_1x128<f16>",
        "e4m3 * e2m1, scaling: row * mx",
        "e4m3 * e5m2, scaling: tensorwise, accumulate: fast",
        "e2m1, scaling: nvfp4",
    ];
    let keys = "tile: 16x64x256, reduction: none";
    let recipes = [
        cross(&gguf, ", ", &[keys]),
        cross(&scaled, ", ", &[keys]),
        cross(&floats, ", layout: row * packed, ", &[keys]),
    ];
    for_each(&recipes.concat(), |subject| {
        for case in in_each_order(subject, case(subject, 18, 135, 330)) {
            subject.verify(case);
        }
    });
}
