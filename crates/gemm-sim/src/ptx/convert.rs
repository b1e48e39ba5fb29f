//! The `cvt` instruction.

use half::{bf16, f16};

use super::Parsed;
use super::arithmetic::{compute, float, float_bits, number};
use super::instruction::{Class, Element, Op, Type};
use super::statement::Statement;

#[derive(Clone, Copy)]
enum Format {
    Integer(Type),
    Single,
    Half(Element),
    HalfPair(Element),
}

impl Format {
    fn named(name: &str) -> Option<Self> {
        match name.strip_suffix("x2") {
            Some(element) => Element::named(element).map(Self::HalfPair),
            None => Element::named(name)
                .map(Self::Half)
                .or_else(|| match Type::named(name)? {
                    Type::F32 => Some(Self::Single),
                    ty => matches!(ty.class, Class::Signed | Class::Unsigned)
                        .then_some(Self::Integer(ty)),
                }),
        }
    }
}

impl Element {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "f16" => Some(Self::F16),
            "bf16" => Some(Self::Bf16),
            _ => None,
        }
    }

    pub(crate) fn widen(self, bits: u16) -> f32 {
        match self {
            Self::F16 => f16::from_bits(bits).to_f32_const(),
            Self::Bf16 => f32::from_bits(u32::from(bits) << 16),
        }
    }

    fn round(self, value: f32) -> u64 {
        match self {
            _ if value.is_nan() => 0x7fff,
            Self::F16 => f16::from_f32(value).to_bits().into(),
            Self::Bf16 => bf16::from_f32(value).to_bits().into(),
        }
    }
}

fn saturate(ty: Type, value: i128) -> u64 {
    let limit = 1i128 << (ty.bits - u32::from(ty.is_signed()));
    value.clamp(if ty.is_signed() { -limit } else { 0 }, limit - 1) as u64
}

fn integer_rounding(s: &mut Statement) -> Parsed<fn(f32) -> f32> {
    Ok(match s.one_of(&["rni", "rzi", "rmi", "rpi"])? {
        "rni" => f32::round_ties_even,
        "rzi" => f32::trunc,
        "rmi" => f32::floor,
        _ => f32::ceil,
    })
}

pub(super) fn op(s: &mut Statement) -> Parsed<Op> {
    use Format::{Half, HalfPair, Integer, Single};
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
            let round = integer_rounding(s)?;
            compute(s, to, [F32], move |[a]| {
                saturate(to, round(float(a)) as i128)
            })
        }
        (Single, Single) => {
            let round = integer_rounding(s)?;
            compute(s, F32, [F32], move |[a]| float_bits(round(float(a))))
        }
        (Single, Half(from)) => compute(s, F32, [Type::U16], move |[a]| {
            float_bits(from.widen(a as u16))
        }),
        (Half(to), Single) if s.has("rn") => {
            compute(s, Type::U16, [F32], move |[a]| to.round(float(a)))
        }
        (HalfPair(to), Single) if s.has("rn") => {
            compute(s, Type::U32, [F32; 2], move |[high, low]| {
                to.round(float(high)) << 16 | to.round(float(low))
            })
        }
        _ => Err(s.unknown()),
    }
}
