//! Every code is decoded exactly. Each output here has the terms of a single byte.

use gemm_check::{Case, DType, Data, Input, Inputs, Scalar, Side};
use gemm_runtime::tools::SpecExt;
use gemm_runtime::{E8M0, F8E4M3};

use super::{cross, for_each, with_each_tile};
use crate::harness::{Subject, shape};

const K: u32 = 160;

/// Multiplies ones by `lines` rows of `side`, which are zero but for one byte, `code(row)`.
pub fn verify_lone_bytes(
    subject: &Subject,
    side: Side,
    lines: u32,
    code: impl Fn(usize) -> u8,
    scale: impl Fn(usize) -> f32,
) {
    let edit = |inputs: &mut Inputs| {
        let Input {
            memory,
            frame,
            scales,
            ..
        } = match side {
            Side::A => &mut inputs.a,
            Side::B => &mut inputs.b,
        };
        for line in 0..frame.lines() {
            let bytes = &mut memory.bytes_mut()[frame.start + line * frame.pitch..];
            bytes[..frame.line_len()].fill(0);
            // Each round of the codes puts them in other bytes of their words.
            bytes[(line * 37 + line / 256) % frame.line_len()] = code(line);
        }
        if let Some(scales) = scales {
            scales.fill_with(|row, _| scale(row));
        }
    };
    let shape = side.of([shape(lines, 8, K), shape(3, lines, K)]);
    subject.run_edited(Case::new(shape).data(Data::Ones), edit);
}

fn verify_every_byte(side: Side, recipes: &[String]) {
    for_each(&with_each_tile(recipes), |subject| {
        verify_lone_bytes(subject, side, 4 * 256, |line| line as u8, |_| 1.0);
    });
}

#[test]
fn every_byte_of_b() {
    let narrow = ["e4m3 -> f32", "e5m2 -> f32", "e2m1 -> f32"];
    let plain = cross(&["bf16", "f16", "e4m3"], " * ", &narrow);
    verify_every_byte(Side::B, &plain);
    verify_every_byte(Side::B, &cross(&plain[..6], ", scaling: ", &["none * mx"]));
}

#[test]
fn every_byte_of_a() {
    let others = ["bf16 -> f32", "f16 -> f32", "e5m2 -> f32"];
    verify_every_byte(Side::A, &cross(&["e4m3", "e5m2", "e2m1"], " * ", &others));
}

/// The smallest and the largest value, and two with a full fraction.
fn extremes(subject: &Subject, side: Side) -> [u8; 4] {
    match subject.kernel.spec().declared().operand(side).dtype {
        DType::E4m3 => [0x01, 0x7E, 0x87, 0xBF],
        DType::E5m2 => [0x01, 0x7B, 0x83, 0xBF],
        _ => [0x01, 0x70, 0x0B, 0x90],
    }
}

fn verify_scales(side: Side, recipes: &[impl AsRef<str>], scales: &[f64]) {
    for_each(&with_each_tile(recipes), |subject| {
        verify_lone_scales(subject, side, scales);
    });
}

/// Each of the extremes times each scale.
pub fn verify_lone_scales(subject: &Subject, side: Side, scales: &[f64]) {
    let (codes, lines) = (extremes(subject, side), 4 * scales.len() as u32);
    let scale = |line: usize| scales[line % scales.len()] as f32;
    verify_lone_bytes(
        subject,
        side,
        lines,
        |line| codes[line / scales.len()],
        scale,
    );
}

#[test]
fn every_e8m0_from_10_to_239() {
    let scales = Vec::from_iter((10..=239).map(|byte| E8M0::from_bits(byte).widen()));
    let pairs = cross(&["bf16", "f16"], " * ", &["e4m3", "e5m2", "e2m1"]);
    let weights = cross(&pairs, " -> f32, scaling: ", &["none * mx"]);
    verify_scales(Side::B, &weights, &scales);
    for side in Side::BOTH {
        let recipes = ["e5m2 -> f32, scaling: mxfp8", "e2m1 -> f32, scaling: mxfp4"];
        verify_scales(side, &recipes, &scales);
    }
}

#[test]
fn every_e4m3_as_an_nvfp4_scale() {
    let scales = Vec::from_iter((0..=0xFF).map(|byte| F8E4M3::from_bits(byte).widen()));
    let weights = cross(
        &["bf16", "f16"],
        " * ",
        &["e2m1 -> f32, scaling: none * nvfp4"],
    );
    verify_scales(Side::B, &weights, &scales);
    verify_scales(
        Side::A,
        &["e2m1 -> f32, scaling: nvfp4_single_scale"],
        &scales,
    );
}

#[test]
fn the_outer_e8m0s_scale_whatever_bf16_holds() {
    let bytes = Vec::from_iter((0..10).chain(240..=254));
    for (dtype, one_and_a_half) in [("e4m3", 0x3C), ("e5m2", 0x3E), ("e2m1", 0x03)] {
        let recipe = format!("bf16 * {dtype} -> f32, scaling: none * mx");
        for_each(&with_each_tile(&[recipe]), |subject| {
            let scale = |line: usize| E8M0::from_bits(bytes[line]).to_f32();
            verify_lone_bytes(
                subject,
                Side::B,
                bytes.len() as u32,
                |_| one_and_a_half,
                scale,
            );
        });
    }
}
