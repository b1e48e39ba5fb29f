//! Instructions that compute one register from others, each decoded straight to its meaning.

use std::array;

use super::floating::{self, Halves};
use super::instruction::{Class, Function, Lanes, Op, Type};
use super::statement::Statement;
use super::{Parsed, double};

pub(crate) fn float(bits: u64) -> f32 {
    f32::from_bits(bits as u32)
}

/// The GPU's arithmetic has one NaN.
pub(crate) fn float_bits(value: f32) -> u64 {
    u64::from(if value.is_nan() {
        0x7fff_ffff
    } else {
        value.to_bits()
    })
}

/// `f` gets each operand extended to 64 bits as its type says. Inactive lanes are computed too, from
/// whatever they hold, so it must never panic.
fn lanewise<const N: usize>(
    types: [Type; N],
    f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Function {
    Box::new(move |sources: &[&Lanes], results: &mut Lanes| {
        let sources = &sources[..N];
        for (lane, result) in results.iter_mut().enumerate() {
            *result = f(array::from_fn(|index| {
                types[index].extend(sources[index][lane])
            }));
        }
    })
}

/// Reads the operands `d, a, b, ...` of the given types.
pub(super) fn compute<const N: usize>(
    s: &mut Statement,
    result: Type,
    types: [Type; N],
    f: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
) -> Parsed<Op> {
    computed_by(s, result, &types, lanewise(types, f))
}

pub(super) fn computed_by(
    s: &mut Statement,
    result: Type,
    types: &[Type],
    function: Function,
) -> Parsed<Op> {
    let to = s.destination(result)?;
    let sources = types
        .iter()
        .map(|&ty| s.source(ty))
        .collect::<Parsed<_>>()?;
    Ok(Op::Compute {
        to,
        sources,
        function,
    })
}

/// Decodes `s`, or calls it unknown.
pub(super) fn op(s: &mut Statement) -> Parsed<Op> {
    if let Some(halves) = s.modifier(Halves::named) {
        return halves.arithmetic(s);
    }
    let ty = s.ty()?;
    match (s.opcode, ty.class) {
        ("mov", _) => mov(s, ty),
        ("selp", _) => compute(
            s,
            ty,
            [ty, ty, Type::PRED],
            |[a, b, p]| if p != 0 { a } else { b },
        ),
        ("setp", _) => setp(s, ty),
        _ if ty == Type::F64 => double::op(s),
        (_, Class::Float) => floating::single(s),
        (_, Class::Predicate) => logic(s, ty),
        ("mul" | "mad", _) => multiply(s, ty),
        ("shl" | "shr" | "shf" | "bfe" | "bfi" | "prmt", _) => bit_field(s, ty),
        ("vabsdiff4", _) if ty == Type::U32 => {
            s.require(&["u32", "u32"])?;
            compute(s, ty, [ty; 3], |[a, b, _]| {
                let [a, b] = [a, b].map(u64::to_le_bytes);
                u32::from_le_bytes(array::from_fn(|byte| a[byte].abs_diff(b[byte]))).into()
            })
        }
        ("lop3", Class::Bits) if ty.bits == 32 => truth_table(s, ty),
        (_, Class::Bits) => logic(s, ty),
        _ => integer(s, ty),
    }
}

fn mov(s: &mut Statement, ty: Type) -> Parsed<Op> {
    let part_bits = |s: &Statement, parts: usize| match parts {
        2 | 4 if ty.class == Class::Bits && ty.bits >= 8 * parts as u32 => {
            Ok(ty.bits / parts as u32)
        }
        _ => Err(s.error(&format!("a vector of {parts}"))),
    };
    let byte = Type::new(Class::Bits, 8);
    if s.vector_follows(0) {
        let to = s.destinations(byte)?;
        let part_bits = part_bits(s, to.len())?;
        return Ok(Op::Unpack {
            to,
            from: s.source(ty)?,
            part_bits,
        });
    }
    if !s.vector_follows(1) {
        return compute(s, ty, [ty], |[a]| a);
    }
    let (to, sources) = (s.destination(ty)?, s.sources(byte)?);
    let bits = part_bits(s, sources.len())?;
    let part = Type::new(Class::Bits, bits);
    let function = match sources.len() {
        2 => lanewise([part; 2], move |[a, b]| a | b << bits),
        _ => lanewise([part; 4], move |[a, b, c, d]| {
            a | (b | (c | d << bits) << bits) << bits
        }),
    };
    Ok(Op::Compute {
        to,
        sources,
        function,
    })
}

fn logic(s: &mut Statement, ty: Type) -> Parsed<Op> {
    match s.opcode {
        "and" => compute(s, ty, [ty; 2], |[a, b]| a & b),
        "or" => compute(s, ty, [ty; 2], |[a, b]| a | b),
        "xor" => compute(s, ty, [ty; 2], |[a, b]| a ^ b),
        "not" => compute(s, ty, [ty], |[a]| !a),
        "popc" => compute(s, Type::U32, [ty], |[a]| a.count_ones().into()),
        "clz" => compute(s, Type::U32, [ty], move |[a]| {
            (a.leading_zeros() + ty.bits - 64).into()
        }),
        _ => Err(s.unknown()),
    }
}

/// Bit 4a + 2b + c of the table is the result for the bits a, b and c.
fn truth_table(s: &mut Statement, ty: Type) -> Parsed<Op> {
    let to = s.destination(ty)?;
    let sources = [s.source(ty)?, s.source(ty)?, s.source(ty)?];
    let table = s.constant(|table| (0..256).contains(&table))? as u64;
    let rows: [u64; 8] = array::from_fn(|row| (table >> row & 1).wrapping_neg());
    let select = |bits: u64, clear: u64, set: u64| clear & !bits | set & bits;
    Ok(Op::Compute {
        to,
        sources: sources.into(),
        function: lanewise([ty; 3], move |[a, b, c]| {
            let by_c = |row: usize| select(c, rows[row], rows[row + 1]);
            select(a, select(b, by_c(0), by_c(2)), select(b, by_c(4), by_c(6)))
        }),
    })
}

/// An extended operand as the number that it stands for.
pub(super) fn number(ty: Type, value: u64) -> i128 {
    if ty.is_signed() {
        (value as i64).into()
    } else {
        value.into()
    }
}

fn integer(s: &mut Statement, ty: Type) -> Parsed<Op> {
    let n = move |value| number(ty, value);
    // PTX leaves the result of a division by zero unspecified.
    let or_ones = |result: Option<i128>| result.map_or(u64::MAX, |value| value as u64);
    match s.opcode {
        "add" => compute(s, ty, [ty; 2], |[a, b]| a.wrapping_add(b)),
        "sub" => compute(s, ty, [ty; 2], |[a, b]| a.wrapping_sub(b)),
        "div" => compute(s, ty, [ty; 2], move |[a, b]| {
            or_ones(n(a).checked_div(n(b)))
        }),
        "rem" => compute(s, ty, [ty; 2], move |[a, b]| {
            or_ones(n(a).checked_rem(n(b)))
        }),
        "min" => compute(s, ty, [ty; 2], move |[a, b]| n(a).min(n(b)) as u64),
        "max" => compute(s, ty, [ty; 2], move |[a, b]| n(a).max(n(b)) as u64),
        "neg" => compute(s, ty, [ty], |[a]| a.wrapping_neg()),
        "abs" => compute(s, ty, [ty], move |[a]| n(a).unsigned_abs() as u64),
        _ => Err(s.unknown()),
    }
}

fn multiply(s: &mut Statement, ty: Type) -> Parsed<Op> {
    let half = s.one_of(&["lo", "hi", "wide"])?;
    let result = match half {
        "wide" if ty.bits == 64 => return Err(s.unknown()),
        "wide" => Type::new(ty.class, 2 * ty.bits),
        _ => ty,
    };
    let high = move |a, b| (number(ty, a).wrapping_mul(number(ty, b)) >> ty.bits) as u64;
    match (s.opcode, half) {
        ("mul", "hi") => compute(s, ty, [ty; 2], move |[a, b]| high(a, b)),
        ("mul", _) => compute(s, result, [ty; 2], |[a, b]| a.wrapping_mul(b)),
        (_, "hi") => compute(s, ty, [ty; 3], move |[a, b, c]| high(a, b).wrapping_add(c)),
        _ => compute(s, result, [ty, ty, result], |[a, b, c]| {
            a.wrapping_mul(b).wrapping_add(c)
        }),
    }
}

fn low_ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

fn bit_field(s: &mut Statement, ty: Type) -> Parsed<Op> {
    const AMOUNT: Type = Type::U32;
    match s.opcode {
        "shl" => compute(s, ty, [ty, AMOUNT], |[a, n]| a.unbounded_shl(n as u32)),
        "shr" if ty.is_signed() => compute(s, ty, [ty, AMOUNT], |[a, n]| {
            (a as i64).unbounded_shr(n as u32) as u64
        }),
        "shr" => compute(s, ty, [ty, AMOUNT], |[a, n]| a.unbounded_shr(n as u32)),
        "bfe" => compute(s, ty, [ty, AMOUNT, AMOUNT], move |[a, start, length]| {
            let (start, length) = (start as u8, u64::from(length as u8).min(64));
            let field = number(ty, a).unbounded_shr(start.into()) as u64 & low_ones(length);
            let negative = ty.is_signed() && length > 0 && field >> (length - 1) == 1;
            if negative {
                field | !low_ones(length)
            } else {
                field
            }
        }),
        "bfi" => compute(
            s,
            ty,
            [ty, ty, AMOUNT, AMOUNT],
            |[field, base, start, length]| {
                let start = u32::from(start as u8);
                let mask = low_ones(length & 0xff).unbounded_shl(start);
                base & !mask | field.unbounded_shl(start) & mask
            },
        ),
        "shf" if ty.bits == 32 => {
            let left = s.one_of(&["l", "r"])? == "l";
            let clamps = s.one_of(&["clamp", "wrap"])? == "clamp";
            compute(s, ty, [ty, ty, AMOUNT], move |[low, high, n]| {
                let (both, n) = (high << 32 | low, if clamps { n.min(32) } else { n & 31 });
                if left { both << n >> 32 } else { both >> n }
            })
        }
        "prmt" if ty.bits == 32 => compute(s, ty, [ty; 3], |[low, high, selectors]| {
            let bytes = (high << 32 | low).to_le_bytes();
            let pick = |index: usize| {
                let selector = (selectors >> (4 * index)) as usize;
                let byte = bytes[selector & 7];
                if selector & 8 == 0 {
                    byte
                } else {
                    (byte as i8 >> 7) as u8
                }
            };
            u32::from_le_bytes(array::from_fn(pick)).into()
        }),
        _ => Err(s.unknown()),
    }
}

/// Whether a comparison holds when its operands are less, equal, greater and unordered.
fn outcomes(comparison: &str, ty: Type) -> Option<[bool; 4]> {
    let is_float = ty.class == Class::Float;
    let (ordered, unordered) = match comparison.strip_suffix('u') {
        Some(ordered) if is_float => (ordered, true),
        _ => (comparison, false),
    };
    Some(match ordered {
        "eq" => [false, true, false, unordered],
        "ne" => [true, false, true, unordered],
        "lt" | "lo" => [true, false, false, unordered],
        "le" | "ls" => [true, true, false, unordered],
        "gt" | "hi" => [false, false, true, unordered],
        "ge" | "hs" => [false, true, true, unordered],
        "num" if is_float => [true, true, true, false],
        "nan" if is_float => [false, false, false, true],
        _ => return None,
    })
}

fn setp(s: &mut Statement, ty: Type) -> Parsed<Op> {
    let outcomes = s
        .modifier(|text| outcomes(text, ty))
        .ok_or_else(|| s.unknown())?;
    let flush = floating::flush(s);
    let holds = move |a: u64, b: u64| {
        let order = match ty.class {
            _ if ty == Type::F64 => f64::from_bits(a).partial_cmp(&f64::from_bits(b)),
            Class::Float => flush(float(a)).partial_cmp(&flush(float(b))),
            Class::Signed => Some((a as i64).cmp(&(b as i64))),
            _ => Some(a.cmp(&b)),
        };
        u64::from(outcomes[order.map_or(3, |order| (order as isize + 1) as usize)])
    };
    let combine: fn(u64, u64) -> u64 = match s.any_of(&["and", "or", "xor"]) {
        None => return compute(s, Type::PRED, [ty; 2], move |[a, b]| holds(a, b)),
        Some("and") => |p, q| p & q,
        Some("or") => |p, q| p | q,
        Some(_) => |p, q| p ^ q,
    };
    compute(s, Type::PRED, [ty, ty, Type::PRED], move |[a, b, c]| {
        combine(holds(a, b), c)
    })
}
