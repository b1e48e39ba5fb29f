//! Further outputs as arguments: the macro's fields, `Args`, and what a launch refuses of them.

use gemm_runtime::quantise::{Fp8Rule, Recipe, host};
use gemm_runtime::{
    Args, Buffer, Device, Error, F8E4M3, Kernel, ScalesMut, View, ViewMut, bf16, gemm_kernel,
};
use gemm_test_support::sample::{buffer, elements, pattern, poisoned, same_bits};

use crate::harness::device;

gemm_kernel! {
    struct Greedy {
        precision: bf16,
        tile: 64x64x64,
        reduction: none,
        epilogue: |acc, banned: per_row<i32>, h: &mut matrix<f32>, token: &mut row_argmax| {
            *h = acc + row_index;
            *token = if col_index == banned { f32::NEG_INFINITY } else { acc };
        },
    }

    struct Quantised { precision: bf16 -> e4m3, scaling: none -> block_1x128, tile: 64x128x64, reduction: none }
}

const M: usize = 6;
const N: usize = 136;
const K: usize = 40;

fn sum(m: usize, n: usize) -> f32 {
    (0..K).map(|k| pattern(0)(m, k) * pattern(1)(n, k)).sum()
}

fn operands() -> (Device, [Buffer<bf16>; 2]) {
    let device = device();
    let both = [(M, 0), (N, 1)].map(|(rows, salt)| buffer(&device, [rows, K], pattern(salt)));
    (device, both)
}

fn load(device: &Device, keys: &str) -> Kernel {
    let text = format!("precision: bf16 -> f32, tile: 64x64x64, reduction: none, {keys}");
    Kernel::load_lazy(device, &text.parse().unwrap()).unwrap()
}

#[test]
fn the_macro_has_a_field_for_each_output_and_none_for_an_absent_out() {
    let (device, [a, w]) = operands();
    let best = |m, banned: Option<i32>| {
        let allowed = (0..N as i32).rev().filter(|&n| Some(n) != banned);
        allowed.max_by_key(|&n| sum(m, n as usize) as i32).unwrap()
    };
    let first = Vec::from_iter((0..M).map(|m| best(m, None)));
    let banned = Buffer::from_slice(&device, 1, M, &first).unwrap();
    let (mut h, mut token) = (
        poisoned(&device, M, N),
        Buffer::from_slice(&device, M, 2, &[-7; 2 * M]).unwrap(),
    );
    let args = GreedyArgs {
        a: a.view(),
        b: w.view().t(),
        banned: banned.view(),
        h: h.view_mut(),
        token: token.view_mut().slice(.., 1..).unwrap(),
    };
    Greedy::load_lazy(&device)
        .unwrap()
        .launch(&device, args)
        .unwrap();
    assert_eq!(
        h.to_vec().unwrap(),
        elements::<f32>(M, N, |m, n| sum(m, n) + m as f32)
    );
    let second = (0..M).flat_map(|m| [-7, best(m, Some(first[m]))]);
    assert_eq!(token.to_vec().unwrap(), Vec::from_iter(second));
}

#[test]
fn scales_are_written_at_any_strides_and_the_next_launch_reads_them() {
    let (device, [a, w]) = operands();
    let (mut q, mut memory) = (
        Buffer::<F8E4M3>::zeros(&device, M, N).unwrap(),
        poisoned(&device, 1, 40),
    );
    let mut scales = ScalesMut::strided(&mut memory, 1, M, 2, [3, 20]).unwrap();
    let kernel = Quantised::load_lazy(&device).unwrap();
    let args = QuantisedArgs {
        a: a.view(),
        b: w.view().t(),
        out: q.view_mut(),
        scale_out: scales.reborrow(),
    };
    assert_eq!(kernel.workspace_bytes(&args).unwrap(), 0);
    kernel.launch(&device, args).unwrap();

    let next =
        "precision: e4m3 -> f32, scaling: block_1x128 * none, tile: 64x64x128, reduction: none";
    let next = Kernel::load_lazy(&device, &next.parse().unwrap()).unwrap();
    let identity = buffer::<F8E4M3>(&device, [N, N], |n, k| f32::from(n == k));
    let mut y = poisoned(&device, M, N);
    let args = Args::new(q.view(), identity.view().t(), y.view_mut()).scale_a(scales.as_scales());
    next.launch(&device, args).unwrap();

    let recipe = Recipe::Block1x128(Fp8Rule::Amax);
    let made =
        host::quantise::<F8E4M3, f32>(recipe, [M, N], &elements::<f32>(M, N, sum), None).unwrap();
    let scale = |m: usize, n: usize| made.scales[2 * m + n / 128];
    assert!(same_bits(&q.to_vec().unwrap(), &made.elements));
    let expected = elements::<f32>(M, N, |m, n| made.elements[m * N + n].to_f32() * scale(m, n));
    assert_eq!(y.to_vec().unwrap(), expected);
    let mut placed = [f32::NAN; 40];
    for (m, block) in (0..M).flat_map(|m| [(m, 0), (m, 1)]) {
        placed[1 + 3 * m + 20 * block] = scale(m, 128 * block);
    }
    assert!(same_bits(&memory.to_vec().unwrap(), &placed));
}

