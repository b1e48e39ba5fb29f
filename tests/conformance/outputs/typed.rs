//! The macro's fields carry each output to its own parameter. Plain Rust gives the results.

use gemm_runtime::{Buffer, F8E4M3, ScalesMut, bf16, gemm_kernel};
use gemm_test_support::sample::{buffer, elements, pattern, poisoned};

use crate::harness::device;

gemm_kernel! {
    struct Norm {
        precision: bf16 -> f32,
        tile: 16x64x64,
        reduction: none,
        epilogue: |acc, residual: matrix<bf16>, h: &mut matrix<f32>, squares: &mut row_sum,
                   columns: &mut col_sum, amax: &mut max_abs| {
            let x = acc + residual;
            *h = x;
            *squares = x * x;
            *columns = x;
            *amax = x;
            x - block_max(x, 32)
        },
    }

    struct Head {
        precision: bf16,
        tile: 16x64x64,
        reduction: none,
        epilogue: |acc, label: per_row<i32>, token: &mut row_argmax, logit: &mut row_sum| {
            *token = acc;
            *logit = if col_index == label { acc } else { 0.0 };
        },
    }

    struct Swap {
        precision: bf16 -> e4m3,
        scaling: none * none -> block_1x128,
        tile: 16x128x64,
        reduction: none,
        pair_distance: 32,
        epilogue: |[x, y]| [y, x + row_index],
    }
}

const M: usize = 6;
const N: usize = 192;
const K: usize = 40;

fn sum(m: usize, n: usize) -> f32 {
    (0..K).map(|k| pattern(0)(m, k) * pattern(1)(n, k)).sum()
}

fn operands(device: &gemm_runtime::Device) -> [Buffer<bf16>; 2] {
    [
        buffer(device, [M, K], pattern(0)),
        buffer(device, [N, K], pattern(1)),
    ]
}

fn largest(values: impl Iterator<Item = f32>) -> f32 {
    values.fold(f32::NEG_INFINITY, f32::max)
}

#[test]
fn a_matrix_and_reductions_beside_out() {
    let device = device();
    let ([a, w], residual) = (operands(&device), buffer(&device, [M, N], pattern(2)));
    let [mut y, mut h, mut squares, mut columns, mut amax] =
        [[M, N], [M, N], [M, 1], [1, N], [1, 1]].map(|[rows, cols]| poisoned(&device, rows, cols));
    let args = NormArgs {
        a: a.view(),
        b: w.view().t(),
        residual: residual.view(),
        out: y.view_mut(),
        h: h.view_mut(),
        squares: squares.view_mut(),
        columns: columns.view_mut(),
        amax: amax.view_mut(),
    };
    Norm::load(&device).unwrap().launch(&device, args).unwrap();

    let x = |m, n| sum(m, n) + pattern(2)(m, n);
    let block = |m, n: usize| largest((n / 32 * 32..).take(32).map(|n| x(m, n)));
    let expected = [
        elements::<f32>(M, N, |m, n| x(m, n) - block(m, n)),
        elements(M, N, x),
        elements(M, 1, |m, _| (0..N).map(|n| x(m, n).powi(2)).sum()),
        elements(1, N, |_, n| (0..M).map(|m| x(m, n)).sum()),
        vec![largest((0..M * N).map(|it| x(it / N, it % N).abs()))],
    ];
    assert_eq!(
        [y, h, squares, columns, amax].map(|it| it.to_vec().unwrap()),
        expected
    );
}

#[test]
fn no_out() {
    let device = device();
    let [a, w] = operands(&device);
    let labels = buffer::<i32>(&device, [1, M], |_, m| 37.0 * m as f32);
    let (mut tokens, mut logits) = (
        buffer::<i32>(&device, [1, M], |_, _| -1.0),
        poisoned(&device, 1, M),
    );
    let args = HeadArgs {
        a: a.view(),
        b: w.view().t(),
        label: labels.view(),
        token: tokens.view_mut(),
        logit: logits.view_mut(),
    };
    Head::load(&device).unwrap().launch(&device, args).unwrap();

    let best = |m| (0..N).position(|n| sum(m, n) == largest((0..N).map(|n| sum(m, n))));
    assert_eq!(
        tokens.to_vec().unwrap(),
        elements::<i32>(1, M, |_, m| best(m).unwrap() as f32)
    );
    assert_eq!(
        logits.to_vec().unwrap(),
        elements::<f32>(1, M, |_, m| sum(m, 37 * m))
    );
}

#[test]
fn pairs_out_with_transposed_scales() {
    let device = device();
    let [a, w] = operands(&device);
    let (mut y, mut scales) = (
        Buffer::zeros(&device, M, N).unwrap(),
        poisoned(&device, 2, M),
    );
    let args = SwapArgs {
        a: a.view(),
        b: w.view().t(),
        out: y.view_mut(),
        scale_out: ScalesMut::strided(&mut scales, 0, M, 2, [1, M]).unwrap(),
    };
    Swap::load(&device).unwrap().launch(&device, args).unwrap();

    let x = |m: usize, n: usize| sum(m, n ^ 32) + if n & 32 == 0 { 0.0 } else { m as f32 };
    let scale =
        |block: usize, m| largest((128 * block..N).take(128).map(|n| x(m, n).abs())) / 448.0;
    assert_eq!(scales.to_vec().unwrap(), elements::<f32>(2, M, scale));
    let expected = elements::<F8E4M3>(M, N, |m, n| x(m, n) * scale(n / 128, m).recip());
    assert_eq!(y.to_vec().unwrap(), expected);
}
