//! Each weight by itself: every code, every scale, and the roundings of decoding.

use gemm_check::{Cpu, DType, Inputs, Scalar, Side, Trial};
use gemm_runtime::tools::SpecExt;
use gemm_runtime::{E8M0, F8E4M3};

use super::{FEW, case, for_each_format, kernels};
use crate::harness::Subject;
use crate::routes::{cross, for_each};
use crate::scaled::codes::{verify_lone_bytes, verify_lone_scales};

const ONE_KERNEL: [&str; 1] = ["layout: row * packed, tile: 16x64x128, reduction: none"];

/// Gives each row of `a` a single 1, so that an output is one weight, and the bound is that of decoding.
fn pick_single_weights(inputs: &mut Inputs) {
    let a = &mut inputs.a;
    for (row, k) in (0..a.frame.rows).flat_map(|row| (0..a.frame.cols).map(move |k| (row, k))) {
        let is_picked = k == row * 37 % a.frame.cols;
        a.memory.set(a.frame.index(row, k), is_picked);
    }
}

#[test]
fn every_kernel_decodes_a_weight_to_the_same_value_within_its_bound() {
    for_each_format(|subject| {
        let Subject { device, kernel, .. } = subject;
        if !kernel.spec().declared().precision.a.is_16_bit() {
            return;
        }
        let case = case(subject, 16, 48, 256);
        let mut inputs = Inputs::of(kernel.spec(), &case).unwrap();
        pick_single_weights(&mut inputs);
        let trial = Trial::of(device, inputs).unwrap();
        let verdicts = trial.check_choices(kernel, &kernels(subject, case, FEW), &Cpu);
        let hash = |verdict: Result<gemm_check::Outcome, _>| {
            verdict
                .unwrap_or_else(|error| panic!("{kernel:?}: {error}"))
                .hash
        };
        let mut hashes = Vec::from_iter(verdicts.unwrap().into_iter().map(hash));
        hashes.dedup();
        assert_eq!(hashes.len(), 1, "{kernel:?}");
    });
}

#[test]
fn every_byte_of_plain_weights() {
    let narrow = ["e4m3", "e5m2", "e2m1", "i4", "u4"];
    let pairs = [
        cross(&["bf16", "f16", "e4m3"], " * ", &narrow),
        cross(&["bf16", "f16"], " * ", &["i8", "u8"]),
    ];
    for_each(
        &cross(&pairs.concat(), " -> f32, ", &ONE_KERNEL),
        |subject| {
            verify_lone_bytes(subject, Side::B, 2 * 256, |line| line as u8, |_| 1.0);
        },
    );
}

#[test]
fn every_code_against_every_zero_point() {
    for_each_format(|subject| {
        let declared = subject.kernel.spec().declared();
        if !(declared.precision.b.has_zeros(declared.scaling[1]) && declared.scaling[1].is_group())
        {
            return;
        }
        let count = 1 << (8 / declared.precision.b.packing());
        let case = case(subject, 2, count, 256).data(gemm_check::Data::Integers);
        subject.run_edited(case, |inputs| {
            let b = &mut inputs.b;
            b.zero_points
                .as_mut()
                .unwrap()
                .fill_with(|row, _| row as f32);
            for (byte, n) in (0..b.frame.rows).flat_map(|k| (0..b.frame.cols).map(move |n| (k, n)))
            {
                // Both nibbles take every value, even where a row has 128 bytes.
                b.memory.bytes_mut()[b.frame.index(byte, n)] = (byte * 37 + n) as u8;
            }
        });
    });
}

#[test]
fn every_byte_that_is_a_scale() {
    let e8m0 = Vec::from_iter((10..=239).map(|byte| E8M0::from_bits(byte).widen()));
    let e4m3 = Vec::from_iter((0..=0xFF).map(|byte| F8E4M3::from_bits(byte).widen()));
    for (weights, scales) in [
        ("e2m1 -> f32, scaling: none * mx", &e8m0),
        ("e5m2 -> f32, scaling: none * mx", &e8m0),
        ("e2m1 -> f32, scaling: none * nvfp4", &e4m3),
    ] {
        let recipes = cross(
            &cross(&["bf16", "f16"], " * ", &[weights]),
            ", ",
            &ONE_KERNEL,
        );
        for_each(&recipes, |subject| {
            verify_lone_scales(subject, Side::B, scales)
        });
    }
}

/// Those of real files are often negative, and may be subnormal. Against f16, a weight must fit f16.
#[test]
fn scales_of_either_sign_and_every_size() {
    for_each_format(|subject| {
        let declared = subject.kernel.spec().declared();
        let (a, b) = (declared.precision.a, declared.precision.b);
        if !b.has_integer_codes() {
            return;
        }
        subject.run_edited(case(subject, 8, 64, 256), |inputs| {
            pick_single_weights(inputs);
            let (frame, bytes) = (inputs.b.frame, inputs.b.memory.bytes_mut());
            let exponents = if a == DType::F16 { 18 } else { 31 };
            for (n, block) in (0..64).zip(std::iter::repeat(b.block())) {
                let Some(block) = block else { break };
                let floats = match b {
                    DType::Q6K => &[208][..],
                    DType::Q4_0 | DType::Q5_0 | DType::Q8_0 => &[0],
                    _ => &[0, 2],
                };
                let row = &mut bytes[frame.index(0, n)..][..frame.rows];
                for block in row.chunks_mut(block.bytes as usize) {
                    for high in floats.iter().map(|first| first + 1) {
                        block[high] = block[high] & 0x83 | ((n % exponents) << 2) as u8;
                    }
                }
            }
            if let Some(scales) = &mut inputs.b.scales {
                let exponents = match scales.memory.dtype() {
                    DType::F16 => -26..6,
                    _ => -64..64,
                };
                let step = exponents.len() as i32 / 32;
                scales.fill_with(|n, group| {
                    let significand = [1.37, -1.91, -1.003][(n + group) % 3];
                    significand * 2_f32.powi(exponents.start + n as i32 / 2 * step)
                });
            }
        });
    });
}
