//! The f32 functions, over the GPU's approximate instructions. None has a branch.
//!
//! Errors are in units of 2^-24. The stated bounds allow 5 for `ex2`, 3 for `rcp` and 1 for each
//! rounding.

use std::f32::consts::{FRAC_1_PI, LN_2, LOG2_E, TAU};

use super::{Functions, polynomial};
use crate::expr::{Kind, Operation, single_constant};
use crate::ptx;
use crate::ptx::{FloatCmp, Ptx, Reg};

type Real<'a> = ptx::Real<'a, f32>;

impl Functions for f32 {
    const ROUNDER: Self = 12_582_912.0;
    const FRAC_1_PI: Self = FRAC_1_PI;
    const PI: [Self; 3] = [3.141_592_5, 1.509_957_9e-7, 1.078_060_5e-14];
    /// Up to 1.96.
    const SINE: &[Self] = &[
        -2.286_603e-8,
        2.744_381_6e-6,
        -1.983_856_8e-4,
        8.333_305e-3,
        -1.666_666_6e-1,
        1.0,
    ];
    const FAST_REACH: Self = 4_194_304.0;
    const RADIANS_PER_UNIT: Self = TAU / 4_294_967_296.0;
    const FRACTION_BITS: u32 = Self::MANTISSA_DIGITS - 1;
    const EXPONENT_BIAS: u32 = 127;
    const NAN: Self = Self::NAN;

    fn constant(value: f64, kind: Kind) -> Self {
        single_constant(value, kind)
    }

    fn unary(operation: Operation, x: Real) -> Real {
        match operation {
            Operation::Rsqrt => x.approx_rsqrt(),
            Operation::Exp => (x * LOG2_E).approx_exp2(),
            Operation::Exp2 => x.approx_exp2(),
            Operation::Ln => ln(x),
            Operation::Tanh => tanh(x),
            Operation::Relu => x.max_or_nan(0.0),
            Operation::Gelu => gelu(x),
            Operation::GeluTanh => gelu_tanh(x),
            Operation::Silu => part_of(x, sigmoid(x)),
            Operation::Sigmoid => sigmoid(x),
            Operation::FromU32 => x.ptx.to_real(x.bits()),
            _ => unreachable!("`{operation}` has one form for both types"),
        }
    }

    fn clamp<'a>(x: Real<'a>, [low, high]: [Real<'a>; 2]) -> Real<'a> {
        x.max_or_nan(low).min_or_nan(high)
    }

    fn words(x: Real) -> Vec<Reg<u32>> {
        vec![x.bits()]
    }

    fn from_words<'a>(ptx: &'a Ptx, words: &[Reg<u32>]) -> Real<'a> {
        ptx.real(ptx.reinterpret::<f32, u32>(words[0]))
    }

    fn from_integer(ptx: &Ptx, integer: Reg<u32>) -> Real<'_> {
        ptx.to_real(integer)
    }
}

/// `1 / (1 + 2^exponent)`. Nothing cancels, so the tail keeps its relative accuracy.
fn logistic(exponent: Real) -> Real {
    (exponent.approx_exp2() + 1.0).approx_reciprocal()
}

/// `x * fraction`, where the fraction is 0 at -inf and NaN at NaN.
fn part_of<'a>(x: Real<'a>, fraction: Real<'a>) -> Real<'a> {
    x.max(f32::MIN) * fraction
}

fn sigmoid(x: Real) -> Real {
    logistic(x * -LOG2_E)
}

fn gelu_tanh(x: Real) -> Real {
    /// -2 sqrt(2 / pi) log2(e), times 0.044715 and times 1.
    const EXPONENT: [f32; 2] = [-0.102_943_24, -2.302_208_2];
    part_of(x, logistic(x * polynomial(x * x, &EXPONENT)))
}

/// `relu(x) - |x| Q(|x|)`, where the normal distribution's tail Q(a) is `t 2^(a L(a) + P(t))` for
/// `t = 1 / (3.375 + a)`.
fn gelu(x: Real) -> Real {
    /// Together they are within 9 + a², until the exponential underflows.
    const L: [f32; 2] = [-0.721_412_8, 0.003_950_494];
    const P: [f32; 6] = [
        207.926_7,
        -253.546_14,
        98.435_12,
        -10.161_402,
        6.752_836,
        -1.435_056_3,
    ];
    let a = x.abs();
    let t = (a + 3.375).approx_reciprocal();
    let power = a.fma(polynomial(a, &L), polynomial(t, &P)).approx_exp2();
    // The product is at most 1, and at an infinity its NaN becomes 0.
    (-a.saturated_product(t)).fma(power, x.max_or_nan(0.0))
}

fn tanh(x: Real) -> Real {
    /// tanh(a) is `a + a³ P(a²)` within 1.5, up to 0.6.
    const P: [f32; 4] = [0.015_613_2, -0.052_212_23, 0.133_131_27, -0.333_325_98];
    let (a, square) = (x.abs(), x * x);
    let near = (square * polynomial(square, &P)).fma(a, a);
    let far = logistic(a * (2.0 * LOG2_E)).fma(-2.0, 1.0);
    near.only_if(a.test(FloatCmp::Lt, 0.6), far).with_sign_of(x)
}

/// Near 1 the error of `lg2` is absolute, so a polynomial serves there.
fn ln(x: Real) -> Real {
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
    near.only_if(
        f.abs().test(FloatCmp::Lt, 1.0 / 3.0),
        x.approx_log2() * LN_2,
    )
}
