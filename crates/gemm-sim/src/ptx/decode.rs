//! From an opcode and its modifiers to an [`Op`].

use super::arithmetic::{self, compute, float, float_bits};
use super::instruction::{
    Class, Element, MatrixOperand, MbarrierAction, NamedBarrier, Op, Operand, Place, Register,
    Shuffle, ShuffleMode, Space, TensorLoad, Type, Update, Wgmma, Window,
};
use super::statement::Statement;
use super::{PARAM_WINDOW, Parsed, convert};

const ORDERS: &[&str] = &["relaxed", "acquire", "release", "acq_rel"];
const SCOPES: &[&str] = &["cta", "cluster", "gpu", "sys"];
const EVICTIONS: &[&str] = &[
    "L2::evict_first",
    "L2::evict_last",
    "L2::evict_normal",
    "L2::evict_unchanged",
];

pub(super) fn op(s: &mut Statement) -> Parsed<Op> {
    match s.opcode {
        "bra" => {
            s.has("uni");
            s.label().map(Op::Branch)
        }
        "ret" | "exit" => Ok(Op::Exit),
        "trap" => Ok(Op::Trap),
        "cvt" => convert::op(s),
        "cvta" => generic_address(s),
        "ld" | "st" => load_or_store(s),
        "atom" | "red" => atomic(s),
        "stmatrix" => store_matrix(s),
        "mapa" => {
            s.require(&["shared::cluster"])?;
            let ty = s.ty()?;
            let (to, address) = (s.destination(ty)?, s.source(ty)?);
            Ok(Op::MapAddress {
                to,
                address,
                rank: s.source(Type::U32)?,
            })
        }
        "shfl" => shuffle(s),
        "elect" => {
            s.require(&["sync"])?;
            let (lane, elected) = (s.destination(Type::U32)?, s.second_destination()?);
            Ok(Op::Elect {
                lane,
                elected,
                members: s.source(Type::U32)?,
            })
        }
        "bar" | "barrier" => barrier(s),
        "mbarrier" => mbarrier(s),
        "fence" | "membar" => fence(s),
        "cp" => bulk_copy(s),
        "wgmma" => wgmma(s),
        "setmaxnreg" => {
            s.one_of(&["inc", "dec"])?;
            s.require(&["sync", "aligned", "u32"])?;
            let count = s.constant(|n| (24..=256).contains(&n) && n % 8 == 0)?;
            Ok(Op::SetMaxRegisters(count as u32))
        }
        "nanosleep" | "griddepcontrol" | "prefetch" | "createpolicy" => hint(s),
        _ => arithmetic::op(s),
    }
}

fn hint(s: &mut Statement) -> Parsed<Op> {
    match s.opcode {
        "nanosleep" => {
            s.require(&["u32"])?;
            s.source(Type::U32)?;
        }
        "griddepcontrol" => {
            s.one_of(&["wait", "launch_dependents"])?;
        }
        "prefetch" => {
            s.one_of(&["tensormap", "L1", "L2"])?;
            s.any_of(&["global", "param"]);
            s.address(Type::U64)?;
        }
        _ => {
            s.require(&["fractional", "b64"])?;
            s.one_of(EVICTIONS)?;
            s.any_of(EVICTIONS);
            s.destination(Type::U64)?;
            s.optional_source(Type::F32)?;
        }
    }
    Ok(Op::Nothing)
}

fn generic_address(s: &mut Statement) -> Parsed<Op> {
    s.require(&["u64"])?;
    let shift = match (s.has("to"), s.one_of(&["global", "param"])?) {
        (_, "global") => 0,
        (false, _) => PARAM_WINDOW,
        (true, _) => PARAM_WINDOW.wrapping_neg(),
    };
    compute(s, Type::U64, [Type::U64], move |[address]| {
        address.wrapping_add(shift)
    })
}

fn window(s: &mut Statement) -> Option<Window> {
    s.modifier(|text| match text {
        "shared" | "shared::cta" => Some(Window::Cta),
        "shared::cluster" => Some(Window::Cluster),
        _ => None,
    })
}

