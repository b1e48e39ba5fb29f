//! The combination alone.

use gemm_runtime::experts::{Combine, CombineArgs, EpilogueArgs};
use gemm_runtime::quantise::host::{self, Quantised};
use gemm_runtime::quantise::{Fp8Rule, Recipe};
use gemm_runtime::{Buffer, Device, Element, F8E4M3, bf16, f16};
use gemm_test_support::devices::{each_build, named};
use gemm_test_support::stored::table;
use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};

use crate::support::{Framed, dirty, refused};

const ROWS: usize = 19;

/// Small integers and halves, whose sums are exact. The last row of the results is NaN, and unused.
struct Inputs<T: Element> {
    results: Buffer<T>,
    unaligned: Framed<T>,
    shared: Buffer<T>,
    places: Framed<i32>,
    weights: Framed<f32>,
    sums: Vec<f64>,
    shared_values: Vec<f64>,
}

impl<T: Element> Inputs<T> {
    fn new(device: &Device, [tokens, width, top_k]: [usize; 3], narrow: fn(f64) -> T) -> Self {
        let mut random = Random::seed_from_u64((tokens * width + top_k) as u64);
        let mut draw = |len, range: std::ops::Range<i32>| {
            Vec::from_iter((0..len).map(|_| random.random_range(range.clone())))
        };
        let [mut results, shared] = [ROWS - 1, tokens]
            .map(|rows| Vec::from_iter(draw(rows * width, -9..10).into_iter().map(f64::from)));
        results.resize(ROWS * width, f64::NAN);
        let skipped = [-1, i32::MIN, ROWS as i32, i32::MAX];
        let places = draw(tokens * top_k, -4..ROWS as i32 - 1);
        let weights = (draw(tokens * top_k, -4..5).into_iter().zip(&places))
            .map(|(it, &place)| if place < 0 { f32::NAN } else { it as f32 / 2.0 });
        let weights = Vec::from_iter(weights);
        let sums = table([tokens, width], |token, col| {
            let choices = (token * top_k..(token + 1) * top_k).filter(|&it| places[it] >= 0);
            choices.fold(0.0, |sum, it| {
                sum + f64::from(weights[it]) * results[places[it] as usize * width + col]
            })
        });
        let place = |it: i32| {
            if it < 0 {
                skipped[(it + 4) as usize]
            } else {
                it
            }
        };
        let places = Vec::from_iter(places.into_iter().map(place));
        let narrowed = |values: &[f64]| Vec::from_iter(values.iter().copied().map(narrow));
        Self {
            results: Buffer::from_slice(device, ROWS, width, &narrowed(&results)).unwrap(),
            unaligned: Framed::new(device, [ROWS, width], &narrowed(&results), narrow(f64::NAN)),
            shared: Buffer::from_slice(device, tokens, width, &narrowed(&shared)).unwrap(),
            places: Framed::new(device, [tokens, top_k], &places, 0),
            weights: Framed::new(device, [tokens, top_k], &weights, f32::NAN),
            sums,
            shared_values: shared,
        }
    }

    fn args<'a>(&'a self, out: impl Into<EpilogueArgs<'a>>) -> CombineArgs<'a> {
        CombineArgs::new(
            self.results.view(),
            self.places.view(),
            self.weights.view(),
            out,
        )
    }
}

fn load(device: &Device, spec: &str, top_k: usize) -> Combine {
    Combine::load(device, &spec.parse().unwrap(), top_k).unwrap()
}

fn launch(device: &Device, combine: &Combine, args: CombineArgs<'_>) {
    let bytes = combine.workspace_bytes(&args).unwrap();
    assert!(bytes <= combine.max_workspace_bytes(&args, 100).unwrap());
    combine
        .launch(device, args, &mut dirty(device, bytes))
        .unwrap();
}

fn singles(values: impl IntoIterator<Item = f64>) -> Vec<f32> {
    values.into_iter().map(|it| it as f32).collect()
}

fn check_sums<T: Element>(device: &Device, name: &str, top_k: usize, narrow: fn(f64) -> T) {
    let combine = load(device, &format!("precision: {name} -> f32"), top_k);
    for [tokens, width] in [[0, 8], [3, 0], [1, 1], [9, 264], [2, 259]] {
        let inputs = Inputs::new(device, [tokens, width, top_k], narrow);
        let mut out = Framed::new(device, [tokens, width], &[], f32::NAN);
        launch(device, &combine, inputs.args(out.view_mut()));
        assert_eq!(out.read(), singles(inputs.sums.clone()));

        let both = singles(
            inputs
                .sums
                .iter()
                .zip(&inputs.shared_values)
                .map(|(a, b)| a + b),
        );
        for results in [inputs.results.view(), inputs.unaligned.view()] {
            let mut out = Framed::new(device, [tokens, width], &[], f32::NAN);
            let args = CombineArgs::new(
                results,
                inputs.places.view(),
                inputs.weights.view(),
                out.view_mut(),
            );
            launch(device, &combine, args.shared_results(inputs.shared.view()));
            assert_eq!(out.read(), both);
        }
    }
}

#[test]
fn every_build_adds_any_shape_and_skips_what_is_no_row() {
    for (_, device) in each_build() {
        check_sums(&device, "bf16", 4, bf16::from_f64);
        check_sums(&device, "f16", 1, f16::from_f64);
        check_sums(&device, "f32", 9, |it| it as f32);
        check_sums(&device, "bf16", 16, bf16::from_f64);
    }
}

