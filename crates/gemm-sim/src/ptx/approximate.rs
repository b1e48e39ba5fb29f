//! The approximate f32 instructions. Each result is off by most of what the PTX ISA allows, so
//! that code which needs more accuracy fails here, whatever a given GPU happens to deliver.

use std::f64::consts::PI;

use super::Parsed;
use super::floating::single_op;
use super::instruction::Op;
use super::statement::Statement;

const SHARE_OF_ALLOWANCE: f64 = 0.9;
/// Stands in for the allowance where the ISA gives none.
const UNBOUNDED: f64 = 0.5;

/// How far a result may be from the truth.
#[derive(Clone, Copy)]
enum Allowance {
    Ulps(f64),
    /// The base-2 logarithm of a relative error.
    Relative(f64),
    Absolute(f64),
}

use Allowance::{Absolute, Relative, Ulps};

impl Allowance {
    fn around(self, exact: f64) -> f64 {
        match self {
            // Just above a power of two, the finer steps below it count.
            Ulps(count) => {
                let below = (exact.abs() * (1.0 - 1e-6)) as f32;
                count * f64::from(below.next_up() - below)
            }
            Relative(exponent) => exact.abs() * exponent.exp2(),
            Absolute(error) => error,
        }
    }
}

/// `exact`, moved up or down as the bits of the operands decide.
fn perturb(exact: f64, allowance: Allowance, operands: &[f32]) -> f32 {
    let nearest = exact as f32;
    let keeps_sign = !matches!(allowance, Absolute(_));
    if !nearest.is_finite() || keeps_sign && nearest == 0.0 {
        return nearest;
    }
    let hash = operands.iter().fold(0u32, |hash, operand| {
        let mixed = (hash ^ operand.to_bits()).wrapping_mul(0x9e37_79b1);
        (mixed ^ mixed >> 15).wrapping_mul(0x85eb_ca6b)
    });
    let (allowed, rises) = (allowance.around(exact), hash >> 31 == 1);
    let shift = SHARE_OF_ALLOWANCE * if rises { allowed } else { -allowed };
    let far = (exact + shift) as f32;
    let nearer = if rises {
        far.next_down()
    } else {
        far.next_up()
    };
    let is_allowed = |result: &f32| {
        (f64::from(*result) - exact).abs() <= allowed
            && (!keeps_sign || result.is_sign_negative() == nearest.is_sign_negative())
    };
    let result = [far, nearer].into_iter().find(is_allowed);
    result.unwrap_or(nearest)
}

fn of_angle(angle: f64) -> Allowance {
    Absolute(match angle.abs() / PI {
        ..=2.0 => (-20.5f64).exp2(),
        ..=100.0 => (-14.7f64).exp2(),
        _ => UNBOUNDED,
    })
}

fn of_logarithm(operand: f64) -> Allowance {
    if 0.5 < operand && operand < 2.0 {
        Absolute((-22f64).exp2())
    } else {
        Relative(-22.0)
    }
}

fn of_tanh(operand: f64) -> Allowance {
    if operand.abs() < f32::MIN_POSITIVE.into() {
        Absolute(0.0)
    } else {
        Relative(-11.0)
    }
}

fn unary(s: &mut Statement, exact: fn(f64) -> f64, allowance: fn(f64) -> Allowance) -> Parsed<Op> {
    single_op(s, move |[a]| {
        let operand = f64::from(a);
        if a == 0.0 || !a.is_finite() {
            exact(operand) as f32
        } else {
            perturb(exact(operand), allowance(operand), &[a])
        }
    })
}

fn quotient([a, b]: [f32; 2]) -> f32 {
    perturb(f64::from(a) / f64::from(b), Ulps(2.0), &[a, b])
}

/// A product with the reciprocal, which underflows or overflows at the ends of the range.
fn fast_quotient([a, b]: [f32; 2]) -> f32 {
    if b.abs() > f32::MIN_POSITIVE.recip() {
        a * 0f32.copysign(b)
    } else if b.is_subnormal() {
        a * b.recip()
    } else {
        quotient([a, b])
    }
}

/// Decodes `s`, whose `.approx` or `.full` is `mode`.
pub(super) fn op(s: &mut Statement, mode: &str) -> Parsed<Op> {
    match (s.opcode, mode) {
        ("div", "full") => single_op(s, quotient),
        (_, "full") => Err(s.unknown()),
        ("div", _) => single_op(s, fast_quotient),
        ("ex2", _) => unary(s, f64::exp2, |_| Ulps(2.0)),
        ("lg2", _) => unary(s, f64::log2, of_logarithm),
        ("sin", _) => unary(s, f64::sin, of_angle),
        ("cos", _) => unary(s, f64::cos, of_angle),
        ("tanh", _) if !s.has("ftz") => unary(s, f64::tanh, of_tanh),
        ("rcp", _) => unary(s, f64::recip, |_| Ulps(1.0)),
        ("sqrt", _) => unary(s, f64::sqrt, |_| Relative(-23.0)),
        ("rsqrt", _) => unary(s, |a| a.sqrt().recip(), |_| Relative(-22.9)),
        _ => Err(s.unknown()),
    }
}