#[test]
fn scales_that_share_an_address_cannot_be_written() {
    let mut memory = poisoned(&device(), 1, 64);
    let mut refusal = |size, strides| {
        let scales = ScalesMut::strided_batches(&mut memory, 0, size, strides);
        scales.err().map(|error| error.to_string())
    };
    for strides in [[12, 0, 1], [12, 3, 0], [12, 2, 1], [0, 3, 1], [11, 1, 4]] {
        assert!(
            refusal([2, 4, 3], strides).unwrap().contains("overlap"),
            "{strides:?}"
        );
    }
    assert!(
        refusal([2, 4, 3], [60, 3, 1])
            .unwrap()
            .contains("their memory has 64")
    );
    assert_eq!(refusal([2, 4, 3], [1, 2, 8]), None);
    assert_eq!(refusal([1, 4, 1], [0, 1, 0]), None);
    assert_eq!(refusal([2, 0, 3], [0, 0, 0]), None);
}

#[test]
fn with_no_out_the_outputs_count_the_batches() {
    let (device, [a, w]) = operands();
    let kernel = load(
        &device,
        "batch: strided, epilogue: |acc, s: &mut row_sum, top: &mut max_abs| { *s = acc; *top = acc; }",
    );
    let args = || Args::without_out(a.view().batched(2).unwrap(), w.view().t());
    let sums = elements::<f32>(M, 1, |m, _| (0..N).map(|n| sum(m, n)).sum());
    let magnitudes = elements::<f32>(M, N, |m, n| sum(m, n).abs());
    let tops = Vec::from_iter(
        magnitudes
            .chunks(M / 2 * N)
            .map(|it| it.iter().copied().fold(0.0, f32::max)),
    );
    for ([rows, cols], batches) in [([2, M / 2], 1), ([M, 1], 2)] {
        let (mut s, mut top) = (poisoned(&device, rows, cols), poisoned(&device, 1, 2));
        let args = args().output("s", s.view_mut().batched(batches).unwrap());
        kernel
            .launch(&device, args.output("top", top.view_mut()))
            .unwrap();
        assert_eq!(
            (&s.to_vec().unwrap(), &top.to_vec().unwrap()),
            (&sums, &tops)
        );
    }

    let refusal = |[rows, cols]: [usize; 2], tops| {
        let (mut s, mut top) = (poisoned(&device, rows, cols), poisoned(&device, 1, tops));
        let args = args()
            .output("s", s.view_mut())
            .output("top", top.view_mut());
        kernel.launch(&device, args).unwrap_err().to_string()
    };
    assert_eq!(
        refusal([2, M / 2], 1),
        "the epilogue's output `top` is 1 batch, and needs to be 2, since an output cannot be broadcast"
    );
    assert_eq!(
        refusal([1, M / 2], 1),
        "`a` is 2 batches, and needs to be 1, as the outputs are, or 1 to broadcast"
    );
}

#[test]
fn a_wrong_output_is_named_and_nothing_is_written() {
    let (device, [a, w]) = operands();
    let greedy = Greedy::load_lazy(&device).unwrap();
    let banned = Buffer::<i32>::zeros(&device, M, 1).unwrap();
    let mut token = Buffer::from_slice(&device, M, 1, &[-7; M]).unwrap();
    let (mut h, mut other) = (poisoned(&device, M, N), poisoned(&device, N, N));
    let (a, b) = (a.view(), w.view().t());
    let args = || Args::without_out(a, b).input("banned", banned.view());
    let refusal = |args: Args<'_>| greedy.kernel().launch(&device, args).unwrap_err();
    let mut with_token = |args: Args<'_>| {
        let error = refusal(args.output("token", token.view_mut()));
        (matches!(error, Error::Output { .. }), error.to_string())
    };
    let of_h = |problem: &str| (true, format!("the epilogue's output `h` is {problem}"));
    let needed = "and needs to be 6x136 f32, row-major";
    assert_eq!(with_token(args()), of_h(&format!("missing, {needed}")));
    assert_eq!(
        with_token(args().output("h", other.view_mut())),
        of_h(&format!("136x136 f32, {needed}"))
    );
    let transposed = other.view_mut().slice(.., ..M).unwrap().t();
    assert_eq!(
        with_token(args().output("h", transposed)),
        of_h(&format!("column-major, {needed}"))
    );
    assert_eq!(
        with_token(args().input("h", h.view())),
        of_h("a `View`, and needs to be a `ViewMut`")
    );
    let (is_output, unknown) = with_token(args().output("g", h.view_mut()));
    assert!(
        is_output && unknown.ends_with("takes only `h`, `token`"),
        "{unknown}"
    );
    assert_eq!(
        with_token(Args::new(a, b, h.view_mut())).1,
        "`out` is given, and needs to be left out, since the epilogue has no final value"
    );
    let (_, scales) = with_token(args().scale_out(h.view_mut()));
    assert!(
        scales.contains("does not end in `-> block_1x128`"),
        "{scales}"
    );
    assert!(h.to_vec().unwrap().iter().all(|it| it.is_nan()));
    assert_eq!(token.to_vec().unwrap(), [-7; M]);
}

#[test]
fn a_launch_needs_whole_pairs_and_exact_indices() {
    let (device, [a, w]) = operands();
    let mut y = poisoned(&device, M, N / 2);
    let halves = load(&device, "pair_distance: 32, epilogue: |[x, y]| x * y");
    let error = halves
        .launch(&device, Args::new(a.view(), w.view().t(), y.view_mut()))
        .unwrap_err();
    assert!(
        error.to_string().contains("a multiple of 64 columns"),
        "{error}"
    );

    let (indexed, rows) = (load(&device, "epilogue: |_| row_index"), (1 << 24) + 1);
    let tall = View::strided(&a, 0, rows, K, 0).unwrap();
    let out = ViewMut::strided(&mut y, 0, rows, 0, 0).unwrap();
    let args = Args::new(tall, w.view().slice(..0, ..).unwrap().t(), out);
    let error = indexed.launch(&device, args).unwrap_err();
    assert!(
        error.to_string().contains("at most 16777216 rows"),
        "{error}"
    );
}
