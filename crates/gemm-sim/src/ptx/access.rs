//! Decodes ordinary loads, stores and atomics.

use super::Parsed;
use super::arithmetic::{float, float_bits};
use super::floating::flush_subnormal;
use super::instruction::{Class, Op, Place, Register, Space, Type, Update, Window};
use super::statement::Statement;

pub(super) const ORDERS: &[&str] = &["relaxed", "acquire", "release", "acq_rel"];
const SCOPES: &[&str] = &["cta", "cluster", "gpu", "sys"];
pub(super) const PREFETCH_SIZES: &[&str] = &["L2::64B", "L2::128B", "L2::256B"];
pub(super) const EVICTIONS: &[&str] = &[
    "L2::evict_first",
    "L2::evict_last",
    "L2::evict_normal",
    "L2::evict_unchanged",
];

pub(super) fn window(s: &mut Statement) -> Option<Window> {
    s.modifier(|text| match text {
        "shared" | "shared::cta" => Some(Window::Cta),
        "shared::cluster" => Some(Window::Cluster),
        _ => None,
    })
}

/// Takes a memory order and its scope, and says whether there was an order.
pub(super) fn ordering(s: &mut Statement) -> bool {
    s.any_of(SCOPES);
    s.any_of(ORDERS).is_some()
}

/// Shared memory has no generic addresses here, so a generic address is a global one.
fn place(s: &mut Statement, ty: Type, strong: bool) -> Parsed<Place> {
    let space = match window(s) {
        Some(window) => Space::Shared(window),
        None if s.opcode == "ld" && s.has("param") => Space::Param,
        None => {
            s.has("global");
            Space::Global
        }
    };
    let address = s.address(if space == Space::Global {
        Type::U64
    } else {
        Type::U32
    })?;
    Ok(Place {
        space,
        address,
        ty,
        strong,
    })
}

pub(super) fn cache_policy(s: &mut Statement) -> Parsed<()> {
    if s.has("L2::cache_hint") {
        s.source(Type::U64)?;
    }
    Ok(())
}

pub(super) fn load_or_store(s: &mut Statement) -> Parsed<Op> {
    let strong = ordering(s) || s.has("volatile");
    s.has("weak");
    s.has("nc");
    s.any_of(&["ca", "cg", "cs", "lu", "cv", "wb", "wt"]);
    s.any_of(&[
        "L1::no_allocate",
        "L1::evict_first",
        "L1::evict_last",
        "L1::evict_normal",
        "L1::evict_unchanged",
    ]);
    s.any_of(EVICTIONS);
    s.any_of(PREFETCH_SIZES);
    let ty = s.ty()?;
    let count = match s.any_of(&["v2", "v4"]) {
        None => 1,
        Some("v2") => 2,
        Some(_) => 4,
    };
    if ty == Type::PRED || count * ty.bytes() > 16 {
        return Err(s.unknown());
    }
    let op = if s.opcode == "ld" {
        let to = s.destinations(ty)?;
        Op::Load {
            to: s.exactly(count, to)?,
            from: place(s, ty, strong)?,
        }
    } else {
        let (to, values) = (place(s, ty, strong)?, s.sources(ty)?);
        Op::Store {
            to,
            values: s.exactly(count, values)?,
        }
    };
    cache_policy(s)?;
    Ok(op)
}

pub(super) fn integer_update(name: &str, ty: Type) -> Update {
    match (name, ty.class) {
        ("add", _) => |old, [b, _]| old.wrapping_add(b),
        ("min", Class::Signed) => |old, [b, _]| (old as i64).min(b as i64) as u64,
        ("max", Class::Signed) => |old, [b, _]| (old as i64).max(b as i64) as u64,
        ("min", _) => |old, [b, _]| old.min(b),
        ("max", _) => |old, [b, _]| old.max(b),
        ("and", _) => |old, [b, _]| old & b,
        ("or", _) => |old, [b, _]| old | b,
        ("xor", _) => |old, [b, _]| old ^ b,
        ("inc", _) => |old, [b, _]| if old >= b { 0 } else { old + 1 },
        ("dec", _) => |old, [b, _]| if old == 0 || old > b { b } else { old - 1 },
        ("exch", _) => |_, [b, _]| b,
        _ => |old, [b, c]| if old == b { c } else { old },
    }
}

pub(super) fn atomic(s: &mut Statement) -> Parsed<Op> {
    ordering(s);
    let ty = s.ty()?;
    let name = s.one_of(&[
        "add", "min", "max", "and", "or", "xor", "inc", "dec", "exch", "cas",
    ])?;
    let old = if s.opcode == "atom" {
        s.destination(ty)?
    } else {
        Register::SINK
    };
    let at = place(s, ty, true)?;
    let update: Update = match (name, ty.class) {
        ("add", _) if ty == Type::F64 => {
            |old, [b, _]| (f64::from_bits(old) + f64::from_bits(b)).to_bits()
        }
        ("add", Class::Float) if at.space == Space::Global => |old, [b, _]| {
            let [old, b] = [old, b].map(|bits| flush_subnormal(float(bits)));
            float_bits(flush_subnormal(old + b))
        },
        ("add", Class::Float) => |old, [b, _]| float_bits(float(old) + float(b)),
        (_, Class::Float | Class::Predicate) => return Err(s.unknown()),
        _ => integer_update(name, ty),
    };
    let first = s.source(ty)?;
    let second = if name == "cas" { s.source(ty)? } else { first };
    cache_policy(s)?;
    Ok(Op::Atomic {
        old,
        at,
        operands: [first, second],
        update,
    })
}

pub(super) fn matrices(s: &mut Statement) -> Parsed<Op> {
    s.require(&["sync", "aligned", "m8n8", "b16"])?;
    s.one_of(&["shared", "shared::cta"])?;
    let count = match s.one_of(&["x1", "x2", "x4"])? {
        "x1" => 1,
        "x2" => 2,
        _ => 4,
    };
    let transposed = s.has("trans");
    if s.opcode == "ldmatrix" {
        let to = s.destinations(Type::U32)?;
        return Ok(Op::LoadMatrix {
            to: s.exactly(count, to)?,
            from: s.address(Type::U32)?,
            transposed,
        });
    }
    let (to, values) = (s.address(Type::U32)?, s.sources(Type::U32)?);
    Ok(Op::StoreMatrix {
        to,
        values: s.exactly(count, values)?,
        transposed,
    })
}
