//! The operations that take more than an instruction or two. All but the remainder are branch-free.
//!
//! Each polynomial is a minimax fit for its function's relative error, highest power first. Errors
//! are in units of 2^-24. The stated bounds allow 5 for `ex2`, 3 for `rcp` and 1 for each rounding.

use std::f32::consts::{FRAC_1_PI, LN_2, LOG2_E};

use crate::ptx::{Branch, FloatCmp, Real};

/// Adding this rounds a small value to an integer, which lands in the low bits.
const ROUNDER: f32 = 12_582_912.0;

fn polynomial<'a>(x: Real<'a>, coefficients: &[f32]) -> Real<'a> {
    let highest = x.ptx.real(coefficients[0]);
    coefficients[1..]
        .iter()
        .fold(highest, |sum, &next| x.fma(sum, next))
}

pub fn exp(x: Real) -> Real {
    (x * LOG2_E).rough_exp2()
}

/// `1 / (1 + 2^exponent)`. Nothing cancels, so the tail keeps its relative accuracy.
fn logistic(exponent: Real) -> Real {
    (exponent.rough_exp2() + 1.0).rough_reciprocal()
}

/// `x * fraction`, where the fraction is 0 at -inf and NaN at NaN.
fn part_of<'a>(x: Real<'a>, fraction: Real<'a>) -> Real<'a> {
    x.max(f32::MIN) * fraction
}

pub fn sigmoid(x: Real) -> Real {
    logistic(x * -LOG2_E)
}

pub fn silu(x: Real) -> Real {
    part_of(x, sigmoid(x))
}

pub fn gelu_tanh(x: Real) -> Real {
    /// -2 sqrt(2 / pi) log2(e), times 0.044715 and times 1.
    const EXPONENT: [f32; 2] = [-0.102_943_24, -2.302_208_2];
    part_of(x, logistic(x * polynomial(x * x, &EXPONENT)))
}

/// `relu(x) - |x| Q(|x|)`, where the normal distribution's tail Q(a) is `exp(-a² / 2) t P(t)` for
/// `t = 1 / (3 + a)`.
pub fn gelu(x: Real) -> Real {
    /// Within 8 + 2a², until the exponential underflows.
    const P: [f32; 7] = [
        85.841_27,
        -138.048_98,
        65.124_05,
        -2.797_493,
        4.224_875_5,
        1.141_138,
        0.400_150_36,
    ];
    let a = x.abs().min(14.0);
    let t = (a + 3.0).rough_reciprocal();
    let density = (a * a * (-LOG2_E / 2.0)).rough_exp2();
    (-a * t * polynomial(t, &P)).fma(density, x.max_or_nan(0.0))
}

pub fn tanh(x: Real) -> Real {
    /// tanh(a) is `a + a³ P(a²)` within 1.5, up to 0.6.
    const P: [f32; 4] = [0.015_613_2, -0.052_212_23, 0.133_131_27, -0.333_325_98];
    let (a, square) = (x.abs(), x * x);
    let near = (square * polynomial(square, &P)).fma(a, a);
    let far = logistic(a * (2.0 * LOG2_E)).fma(-2.0, 1.0);
    near.only_if(a.test(FloatCmp::Lt, 0.6), far).with_sign_of(x)
}

/// Near 1 the error of `lg2` is absolute, so a polynomial serves there.
pub fn ln(x: Real) -> Real {
    /// ln(1 + f) is `f + f² P(f)` within 3.3, for |f| up to 1/3.
    const P: [f32; 7] = [
        -0.152_635_77,
        0.169_904_25,
        -0.164_414_94,
        0.198_181_91,
        -0.250_062_8,
        0.333_367_35,
        -0.499_999_6,
    ];
    let f = x - 1.0;
    let near = (f * polynomial(f, &P)).fma(f, f);
    near.only_if(f.abs().test(FloatCmp::Lt, 1.0 / 3.0), x.rough_log2() * LN_2)
}

pub fn sin(x: Real) -> Real {
    let rounded = x.fma(FRAC_1_PI, ROUNDER);
    reduced_sine(x, rounded - ROUNDER, rounded)
}

/// cos(x) is sin(x + pi / 2).
pub fn cos(x: Real) -> Real {
    let rounded = x.fma(FRAC_1_PI, 0.5) + ROUNDER;
    reduced_sine(x, rounded - ROUNDER - 0.5, rounded)
}

/// `sin(x - turns * pi)`, negated if the bits of `parity` are odd.
fn reduced_sine<'a>(x: Real<'a>, turns: Real<'a>, parity: Real<'a>) -> Real<'a> {
    /// These add up to pi. All are positive, which keeps the sign of a zero.
    const PI: [f32; 3] = [3.141_592_5, 1.509_957_9e-7, 1.078_060_5e-14];
    /// sin(r) is `r P(r²)` within 0.3, for |r| up to 1.68.
    const P: [f32; 5] = [
        2.582_494_5e-6,
        -1.979_884_5e-4,
        8.332_917_5e-3,
        -0.166_666_54,
        1.0,
    ];
    let ptx = x.ptx;
    let r = PI.iter().fold(x, |rest, &part| turns.fma(-part, rest));
    let sine = (r * polynomial(r * r, &P)).max_or_nan(-1.0).min_or_nan(1.0);
    let signed = ptx.xor(sine.bits(), ptx.shl(parity.bits(), 31));
    ptx.real(ptx.reinterpret::<f32, u32>(signed))
}

/// Long division in binary, in which each step is exact.
pub fn remainder<'a>(dividend: Real<'a>, divisor: Real<'a>) -> Real<'a> {
    let ptx = dividend.ptx;
    let (whole, least) = (dividend.abs(), divisor.abs());
    let is_finite = whole.test(FloatCmp::Lt, f32::INFINITY);
    let is_defined = ptx.and(is_finite, ptx.real(0.0).test(FloatCmp::Lt, least));
    // NaN passes neither loop's test.
    let rest = whole.only_if(is_defined, f32::NAN);
    let step = ptx.real(ptx.copy::<f32>(least));
    ptx.regardless(|| {
        let fits_twice = || (step * 2.0).test(FloatCmp::Le, rest);
        ptx.while_loop("double", Branch::Divergent, fits_twice, || {
            ptx.set(step.register(), step * 2.0);
        });
        let is_unfinished = || least.test(FloatCmp::Le, rest);
        ptx.while_loop("subtract", Branch::Divergent, is_unfinished, || {
            let fits = step.test(FloatCmp::Le, rest);
            ptx.set(rest.register(), (rest - step).only_if(fits, rest));
            ptx.set(step.register(), step * 0.5);
        });
    });
    rest.with_sign_of(dividend)
}
