//! The f32 functions that are not exactly rounded. `--nocapture` shows the worst error of each.

use std::f64::consts::FRAC_PI_2;

use gemm_dsl::expr::{Estimate, Growth, Operation, Width};
use gemm_test_support::devices;
use rayon::prelude::*;

use crate::harness::{Float, expression, functions, is_same, run, specials, spread};

/// Every binade, the ranges where the functions bend, and the neighbours of their seams and zeros.
fn sweep() -> Vec<f32> {
    let count: u32 = if devices::named().stream().is_some() {
        1 << 20
    } else {
        1 << 14
    };
    let patterns = (0..count).map(|index| f32::from_bits(index.wrapping_mul(0x9E37_79B9)));
    let spread = [2.0, 16.0, 160.0, 4_194_304.0, 1e10]
        .into_iter()
        .flat_map(|reach| spread(reach, count).map(f32::nearest));
    let seams = [
        0.6,
        2.0 / 3.0,
        1.0,
        4.0 / 3.0,
        14.0,
        87.336_55,
        88.722_84,
        126.0,
        128.0,
        4_194_304.0,
    ];
    let zeros =
        (1..count / 64).map(|index| (f64::from(index * 7919 % 4_000_000) * FRAC_PI_2) as f32);
    let edges = seams
        .into_iter()
        .chain([1, 2, 3, 4].map(|it| (f64::from(it) * FRAC_PI_2) as f32));
    let near = |x: f32| (x.to_bits() - 8..=x.to_bits() + 8).map(f32::from_bits);
    let edges = edges.chain(zeros).flat_map(near).flat_map(|x| [x, -x]);
    patterns
        .chain(spread)
        .chain(edges)
        .chain(specials::<f32>())
        .collect()
}

#[test]
fn each_function_is_within_its_stated_bound() {
    let points: Vec<_> = sweep().into_iter().map(|x| [x; 3]).collect();
    functions().par_bridge().for_each(|function| {
        let (accuracy, body) = (
            function.accuracy(Width::F32).unwrap(),
            format!("{function}(x)"),
        );
        let expression = expression::<f32>(&body, 1);
        let mut worst = (0.0, 0.0, 0.0);
        for (index, (&[x, ..], got)) in points.iter().zip(run(&body, 1, &points)).enumerate() {
            let (x, got) = (f64::from(x), f64::from(got));
            let truth = function.true_value([x; 3]);
            let (error, bound) = ((got - truth).abs(), accuracy.bound(x, truth));
            let holds = if !truth.is_finite() {
                is_same(got as f32, truth as f32)
            } else if got.is_infinite() {
                (truth + bound.copysign(truth)) as f32 == got as f32
            } else {
                if error / bound > worst.0 && truth.abs() > 2_f64.powi(accuracy.floor + 24) {
                    worst = (
                        error / bound,
                        error / truth.abs() * f64::from(1 << 24),
                        x as f32,
                    );
                }
                error <= bound
            };
            assert!(
                holds,
                "{function}({x:e}) is {got:e}, and should be {truth:e} ± {bound:e}"
            );
            // The estimate is slow, and the special values come last.
            if index % 16 == 0 || index + 64 > points.len() {
                let estimate = expression.estimate(&[Estimate::exact(x); 2])[0];
                assert!(
                    estimate.admits(got),
                    "{function}({x:e}) is {got:e}, not {estimate:?}"
                );
            }
        }
        let (share, units, at) = worst;
        println!(
            "{function}: {:.0}% of its bound, {units:.1} x 2^-24 at {at:e}",
            100.0 * share
        );
    });
}

#[test]
fn large_angles_have_their_sines_and_cosines() {
    // Small and large ones lie side by side, since neighbours share a branch.
    let cases: [(f32, [f64; 2]); 4] = [
        (1e9, [0.545_843_449, 0.837_887_181]),
        (0.75, [0.681_638_760, 0.731_688_869]),
        (-f32::MAX, [0.521_876_523, 0.853_021_040]),
        (131_071.0, [-0.575_241_684, -0.817_983_499]),
    ];
    for (index, body) in ["sin(x)", "cos(x)"].into_iter().enumerate() {
        let results = run(body, 1, &cases.map(|(x, _)| [x; 3]));
        for ((x, wanted), got) in cases.into_iter().zip(results) {
            let error = f64::from(got) - wanted[index];
            assert!(error.abs() < 3e-7, "{body} is {got} at {x:e}");
        }
    }
}

