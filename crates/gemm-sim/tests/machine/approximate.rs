use std::f64::consts::PI;

use crate::harness::{Kernel, kernel, random_words};

const THREADS: u32 = 384;

/// What `instruction` leaves in `%f0`, for each operand in `%f1`.
fn results(instruction: &str, operands: &[f32]) -> Vec<f32> {
    let body = format!(
        "mad.wide.u32 %d0, %t, 4, %in; ld.global.f32 %f1, [%d0];
        {instruction}; st.global.f32 [%mine], %f0;"
    );
    let kernel = Kernel {
        input: operands.iter().flat_map(|a| a.to_le_bytes()).collect(),
        ..kernel(operands.len() as u32, body)
    };
    let words = kernel.words().into_iter().take(operands.len());
    words.map(f32::from_bits).collect()
}

fn ulp(exact: f64) -> f64 {
    (exact.abs().log2().floor().max(-126.0) - 23.0).exp2()
}

/// `allowed` gives the ISA's bound on the error of an exact result.
#[track_caller]
fn assert_errs_by_most_of(
    instruction: &str,
    [low, high]: [f64; 2],
    exact: fn(f64) -> f64,
    allowed: impl Fn(f64) -> f64,
) {
    let draw = |word| (low + (high - low) * f64::from(word) / 2f64.powi(32)) as f32;
    let operands: Vec<_> = random_words().take(THREADS as usize).map(draw).collect();
    let share = |(&operand, result): (&f32, f32)| {
        let exact = exact(operand.into());
        (f64::from(result) - exact) / allowed(exact)
    };
    let results = results(&format!("{instruction} %f1"), &operands);
    let mut shares: Vec<_> = operands.iter().zip(results).map(share).collect();
    shares.sort_by(f64::total_cmp);
    let (least, most) = (shares[0], shares[shares.len() - 1]);
    assert!(
        (-1.0..-0.75).contains(&least) && (0.75..=1.0).contains(&most),
        "`{instruction}` errs by {least} to {most} of its bound"
    );
}

#[test]
fn each_result_is_off_by_most_of_its_bound_and_no_more() {
    let absolute = |exponent: f64| move |_| exponent.exp2();
    let relative = |exponent: f64| move |exact: f64| exact.abs() * exponent.exp2();
    let two_ulps = |exact| 2.0 * ulp(exact);
    assert_errs_by_most_of("ex2.approx.f32 %f0,", [-145.0, 127.0], f64::exp2, two_ulps);
    assert_errs_by_most_of(
        "lg2.approx.f32 %f0,",
        [0.51, 1.99],
        f64::log2,
        absolute(-22.0),
    );
    assert_errs_by_most_of(
        "lg2.approx.f32 %f0,",
        [2.0, 1e6],
        f64::log2,
        relative(-22.0),
    );
    for (range, exponent) in [([-2.0 * PI, 2.0 * PI], -20.5), ([7.0, 100.0 * PI], -14.7)] {
        assert_errs_by_most_of("sin.approx.f32 %f0,", range, f64::sin, absolute(exponent));
        assert_errs_by_most_of(
            "cos.approx.ftz.f32 %f0,",
            range,
            f64::cos,
            absolute(exponent),
        );
    }
    assert_errs_by_most_of(
        "tanh.approx.f32 %f0,",
        [-9.0, 9.0],
        f64::tanh,
        relative(-11.0),
    );
    assert_errs_by_most_of("rcp.approx.f32 %f0,", [-1e3, 1e3], f64::recip, ulp);
    assert_errs_by_most_of(
        "sqrt.approx.f32 %f0,",
        [0.0, 1e3],
        f64::sqrt,
        relative(-23.0),
    );
    let rsqrt = |a: f64| a.sqrt().recip();
    assert_errs_by_most_of("rsqrt.approx.f32 %f0,", [0.0, 1e3], rsqrt, relative(-22.9));
    assert_errs_by_most_of(
        "div.approx.f32 %f0, 3.0,",
        [-1e3, 1e3],
        |b| 3.0 / b,
        two_ulps,
    );
    assert_errs_by_most_of(
        "div.full.f32 %f0, 3.0,",
        [1e38, 3e38],
        |b| 3.0 / b,
        two_ulps,
    );
}

#[track_caller]
fn assert_gives<const N: usize>(instruction: &str, operands: [f32; N], expected: [f32; N]) {
    let found = results(&format!("{instruction} %f1"), &operands);
    assert_eq!(
        format!("{found:?}"),
        format!("{expected:?}"),
        "{instruction}"
    );
}

const INF: f32 = f32::INFINITY;
const NAN: f32 = f32::NAN;
const TINY: f32 = 1e-40;

