//! Arithmetic on f32, and on one or two f16s or bf16s.

use std::cmp::Ordering;
use std::num::FpCategory;

use super::arithmetic::{compute, computed_by, float, float_bits};
use super::element::{Element, Overflow};
use super::instruction::{Lanes, Op, Type};
use super::statement::Statement;
use super::{Parsed, approximate};

/// The lesser or greater of two numbers, with -0 below +0.
pub(super) fn extreme(s: &mut Statement) -> Parsed<impl Fn([f64; 2]) -> f64 + use<>> {
    let wanted = match s.opcode {
        "min" => Ordering::Less,
        _ => Ordering::Greater,
    };
    let (keeps_nans, by_magnitude) = (s.has("NaN"), s.has("xorsign"));
    if by_magnitude {
        s.require(&["abs"])?;
    }
    let pick = move |a: f64, b: f64| match (a.is_nan(), b.is_nan()) {
        (true, _) | (_, true) if keeps_nans => f64::NAN,
        (true, _) => b,
        (_, true) => a,
        _ if a.total_cmp(&b) == wanted => a,
        _ => b,
    };
    Ok(move |[a, b]: [f64; 2]| {
        if !by_magnitude {
            pick(a, b)
        } else if a.is_sign_negative() == b.is_sign_negative() {
            pick(a.abs(), b.abs())
        } else {
            -pick(a.abs(), b.abs())
        }
    })
}

/// Takes `.ftz`, and returns what it does to an operand or a result.
pub(super) fn flush(s: &mut Statement) -> impl Fn(f32) -> f32 + Copy + use<> {
    let flushes = s.has("ftz");
    move |value| {
        if flushes {
            flush_subnormal(value)
        } else {
            value
        }
    }
}

pub(super) fn flush_subnormal(value: f32) -> f32 {
    if value.is_subnormal() {
        0f32.copysign(value)
    } else {
        value
    }
}

/// An instruction from f32s to an f32, with its `.ftz` and `.sat`.
pub(super) fn single_op<const N: usize>(
    s: &mut Statement,
    f: impl Fn([f32; N]) -> f32 + Send + Sync + 'static,
) -> Parsed<Op> {
    let flush = flush(s);
    let saturates = ["add", "sub", "mul", "fma", "mad", "cvt"].contains(&s.opcode) && s.has("sat");
    compute(s, Type::F32, [Type::F32; N], move |bits| {
        float_bits(match flush(f(bits.map(|bits| flush(float(bits))))) {
            result if !saturates => result,
            result if result > 0.0 => result.min(1.0),
            _ => 0.0,
        })
    })
}

pub(super) fn test_property(
    s: &mut Statement,
    ty: Type,
    classify: fn(u64) -> FpCategory,
) -> Parsed<Op> {
    use FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
    let categories = s.modifier(|name| -> Option<&[FpCategory]> {
        Some(match name {
            "finite" => &[Zero, Subnormal, Normal],
            "infinite" => &[Infinite],
            "number" => &[Zero, Subnormal, Normal, Infinite],
            "notanumber" => &[Nan],
            "normal" => &[Zero, Normal],
            "subnormal" => &[Subnormal],
            _ => return None,
        })
    });
    let categories = categories.ok_or_else(|| s.unknown())?;
    compute(s, Type::PRED, [ty], move |[a]| {
        categories.contains(&classify(a)).into()
    })
}

/// `mul_add` is a call for each lane, unless the host's FMA is enabled at compile time. A product is
/// exact in f64, which vectorises. Rounding the sum twice can only go wrong if the first rounding
/// gives a tie, and where ties lie is easy to tell for a normal result.
fn fused_multiply_add(sources: &[&Lanes], results: &mut Lanes) {
    const EXTRA_BITS: u32 = f64::MANTISSA_DIGITS - f32::MANTISSA_DIGITS;
    let (a, b, c) = (
        sources[0].map(float),
        sources[1].map(float),
        sources[2].map(float),
    );
    let (mut rounded, mut doubts) = ([0.0; 32], 0);
    for lane in 0..32 {
        let sum = f64::from(a[lane]) * f64::from(b[lane]) + f64::from(c[lane]);
        rounded[lane] = sum as f32;
        let is_tie = (sum.to_bits() as u32) << (32 - EXTRA_BITS) == 1 << 31;
        let is_tiny = (rounded[lane].abs() <= f32::MIN_POSITIVE) & (sum != 0.0);
        doubts |= u32::from(is_tie | is_tiny);
    }
    if doubts != 0 {
        rounded = std::array::from_fn(|lane| a[lane].mul_add(b[lane], c[lane]));
    }
    for (result, rounded) in results.iter_mut().zip(rounded) {
        *result = float_bits(rounded);
    }
}

