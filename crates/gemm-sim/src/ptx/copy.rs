//! Decodes the asynchronous copies.

use super::Parsed;
use super::access::{PREFETCH_SIZES, cache_policy};
use super::instruction::{AsyncCopy, BulkLoad, BulkSource, Op, Operand, SourceSize, Type};
use super::statement::Statement;

pub(super) fn op(s: &mut Statement) -> Parsed<Op> {
    const SHARED: &[&str] = &["shared", "shared::cta"];
    s.require(&["async"])?;
    if s.has("bulk") {
        return bulk_copy(s);
    }
    match s.one_of(&[
        "commit_group",
        "wait_group",
        "wait_all",
        "mbarrier",
        "ca",
        "cg",
    ])? {
        "commit_group" => Ok(Op::CopyCommit),
        "wait_group" => Ok(Op::CopyWait {
            pending: s.group_count()?,
        }),
        "wait_all" => Ok(Op::CopyWaitAll),
        "mbarrier" => {
            s.require(&["arrive", "b64"])?;
            s.one_of(SHARED)?;
            Ok(Op::ArriveAfterCopies {
                barrier: s.address(Type::U32)?,
                increments: !s.has("noinc"),
            })
        }
        cache => {
            s.one_of(SHARED)?;
            thread_copy(s, if cache == "cg" { &[16] } else { &[4, 8, 16] })
        }
    }
}

fn thread_copy(s: &mut Statement, sizes: &[i64]) -> Parsed<Op> {
    s.require(&["global"])?;
    s.any_of(PREFETCH_SIZES);
    let (to, from) = (s.address(Type::U32)?, s.address(Type::U64)?);
    let bytes = s.constant(|bytes| sizes.contains(&bytes))? as usize;
    let source_size = match s.next_register_type() {
        Some(Type::PRED) => SourceSize::NoneIf(s.source(Type::PRED)?),
        // That is the cache policy.
        Some(Type { bits: 64, .. }) => SourceSize::Bytes(Operand::Immediate(bytes as u64)),
        _ => {
            let count = s.optional_source(Type::U32)?;
            SourceSize::Bytes(count.unwrap_or(Operand::Immediate(bytes as u64)))
        }
    };
    cache_policy(s)?;
    Ok(Op::AsyncCopy(AsyncCopy {
        to,
        from,
        bytes,
        source_size,
    }))
}

fn bulk_copy(s: &mut Statement) -> Parsed<Op> {
    match s.any_of(&["commit_group", "wait_group", "tensor"]) {
        Some("commit_group") => return Ok(Op::BulkCommit),
        Some("wait_group") => {
            return Ok(Op::BulkWait {
                reads_only: s.has("read"),
                pending: s.group_count()?,
            });
        }
        Some(_) => {}
        None => {
            s.require(&["global"])?;
            return bulk_load(s, |s| {
                let (from, bytes) = (s.address(Type::U64)?, s.source(Type::U32)?);
                Ok(BulkSource::Run { from, bytes })
            });
        }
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
        return bulk_load(s, |s| s.tensor_box(rank).map(BulkSource::Box));
    };
    cache_policy(s)?;
    Ok(op)
}

fn bulk_load(
    s: &mut Statement,
    source: impl FnOnce(&mut Statement) -> Parsed<BulkSource>,
) -> Parsed<Op> {
    s.one_of(&["shared::cluster", "shared::cta"])?;
    s.require(&["mbarrier::complete_tx::bytes"])?;
    let load = BulkLoad {
        to: s.address(Type::U32)?,
        from: source(s)?,
        barrier: s.address(Type::U32)?,
        multicast: s
            .has("multicast::cluster")
            .then(|| s.source(Type::U16))
            .transpose()?,
    };
    cache_policy(s)?;
    Ok(Op::BulkLoad(load))
}