#[test]
fn special_operands_have_exact_results() {
    for (name, expected) in [
        ("ex2", [0.0, 1.0, 1.0, INF, NAN]),
        ("lg2", [NAN, -INF, -INF, INF, NAN]),
        ("sin", [NAN, -0.0, 0.0, NAN, NAN]),
        ("cos", [NAN, 1.0, 1.0, NAN, NAN]),
        ("tanh", [-1.0, -0.0, 0.0, 1.0, NAN]),
        ("rcp", [-0.0, -INF, INF, 0.0, NAN]),
        ("sqrt", [NAN, -0.0, 0.0, INF, NAN]),
        ("rsqrt", [NAN, -INF, INF, 0.0, NAN]),
    ] {
        let instruction = format!("{name}.approx.f32 %f0,");
        assert_gives(&instruction, [-INF, -0.0, 0.0, INF, NAN], expected);
    }
    assert_gives("tanh.approx.f32 %f0,", [TINY], [TINY]);
    assert_gives("ex2.approx.f32 %f0,", [-200.0, 200.0], [0.0, INF]);
    assert_gives("div.approx.f32 %f0, 1e30,", [-1e38, 0.0], [-0.0, INF]);
    assert_gives("div.approx.f32 %f0, 0f7F800000,", [1e38], [NAN]);
}

#[test]
fn ftz_flushes_and_sat_clamps() {
    assert_gives("ex2.approx.ftz.f32 %f0,", [-130.0, TINY], [0.0, 1.0]);
    assert_gives("lg2.approx.ftz.f32 %f0,", [TINY], [-INF]);
    assert_gives("rsqrt.approx.ftz.f32 %f0,", [-TINY], [-INF]);
    assert_gives("mul.ftz.f32 %f0, 0.5,", [-f32::MIN_POSITIVE], [-0.0]);
    assert_gives("cvt.rpi.ftz.f32.f32 %f0,", [TINY, 0.1], [0.0, 1.0]);
    let operands = [-2.0, -0.0, 0.25, INF, NAN];
    for instruction in ["cvt.sat.f32.f32 %f0,", "mul.rn.sat.f32 %f0, 1.0,"] {
        assert_gives(instruction, operands, [0.0, 0.0, 0.25, 1.0, 0.0]);
    }
}

#[test]
fn signs_and_whole_numbers() {
    assert_gives("copysign.f32 %f0, -0.0,", [2.0, -INF], [-2.0, -INF]);
    assert_gives("max.f32 %f0, -0.0,", [0.0, NAN], [0.0, -0.0]);
    assert_gives("min.f32 %f0, -0.0,", [0.0, NAN], [-0.0, -0.0]);
    for (rounding, expected) in [
        ("rni", [-2.0, -0.0, 2.0]),
        ("rzi", [-1.0, -0.0, 2.0]),
        ("rmi", [-2.0, -1.0, 2.0]),
        ("rpi", [-1.0, -0.0, 3.0]),
    ] {
        let operands = [-1.5, -0.25, 2.5];
        assert_gives(&format!("cvt.{rounding}.f32.f32 %f0,"), operands, expected);
        let code = format!("cvt.{rounding}.s32.f32 %r0, %f1; cvt.rn.f32.s32 %f0, %r0");
        assert_eq!(results(&code, &operands), expected, "{rounding}");
    }
}

#[test]
fn tests_and_comparisons_of_floats() {
    for (code, expected) in [
        ("testp.finite.f32 %p0, %f1", "1110 0"),
        ("testp.infinite.f32 %p0, %f1", "0001 0"),
        ("testp.number.f32 %p0, %f1", "1111 0"),
        ("testp.notanumber.f32 %p0, %f1", "0000 1"),
        ("testp.normal.f32 %p0, %f1", "1010 0"),
        ("testp.subnormal.f32 %p0, %f1", "0100 0"),
        ("setp.eq.ftz.f32 %p0, %f1, 0.0", "1100 0"),
        ("setp.le.f32 %p0, %f1, 1.0", "1110 0"),
        ("setp.ltu.f32 %p0, %f1, 1.0", "1100 1"),
        ("setp.geu.f32 %p0, %f1, 1.0", "0011 1"),
        ("setp.equ.f32 %p0, %f1, 1.0", "0010 1"),
        ("setp.num.and.f32 %p0, %f1, 1.0, !%first", "0111 0"),
        ("setp.gtu.or.f32 %p0, %f1, 1.0, %first", "1001 1"),
    ] {
        let select = format!("{code}; selp.f32 %f0, 1.0, 0.0, %p0");
        let found = results(&select, &[0.0, TINY, 1.0, INF, NAN]);
        let found: String = found.iter().map(f32::to_string).collect();
        assert_eq!(found, expected.replace(' ', ""), "{code}");
    }
}
