//! The `cvt` instruction.

use super::Parsed;
use super::arithmetic::{compute, float, float_bits, number};
use super::element::{Element, Overflow};
use super::floating::{flush, single_op};
use super::instruction::{Class, Op, Type};
use super::statement::Statement;

#[derive(Clone, Copy)]
enum Format {
    Integer(Type),
    Single,
    Half(Element),
    Pair(Element),
}

impl Format {
    fn named(name: &str) -> Option<Self> {
        if let Some(element) = Element::pair_named(name) {
            return Some(Self::Pair(element));
        }
        if let Some(element) = Element::named(name) {
            return (element.bits() == 16).then_some(Self::Half(element));
        }
        match Type::named(name)? {
            Type::F32 => Some(Self::Single),
            ty => matches!(ty.class, Class::Signed | Class::Unsigned).then_some(Self::Integer(ty)),
        }
    }
}

fn saturate(ty: Type, value: i128) -> u64 {
    let limit = 1i128 << (ty.bits - u32::from(ty.is_signed()));
    value.clamp(if ty.is_signed() { -limit } else { 0 }, limit - 1) as u64
}

fn integer_rounding(s: &mut Statement) -> Option<fn(f32) -> f32> {
    Some(match s.any_of(&["rni", "rzi", "rmi", "rpi"])? {
        "rni" => f32::round_ties_even,
        "rzi" => f32::trunc,
        "rmi" => f32::floor,
        _ => f32::ceil,
    })
}

fn overflow(s: &mut Statement, to: Element) -> Parsed<Overflow> {
    match s.has("satfinite") {
        true => Ok(Overflow::Saturate),
        false if to.bits() == 8 => Err(s.error("`.satfinite` is missing")),
        false => Ok(Overflow::Infinity),
    }
}

fn pair_of(element: Element) -> Type {
    Type::new(Class::Bits, 2 * element.bits())
}

pub(super) fn op(s: &mut Statement) -> Parsed<Op> {
    use Element::{E4m3, E5m2, F16};
    use Format::{Half, Integer, Pair, Single};
    const F32: Type = Type::F32;
    let formats = s.modifier(Format::named).zip(s.modifier(Format::named));
    match formats.ok_or_else(|| s.unknown())? {
        (Integer(to), Integer(from)) if s.has("sat") => {
            compute(s, to, [from], move |[a]| saturate(to, number(from, a)))
        }
        (Integer(to), Integer(from)) => compute(s, to, [from], move |[a]| to.extend(a)),
        (Single, Integer(from)) if s.has("rn") => {
            compute(
                s,
                F32,
                [from],
                move |[a]| float_bits(number(from, a) as f32),
            )
        }
        (Integer(to), Single) => {
            let round = integer_rounding(s).ok_or_else(|| s.unknown())?;
            let flush = flush(s);
            // This conversion saturates whether it is told to or not.
            s.has("sat");
            compute(s, to, [F32], move |[a]| match flush(float(a)) {
                a if a.is_nan() && to.bits == 64 => 1 << 63,
                a => saturate(to, round(a) as i128),
            })
        }
        (Single, Single) => {
            let round = integer_rounding(s).unwrap_or(|a| a);
            single_op(s, move |[a]| round(a))
        }
        (Single, Half(from)) => compute(s, F32, [Type::U16], move |[a]| {
            float_bits(from.widen(a as u16))
        }),
        (Half(to), Single) if s.has("rn") => {
            let overflow = overflow(s, to)?;
            compute(s, Type::U16, [F32], move |[a]| {
                to.round(float(a).into(), overflow)
            })
        }
        (Pair(to), Single) if s.has("rn") => {
            let overflow = overflow(s, to)?;
            compute(s, pair_of(to), [F32; 2], move |[high, low]| {
                to.round_pair([low, high].map(|bits| float(bits).into()), overflow)
            })
        }
        (Pair(to @ (E4m3 | E5m2)), Pair(from @ F16))
        | (Pair(to @ F16), Pair(from @ (E4m3 | E5m2)))
            if s.has("rn") =>
        {
            let overflow = overflow(s, to)?;
            compute(s, pair_of(to), [pair_of(from)], move |[a]| {
                to.round_pair(from.widen_pair(a), overflow)
            })
        }
        _ => Err(s.unknown()),
    }
}