/// Takes a memory order and its scope, and says whether there was an order.
fn ordering(s: &mut Statement) -> bool {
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

fn cache_policy(s: &mut Statement) -> Parsed<()> {
    if s.has("L2::cache_hint") {
        s.source(Type::U64)?;
    }
    Ok(())
}

fn load_or_store(s: &mut Statement) -> Parsed<Op> {
    let strong = ordering(s) || s.has("volatile");
    s.has("weak");
    s.has("nc");
    s.any_of(&["ca", "cg", "cs", "lu", "cv", "wb", "wt"]);
    s.any_of(&[
        "L1::no_allocate",
        "L1::evict_first",
        "L1::evict_last",
        "L1::evict_normal",
    ]);
    s.any_of(&["L2::64B", "L2::128B", "L2::256B"]);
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

fn flush_subnormal(value: f32) -> f32 {
    if value.is_subnormal() {
        0f32.copysign(value)
    } else {
        value
    }
}

fn atomic(s: &mut Statement) -> Parsed<Op> {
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
        ("add", Class::Float) if at.space == Space::Global => |old, [b, _]| {
            let [old, b] = [old, b].map(|bits| flush_subnormal(float(bits)));
            float_bits(flush_subnormal(old + b))
        },
        ("add", Class::Float) => |old, [b, _]| float_bits(float(old) + float(b)),
        (_, Class::Float | Class::Predicate) => return Err(s.unknown()),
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

fn store_matrix(s: &mut Statement) -> Parsed<Op> {
    s.require(&["sync", "aligned", "m8n8", "b16"])?;
    s.one_of(&["shared", "shared::cta"])?;
    let count = match s.one_of(&["x1", "x2", "x4"])? {
        "x1" => 1,
        "x2" => 2,
        _ => 4,
    };
    let (to, values) = (s.address(Type::U32)?, s.sources(Type::U32)?);
    Ok(Op::StoreMatrix {
        to,
        values: s.exactly(count, values)?,
        transposed: s.has("trans"),
    })
}

fn shuffle(s: &mut Statement) -> Parsed<Op> {
    s.require(&["sync", "b32"])?;
    Ok(Op::Shuffle(Shuffle {
        mode: match s.one_of(&["up", "down", "bfly", "idx"])? {
            "up" => ShuffleMode::Up,
            "down" => ShuffleMode::Down,
            "bfly" => ShuffleMode::Butterfly,
            _ => ShuffleMode::Index,
        },
        to: s.destination(Type::U32)?,
        in_range: s.second_destination()?,
        value: s.source(Type::U32)?,
        lane: s.source(Type::U32)?,
        clamp: s.source(Type::U32)?,
        members: s.source(Type::U32)?,
    }))
}

fn barrier(s: &mut Statement) -> Parsed<Op> {
    let aligned = s.opcode == "bar" || s.has("aligned");
    match s.any_of(&["warp", "cluster", "cta"]) {
        Some("warp") => {
            s.require(&["sync"])?;
            Ok(Op::WarpBarrier {
                members: s.source(Type::U32)?,
            })
        }
        Some("cluster") => {
            s.any_of(ORDERS);
            Ok(match s.one_of(&["arrive", "wait"])? {
                "arrive" => Op::ClusterArrive { aligned },
                _ => Op::ClusterWait { aligned },
            })
        }
        _ => Ok(Op::NamedBarrier(NamedBarrier {
            waits: s.one_of(&["sync", "arrive"])? == "sync",
            id: s.source(Type::U32)?,
            threads: s.optional_source(Type::U32)?,
            aligned,
        })),
    }
}

fn mbarrier(s: &mut Statement) -> Parsed<Op> {
    const ZERO: Operand = Operand::Immediate(0);
    const ONE: Operand = Operand::Immediate(1);
    ordering(s);
    s.require(&["b64"])?;
    let window = window(s).ok_or_else(|| s.unknown())?;
    let name = s.one_of(&[
        "init",
        "inval",
        "arrive",
        "expect_tx",
        "try_wait",
        "test_wait",
    ])?;
    let to = match name {
        // Only waits by parity are modelled, so nothing can use the state that an arrival returns.
        "arrive" => s.destination(Type::U64)?,
        "try_wait" | "test_wait" => s.destination(Type::PRED)?,
        _ => Register::SINK,
    };
    let at = s.address(Type::U32)?;
    let action = match name {
        "init" => MbarrierAction::Init {
            count: s.source(Type::U32)?,
        },
        "inval" => MbarrierAction::Invalidate,
        "expect_tx" => MbarrierAction::Arrive {
            count: ZERO,
            bytes: s.source(Type::U32)?,
        },
        "arrive" if s.has("expect_tx") => MbarrierAction::Arrive {
            count: ONE,
            bytes: s.source(Type::U32)?,
        },
        "arrive" => {
            let count = s.optional_source(Type::U32)?.unwrap_or(ONE);
            MbarrierAction::Arrive { count, bytes: ZERO }
        }
        _ => {
            s.require(&["parity"])?;
            let parity = s.source(Type::U32)?;
            let _time_limit = s.optional_source(Type::U32)?;
            MbarrierAction::Test { to, parity }
        }
    };
    if window == Window::Cluster && !matches!(action, MbarrierAction::Arrive { .. }) {
        return Err(s.unknown());
    }
    Ok(Op::Mbarrier { at, window, action })
}

fn fence(s: &mut Statement) -> Parsed<Op> {
    if s.has("proxy") {
        s.require(&["async"])?;
        if s.has("global") {
            return Ok(Op::Nothing);
        }
        window(s);
        return Ok(Op::ProxyFence);
    }
    s.has("mbarrier_init");
    s.any_of(&["sc", "gl"]);
    ordering(s);
    Ok(Op::Nothing)
}

fn group_count(s: &mut Statement) -> Parsed<u32> {
    s.constant(|n| u32::try_from(n).is_ok()).map(|n| n as u32)
}

fn bulk_copy(s: &mut Statement) -> Parsed<Op> {
    s.require(&["async", "bulk"])?;
    match s.one_of(&["commit_group", "wait_group", "tensor"])? {
        "commit_group" => return Ok(Op::BulkCommit),
        "wait_group" => {
            return Ok(Op::BulkWait {
                reads_only: s.has("read"),
                pending: group_count(s)?,
            });
        }
        _ => {}
    }
    let ranks = ["1d", "2d", "3d", "4d", "5d"];
    let rank = s.modifier(|text| ranks.iter().position(|&rank| rank == text));
    let rank = 1 + rank.ok_or_else(|| s.unknown())?;
    s.has("tile");
    s.require(&["global"])?;
    let op = if s.has("prefetch") {
        s.require(&["L2"])?;
        Op::TensorPrefetch(s.tensor_box(rank)?)
    } else if s.has("bulk_group") {
        s.require(&["shared::cta"])?;
        Op::TensorStore {
            to: s.tensor_box(rank)?,
            from: s.address(Type::U32)?,
        }
    } else {
        s.one_of(&["shared::cluster", "shared::cta"])?;
        s.require(&["mbarrier::complete_tx::bytes"])?;
        Op::TensorLoad(TensorLoad {
            to: s.address(Type::U32)?,
            from: s.tensor_box(rank)?,
            barrier: s.address(Type::U32)?,
            multicast: s
                .has("multicast::cluster")
                .then(|| s.source(Type::U16))
                .transpose()?,
        })
    };
    cache_policy(s)?;
    Ok(op)
}

fn wgmma(s: &mut Statement) -> Parsed<Op> {
    s.require(&["sync", "aligned"])?;
    match s.one_of(&["fence", "commit_group", "wait_group", "mma_async"])? {
        "fence" => return Ok(Op::WgmmaFence),
        "commit_group" => return Ok(Op::WgmmaCommit),
        "wait_group" => {
            return Ok(Op::WgmmaWait {
                pending: group_count(s)?,
            });
        }
        _ => {}
    }
    let n = s.modifier(|text| {
        text.strip_prefix("m64n")?
            .strip_suffix("k16")?
            .parse::<usize>()
            .ok()
    });
    let n = n
        .filter(|n| (8..=256).contains(n) && n % 8 == 0)
        .ok_or_else(|| s.unknown())?;
    let name = s.one_of(&["f16", "bf16"])?;
    s.require(&["f32", name])?;
    let element = Element::named(name).ok_or_else(|| s.unknown())?;
    let accumulators = s.destinations(Type::F32)?;
    let accumulators = s.exactly(n / 2, accumulators)?;
    let descriptors = [s.source(Type::U64)?, s.source(Type::U64)?];
    let accumulate = s.source(Type::PRED)?;
    let is_sign = |n| n == 1 || n == -1;
    let signs = [s.constant(is_sign)?, s.constant(is_sign)?];
    let is_flag = |n| n == 0 || n == 1;
    let transposes = [s.constant(is_flag)?, s.constant(is_flag)?];
    let [a, b] = [0, 1].map(|side| MatrixOperand {
        descriptor: descriptors[side],
        negated: signs[side] < 0,
        mn_major: transposes[side] == 1,
    });
    Ok(Op::Wgmma(Wgmma {
        element,
        accumulators,
        a,
        b,
        accumulate,
    }))
}