fn limits_and_fixed_points_are_exact<T: Float>() {
    let (inf, nan) = (f64::INFINITY, f64::NAN);
    let points = [-inf, -0.0, 0.0, inf].map(|x| [T::nearest(x); 3]);
    let cases = [
        ("rsqrt(x)", [nan, -inf, inf, 0.0]),
        ("exp(x)", [0.0, 1.0, 1.0, inf]),
        ("exp2(x)", [0.0, 1.0, 1.0, inf]),
        ("ln(x)", [nan, -inf, -inf, inf]),
        ("ln(x + 1.0)", [nan, 0.0, 0.0, inf]),
        ("sin(x)", [nan, -0.0, 0.0, nan]),
        ("cos(x)", [nan, 1.0, 1.0, nan]),
        ("tanh(x)", [-1.0, -0.0, 0.0, 1.0]),
        // Adding 0 makes either zero positive.
        ("gelu(x) + 0.0", [0.0, 0.0, 0.0, inf]),
        ("gelu_tanh(x)", [-0.0, -0.0, 0.0, inf]),
        ("silu(x)", [-0.0, -0.0, 0.0, inf]),
    ];
    for (body, wanted) in cases {
        let got: Vec<f64> = run(body, 1, &points).into_iter().map(T::into).collect();
        assert!(
            got.iter().zip(wanted).all(|(&a, b)| is_same(a, b)),
            "{body}: {got:?}"
        );
    }
}

#[test]
fn f32_limits_and_fixed_points_are_exact() {
    limits_and_fixed_points_are_exact::<f32>();
}

#[test]
fn f64_limits_and_fixed_points_are_exact() {
    limits_and_fixed_points_are_exact::<f64>();
}

/// The reference itself, against values that mpmath gave for the textbook formulas.
#[test]
fn the_true_values_are_those_of_the_formulas() {
    let cases = [
        (Operation::Gelu, [-1.01572956536e-18, 5.80029485717e-01]),
        (Operation::GeluTanh, [-1.33645959473e-28, 5.79960555166e-01]),
        (Operation::Silu, [-1.11055118388e-03, 5.09384024382e-01]),
        (Operation::Sigmoid, [1.23394575986e-04, 6.79178699175e-01]),
        (Operation::Exp, [1.23409804087e-04, 2.11700001661e+00]),
        (Operation::Exp2, [1.95312500000e-03, 1.68179283051e+00]),
        (Operation::Sin, [-4.12118485242e-01, 6.81638760023e-01]),
        (Operation::Cos, [-9.11130261885e-01, 7.31688868874e-01]),
        (Operation::Tanh, [-9.99999969540e-01, 6.35148952387e-01]),
    ];
    for (function, wanted) in cases {
        for (x, wanted) in [-9.0, 0.75].into_iter().zip(wanted) {
            let got = function.true_value([x; 3]);
            assert!(
                (got / wanted - 1.0).abs() < 1e-10,
                "{function}({x}) is {got}"
            );
        }
    }
}

#[test]
fn the_manual_states_each_bound() {
    let manual = include_str!("../../docs/epilogues.md");
    let widths = [Width::F32, Width::F64];
    for (function, width) in functions().flat_map(|it| widths.map(|width| (it, width))) {
        let accuracy = function.accuracy(width).unwrap();
        let growth = match accuracy.growth {
            Growth::None => "",
            Growth::Linear => " + 2 abs(x)",
            Growth::LinearTail => " + 2t",
            Growth::QuadraticTail => " + 4t²",
        };
        let cells = format!("| {}{growth} | {} |", accuracy.units, accuracy.floor);
        let start = format!("| `{function}(x)` |");
        let mut rows = manual.lines().filter(|line| line.starts_with(&start));
        let row = rows.nth(width as usize);
        assert!(
            row.is_some_and(|row| row.contains(&cells)),
            "docs/epilogues.md needs a row {start} with {cells} in its table for {width}"
        );
    }
}