#[test]
fn choices_are_added_in_their_order() {
    let device = named();
    let results = Buffer::from_slice(&device, 3, 1, &[1e8_f32, 1.0, -1e8]).unwrap();
    let places = Buffer::from_slice(&device, 2, 3, &[0, 1, 2, 0, 2, 1]).unwrap();
    let weights = Buffer::from_slice(&device, 2, 3, &[1.0_f32; 6]).unwrap();
    let combine = load(&device, "precision: f32", 3);
    for _ in 0..3 {
        let mut out = Framed::new(&device, [2, 1], &[], f32::NAN);
        let args = CombineArgs::new(
            results.view(),
            places.view(),
            weights.view(),
            out.view_mut(),
        );
        launch(&device, &combine, args);
        assert_eq!(out.read(), [0.0, 1.0]);
    }
}

#[test]
fn an_epilogue_adds_the_residual_and_prepares_a_quantised_norm() {
    let spec = "precision: bf16 -> e4m3, scaling: none * none -> block_1x128,
        epilogue: |acc, residual: matrix<bf16>, gain: scalar, h: &mut matrix<f32>, squares: &mut row_sum| {
            let x = acc + residual; *h = x; *squares = x * x; x * gain
        }";
    let [tokens, width] = [11, 300];
    for (_, device) in each_build() {
        let inputs = Inputs::new(&device, [tokens, width, 3], bf16::from_f64);
        let mut out = Buffer::<F8E4M3>::zeros(&device, tokens, width).unwrap();
        let [mut h, mut squares, mut scales] = [[tokens, width], [1, tokens], [tokens, 3]]
            .map(|it| Framed::new(&device, it, &[], f32::NAN));
        let args = EpilogueArgs::new(out.view_mut())
            .scale_out(scales.view_mut())
            .input("residual", inputs.shared.view())
            .scalar("gain", 3.0)
            .output("h", h.view_mut())
            .output("squares", squares.view_mut());
        launch(&device, &load(&device, spec, 3), inputs.args(args));

        let x = Vec::from_iter(
            inputs
                .sums
                .iter()
                .zip(&inputs.shared_values)
                .map(|(a, b)| a + b),
        );
        let of_rows = x
            .chunks(width)
            .map(|row| row.iter().map(|it| it * it).sum());
        assert_eq!(
            (h.read(), squares.read()),
            (singles(x.clone()), singles(of_rows))
        );
        let (recipe, gained) = (
            Recipe::Block1x128(Fp8Rule::Amax),
            singles(x.iter().map(|it| 3.0 * it)),
        );
        let wanted: Quantised<F8E4M3, f32> =
            host::quantise(recipe, [tokens, width], &gained, None).unwrap();
        assert!(out.to_vec().unwrap() == wanted.elements && scales.read() == wanted.scales);
    }
}

#[test]
fn an_epilogue_may_take_pairs_and_reduce_columns_with_no_out() {
    let (device, [tokens, width]) = (named(), [70, 128]);
    let spec = "precision: f16, pair_distance: 32, epilogue: |[x, y], sums: &mut col_sum| { *sums = x - 2.0 * y; }";
    let inputs = Inputs::new(&device, [tokens, width, 2], f16::from_f64);
    let mut sums = Framed::new(&device, [1, width / 2], &[], f32::NAN);
    let out = EpilogueArgs::without_out().output("sums", sums.view_mut());
    launch(&device, &load(&device, spec, 2), inputs.args(out));
    let of_pair = |pair: usize| {
        let rows = inputs
            .sums
            .chunks(width)
            .map(|row| &row[pair / 32 * 64 + pair % 32..]);
        rows.map(|it| it[0] - 2.0 * it[32]).sum()
    };
    assert_eq!(sums.read(), singles((0..width / 2).map(of_pair)));
}

#[test]
fn what_is_no_combination_is_refused() {
    let device = named();
    for (spec, top_k, words) in [
        ("precision: bf16", 17, "`top_k` is 17"),
        ("precision: f64", 2, "for results of f16, bf16 or f32"),
        (
            "precision: bf16 * e4m3",
            2,
            "for results of f16, bf16 or f32",
        ),
        ("precision: bf16, batch: grouped", 2, "without `batch`"),
        ("precision: bf16, tile: 128x128x64", 2, "without `tile`"),
        (
            "precision: bf16, epilogue: |acc| injected(1)",
            2,
            "without an injected epilogue",
        ),
    ] {
        refused(Combine::load(&device, &spec.parse().unwrap(), top_k), words);
    }
    let inputs = Inputs::new(&device, [3, 8, 2], bf16::from_f64);
    let mut out = Framed::new(&device, [3, 9], &[], bf16::ONE);
    for (spec, top_k, words) in [
        (
            "precision: bf16",
            2,
            "`out` is 3x9, and needs to be 3x8, since there are 3 tokens of 8 columns",
        ),
        (
            "precision: bf16",
            3,
            "`places` is 3x2 i32 with strides, and needs to be 3x3 i32",
        ),
        (
            "precision: f16 -> bf16",
            2,
            "`results` is 19x8 bf16, and needs to be 19x8 f16",
        ),
    ] {
        let combine = load(&device, spec, top_k);
        refused(
            combine.launch(&device, inputs.args(out.view_mut()), &mut dirty(&device, 0)),
            words,
        );
    }
    assert_eq!(out.read(), [bf16::ONE; 27]);
}