pub(super) fn single(s: &mut Statement) -> Parsed<Op> {
    if let Some(mode) = s.any_of(&["approx", "full"]) {
        return approximate::op(s, mode);
    }
    let rounded = s.has("rn");
    match s.opcode {
        "add" => single_op(s, |[a, b]| a + b),
        "sub" => single_op(s, |[a, b]| a - b),
        "mul" => single_op(s, |[a, b]| a * b),
        "fma" if rounded && !s.has_more_modifiers() => {
            computed_by(s, Type::F32, &[Type::F32; 3], Box::new(fused_multiply_add))
        }
        "fma" | "mad" if rounded => single_op(s, |[a, b, c]| a.mul_add(b, c)),
        "div" if rounded => single_op(s, |[a, b]| a / b),
        "rcp" if rounded => single_op(s, |[a]| a.recip()),
        "sqrt" if rounded => single_op(s, |[a]| a.sqrt()),
        "min" | "max" => {
            let extreme = extreme(s)?;
            single_op(s, move |both| extreme(both.map(f64::from)) as f32)
        }
        "neg" => single_op(s, |[a]| -a),
        "abs" => single_op(s, |[a]| a.abs()),
        "copysign" => compute(s, Type::F32, [Type::F32; 2], |[sign, magnitude]| {
            float(magnitude).copysign(float(sign)).to_bits().into()
        }),
        "testp" => test_property(s, Type::F32, |a| float(a).classify()),
        _ => Err(s.unknown()),
    }
}

/// A sum whose last bit is odd if it is inexact, so that rounding it again is as good as once.
fn sticky_sum(a: f64, b: f64) -> f64 {
    let sum = a + b;
    let part_of_b = sum - a;
    let error = (a - (sum - part_of_b)) + (b - part_of_b);
    if !sum.is_finite() || error == 0.0 || sum.to_bits() & 1 == 1 {
        sum
    } else if error > 0.0 {
        sum.next_up()
    } else {
        sum.next_down()
    }
}

/// The 16-bit numbers that a register holds.
#[derive(Clone, Copy)]
pub(super) struct Halves {
    element: Element,
    is_pair: bool,
}

impl Halves {
    pub fn named(name: &str) -> Option<Self> {
        let pair = Element::pair_named(name);
        let element = pair.or(Element::named(name))?;
        (element.bits() == 16).then_some(Self {
            element,
            is_pair: pair.is_some(),
        })
    }

    pub fn register(self) -> Type {
        if self.is_pair { Type::U32 } else { Type::U16 }
    }

    fn op<const N: usize>(
        self,
        s: &mut Statement,
        f: impl Fn([f64; N]) -> f64 + Send + Sync + 'static,
    ) -> Parsed<Op> {
        let (element, ty) = (self.element, self.register());
        compute(s, ty, [ty; N], move |registers| {
            let pairs = registers.map(|pair| element.widen_pair(pair));
            let results = [0, 1].map(|half| f(pairs.map(|pair| pair[half])));
            element.round_pair(results, Overflow::Infinity)
        })
    }

    /// Products are exact in f64, and sums of two have bits enough to be rounded twice.
    pub fn arithmetic(self, s: &mut Statement) -> Parsed<Op> {
        let rounded = s.has("rn");
        match s.opcode {
            "add" => self.op(s, |[a, b]| a + b),
            "sub" => self.op(s, |[a, b]| a - b),
            "mul" => self.op(s, |[a, b]| a * b),
            "fma" if rounded => self.op(s, |[a, b, c]| sticky_sum(a * b, c)),
            "min" | "max" => {
                let extreme = extreme(s)?;
                self.op(s, extreme)
            }
            "neg" => self.op(s, |[a]| -a),
            "abs" => self.op(s, |[a]| a.abs()),
            _ => Err(s.unknown()),
        }
    }
}
