//! The tile, the K blocks and the slot of an item of split-K or stream-K. `Partition` defines the
//! terms.

use super::TileScheduler;
use super::order::TileOrder;
use crate::codegen::param;
use crate::codegen::util::divide::{Divisor, divide};
use crate::plan::{Param, Schedule};
use crate::ptx::{Cmp, Ptx, Reg};

/// A tile and its K blocks. The first splits take one block more, where they cannot be equal.
pub fn even_split(ptx: &Ptx, scheduler: TileScheduler, item: Reg<u32>) -> [Reg<u32>; 3] {
    let splits = Divisor::with_reciprocal(ptx, param(ptx, Param::Splits), Param::OverSplits);
    // Neighbours should want the same operands, unless a cluster needs its splits side by side.
    let (tile, split) = if scheduler.plan.schedule.takes_one_tile() {
        divide(ptx, item, splits)
    } else {
        let (split, tile) = split_and_tile(ptx, scheduler.order, item);
        (tile, split)
    };
    let (each, extra) = divide(ptx, scheduler.blocks(ptx, tile), splits);
    let start = |split| ptx.mad(split, each, ptx.min(split, extra));
    [tile, start(split), start(ptx.add(split, 1))]
}

/// Those of an item of an even split through the workspace.
fn split_and_tile(ptx: &Ptx, order: TileOrder, item: Reg<u32>) -> (Reg<u32>, Reg<u32>) {
    let tiles = Divisor::with_reciprocal(ptx, order.tile_count(ptx), Param::OverTiles);
    divide(ptx, item, tiles)
}

/// Which span a stream-K item belongs to, whether it is the span's second portion, and whether it is
/// a portion at all, and not a whole tile.
fn span_of(ptx: &Ptx, item: Reg<u32>) -> (Reg<u32>, Reg<bool>, Reg<bool>) {
    let (whole, spans) = (param(ptx, Param::WholeTiles), param(ptx, Param::Spans));
    let portion = ptx.sub(item, whole);
    let is_second = ptx.test(portion, Cmp::Ge, spans);
    let span = ptx.select(is_second, ptx.sub(portion, spans), portion);
    (span, is_second, ptx.test(item, Cmp::Ge, whole))
}

/// Whether a stream-K item has anything in it, and its tile and K blocks.
pub fn streamed(ptx: &Ptx, order: TileOrder, item: Reg<u32>) -> (Reg<bool>, [Reg<u32>; 3]) {
    let (span, is_second, is_portion) = span_of(ptx, item);
    let (tile_length, span_length) = (param(ptx, Param::TileLength), param(ptx, Param::SpanLength));
    let (tile, begin) = divide(ptx, ptx.mul(span, span_length), tile_length);
    let end = ptx.add(begin, span_length);
    let in_first = ptx.min(end, tile_length);
    let tile = ptx.add(tile, param(ptx, Param::WholeTiles));
    let tile = ptx.add(tile, ptx.select(is_second, 1, 0));
    let begin = ptx.select(is_second, 0, begin);
    let end = ptx.select(is_second, ptx.sub(end, in_first), in_first);

    let tile = ptx.select(is_portion, tile, item);
    let begin = ptx.select(is_portion, begin, 0);
    let end = ptx.select(is_portion, end, tile_length);

    let has_length = ptx.test(begin, Cmp::Lt, end);
    let exists = ptx.and(has_length, ptx.test(tile, Cmp::Lt, order.tile_count(ptx)));
    // With K = 0 a tile has a length of 1, so that it gets a portion, and no block.
    let end = ptx.min(end, param(ptx, Param::Blocks));
    (exists, [tile, begin, end])
}

/// The slot of the workspace that an item's partials go to.
pub fn slot(ptx: &Ptx, scheduler: &TileScheduler, item: Reg<u32>, tile: Reg<u32>) -> Reg<u32> {
    match scheduler.plan.schedule {
        Schedule::AtomicSplitK(_) => tile,
        Schedule::StreamK => {
            let tile = ptx.sub(tile, param(ptx, Param::WholeTiles));
            ptx.add(span_of(ptx, item).0, tile)
        }
        _ => {
            let splits = param(ptx, Param::Splits);
            ptx.mad(tile, splits, split_and_tile(ptx, scheduler.order, item).0)
        }
    }
}
