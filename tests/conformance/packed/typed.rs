//! The macro's structs pack their weights, and take them as `b`.

use gemm_runtime::{Buffer, PackArgs, f16, gemm_kernel};
use gemm_test_support::sample::{buffer, elements, poisoned};

use crate::harness::device;

gemm_kernel! {
    struct Awq {
        precision: f16 * u4 -> f32,
        scaling: none * group_32<f16>,
        tile: 16x64x128,
        reduction: none,
    }

    struct Experts {
        precision: f16 * q8_0 -> f32,
        batch: grouped,
        tile: 16x64x128,
        reduction: none,
        epilogue: |acc, gain: scalar| gain * acc,
    }
}

const M: usize = 5;
const N: usize = 21;
const K: usize = 96;

fn x(row: usize, k: usize) -> f32 {
    ((row * 3 + k * k) % 7) as f32 - 3.0
}

fn code(row: usize, k: usize) -> u8 {
    ((row * row + 5 * k) % 16) as u8
}

fn scale(row: usize, group: usize) -> f32 {
    (1 + (2 * row + group) % 5) as f32 / 4.0
}

#[test]
fn integers_with_zero_points() -> gemm_runtime::Result<()> {
    let device = device();
    let zero = |row: usize, group: usize| ((row + 7 * group) % 16) as f32;
    let codes = buffer::<u8>(&device, [N, K / 2], |n, at| {
        (code(n, 2 * at) | code(n, 2 * at + 1) << 4).into()
    });
    let scales = buffer::<f16>(&device, [N, 3], scale);
    let zeros = buffer::<u8>(&device, [N, 3], zero);
    let awq = Awq::load(&device)?;
    let stored = PackArgs::new(codes.view())
        .scale_b(scales.view())
        .zero_b(zeros.view());
    let w = awq.pack(&device, stored)?;
    assert_eq!([w.batches(), w.n(), w.k()], [1, N, K]);

    let (a, mut y) = (buffer(&device, [M, K], x), poisoned(&device, M, N));
    let args = AwqArgs {
        a: a.view(),
        b: w.view(),
        out: y.view_mut(),
    };
    awq.launch(&device, args)?;
    let weight = |n, k| (f32::from(code(n, k)) - zero(n, k / 32)) * scale(n, k / 32);
    let expected: Vec<f32> = elements(M, N, |m, n| (0..K).map(|k| x(m, k) * weight(n, k)).sum());
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}

#[test]
fn gguf_blocks_for_each_expert() -> gemm_runtime::Result<()> {
    const ROW_BYTES: usize = K / 32 * 34;
    let device = device();
    let byte = |row, at: usize| match (at / 34, at % 34) {
        (block, half @ 0..2) => f16::from_f32(scale(row, block)).to_le_bytes()[half],
        (block, index) => code(row, 32 * block + index - 2).wrapping_sub(9),
    };
    let blocks = buffer::<u8>(&device, [2 * N, ROW_BYTES], |row, at| byte(row, at).into());
    let experts = Experts::load_lazy(&device)?;
    let w = experts.pack(&device, PackArgs::new(blocks.view().batched(2)?))?;
    assert_eq!([w.batches(), w.n(), w.k()], [2, N, K]);

    let (a, mut y) = (buffer(&device, [M, K], x), poisoned(&device, M, N));
    let ends = Buffer::from_slice(&device, 1, 2, &[2, M as i32])?;
    let args = ExpertsArgs {
        a: a.view(),
        b: w.view(),
        group_ends: ends.group_ends(),
        gain: 2.0,
        out: y.view_mut(),
    };
    experts.launch(&device, args)?;
    let weight = |row, k| (f32::from(code(row, k)) - 9.0) * scale(row, k / 32);
    let term = |m, n, k| 2.0 * x(m, k) * weight(n + N * usize::from(m >= 2), k);
    let expected: Vec<f32> = elements(M, N, |m, n| (0..K).map(|k| term(m, n, k)).sum());
    assert_eq!(y.to_vec()?, expected);
    Ok(())
}
