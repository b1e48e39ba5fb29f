//! Finds the expert of a tile, from ends that only the device knows.
//!
//! Tiles are counted expert by expert. One warp cuts the experts into equal *blocks*, and notes in
//! shared memory where each starts. Any thread can then find a tile's block, and walk its experts.
//!
//! A group ends at the largest end so far, and no later than M. So whatever the ends are, groups
//! neither overlap nor leave the matrices.

use super::balance::{balanced_columns, tiles_across};
use crate::codegen::param;
use crate::plan::{GROUP_BLOCKS, Param, SharedLayout};
use crate::ptx::{Branch, Cmp, Global, Ptx, Reg, Shared, Special};
use crate::spec::Shape;
use crate::target::WARP_THREADS;

const ENTRY_BYTES: u32 = SharedLayout::GROUP_ENTRY_BYTES;
const END_BYTES: u32 = 4;

#[derive(Clone, Copy)]
pub struct Groups {
    pub table: Shared,
    /// The rows of a tile, unless they are a parameter.
    pub tile_rows: Option<u32>,
    pub alignment: u32,
    /// The most columns of a tile, if the launch [balances](super::balance) them.
    pub balances: Option<u32>,
    /// Whether all lanes of a warp ask about one tile together.
    pub branch: Branch,
}

/// The rows of one expert.
pub struct Group {
    pub expert: Reg<u32>,
    pub start: Reg<u32>,
    pub end: Reg<u32>,
    /// The rows of tiles that the groups before it have, and that it has.
    pub tiles_before: Reg<u32>,
    pub tiles: Reg<u32>,
}

impl Groups {
    /// Waits for the kernel before, and fills the table. Every thread of the CTA must come here.
    pub fn fill_table(&self, ptx: &Ptx, thread: Reg<u32>, threads: u32) {
        ptx.comment(
            "Note where each block of experts starts. The kernel before may write the ends.",
        );
        ptx.wait_for_prerequisites();
        let is_first_warp = ptx.test(thread, Cmp::Lt, WARP_THREADS);
        ptx.if_then("table_filled", Branch::Uniform, is_first_warp, || {
            self.fill(ptx, thread)
        });
        ptx.sync_threads(0, threads);
    }

    /// The tiles of all groups.
    pub fn tile_count(&self, ptx: &Ptx) -> Reg<u32> {
        let Shared(base, offset) = self.table;
        let [count] = ptx.load(Shared(base, offset + GROUP_BLOCKS * ENTRY_BYTES));
        self.uniform(ptx, count)
    }

    /// The group that has a row of tiles, which must exist.
    pub fn find(&self, ptx: &Ptx, tile_row: Reg<u32>) -> Group {
        let Shared(base, offset) = self.table;
        let mut block = ptx.copy(0);
        for step in (0..GROUP_BLOCKS.ilog2()).rev().map(|power| 1 << power) {
            let entry = ptx.mad(block, ENTRY_BYTES, base);
            let [before] = ptx.load::<_, u32, 1>(Shared(entry, offset + step * ENTRY_BYTES));
            let is_later = ptx.test(tile_row, Cmp::Ge, before);
            block = ptx.select(is_later, ptx.add(block, step), block);
        }
        let entry = ptx.load(Shared(ptx.mad(block, ENTRY_BYTES, base), offset));
        let [tiles_before, start] = entry.map(|word| self.uniform(ptx, word));
        let block = self.uniform(ptx, block);
        let group = Group {
            expert: ptx.variable("expert", ptx.mul(block, block_size(ptx))),
            start,
            end: ptx.variable("group_end", 0),
            tiles_before,
            tiles: ptx.variable("group_tiles", 0),
        };

        ptx.repeat("next_expert", self.branch, || {
            let end = self.uniform(ptx, end_of(ptx, group.expert, Param::M));
            ptx.set(group.end, ptx.max(start, end));
            ptx.set(group.tiles, self.tiles(ptx, start, group.end));
            let (after, next) = (ptx.add(tiles_before, group.tiles), ptx.add(group.expert, 1));
            let is_later = ptx.and(
                ptx.test(tile_row, Cmp::Ge, after),
                ptx.test(next, Cmp::Lt, param(ptx, Param::Batches)),
            );
            ptx.when(is_later, || {
                ptx.set(tiles_before, after);
                ptx.set(start, group.end);
                ptx.set(group.expert, next);
            });
            is_later
        });
        group
    }

    /// The first row of a group's first tile.
    pub fn top(&self, ptx: &Ptx, start: Reg<u32>) -> Reg<u32> {
        match self.alignment {
            1 => start,
            alignment => ptx.and(start, !(alignment - 1)),
        }
    }

    fn uniform(&self, ptx: &Ptx, value: Reg<u32>) -> Reg<u32> {
        uniform(ptx, self.branch, value)
    }

    /// Each lane takes a block: first for its largest end, and then, from its start, for its tiles.
    fn fill(&self, ptx: &Ptx, lane: Reg<u32>) {
        let size = block_size(ptx);
        let for_each_end = |body: &dyn Fn(Reg<u32>)| {
            let index = ptx.variable("in_block", 0);
            ptx.repeat("next_end", Branch::Uniform, || {
                body(end_of(ptx, ptx.mad(lane, size, index), Param::M));
                ptx.increase(index, 1);
                ptx.test(index, Cmp::Lt, size)
            });
        };
        let of_lane_before = |value, distance| {
            let other = ptx.shuffle(value, ptx.sub(lane, distance));
            ptx.select(ptx.test(lane, Cmp::Ge, distance), other, 0)
        };
        let distances = || (0..WARP_THREADS.ilog2()).map(|power| 1 << power);

        let largest = ptx.variable("largest_end", 0);
        for_each_end(&|end| ptx.set(largest, ptx.max(largest, end)));
        let so_far = distances().fold(largest, |end, distance| {
            ptx.max(end, of_lane_before(end, distance))
        });
        let start = of_lane_before(so_far, 1);

        let (row, tiles) = (ptx.variable("row", start), ptx.variable("tiles", 0));
        for_each_end(&|end| {
            let end = ptx.max(row, end);
            ptx.increase(tiles, self.tiles(ptx, row, end));
            ptx.set(row, end);
        });
        let so_far = distances().fold(tiles, |sum, distance| {
            ptx.add(sum, of_lane_before(sum, distance))
        });

        let Shared(base, offset) = self.table;
        let entry = ptx.mad(lane, ENTRY_BYTES, base);
        ptx.store(Shared(entry, offset), &[ptx.sub(so_far, tiles), start]);
        ptx.when(ptx.test(lane, Cmp::Eq, GROUP_BLOCKS - 1), || {
            let columns = self
                .balances
                .map(|most| balanced_columns(ptx, so_far, most));
            let across =
                columns.map_or_else(|| param(ptx, Param::TilesN), |it| tiles_across(ptx, it));
            let words = Vec::from_iter([ptx.mul(so_far, across)].into_iter().chain(columns));
            ptx.store(Shared(entry, offset + ENTRY_BYTES), &words);
        });
    }

    /// The rows of tiles of a group.
    fn tiles(&self, ptx: &Ptx, start: Reg<u32>, end: Reg<u32>) -> Reg<u32> {
        let last = ptx.sub(ptx.sub(end, 1), self.top(ptx, start));
        let before_last = match self.tile_rows {
            Some(rows) => ptx.div_by(last, rows),
            None => ptx.div(last, param(ptx, Param::TileRows)),
        };
        ptx.select(ptx.test(start, Cmp::Lt, end), ptx.add(before_last, 1), 0)
    }
}

/// Where the groups of so many experts end. All lanes of a warp must ask together.
pub fn end_of_first(ptx: &Ptx, experts: Reg<u32>) -> Reg<u32> {
    let expert = ptx.variable(
        "expert",
        ptx.rem_by(ptx.special(Special::Thread), WARP_THREADS),
    );
    let (largest, remains) = (ptx.variable("largest_end", 0), || {
        ptx.test(expert, Cmp::Lt, experts)
    });
    ptx.while_loop("next_end", Branch::Divergent, remains, || {
        ptx.set(largest, ptx.max(largest, end_of(ptx, expert, Param::M)));
        ptx.increase(expert, WARP_THREADS);
    });
    let others = (0..WARP_THREADS.ilog2()).map(|bit| ptx.copy(1 << bit));
    others.fold(largest, |end, bits| {
        ptx.max(end, ptx.shuffle_xor(end, bits))
    })
}

/// If a branch depends on a load, ptxas keeps all that follows out of the uniform registers,
/// and then spends instructions between the wgmmas on their descriptors.
pub(super) fn uniform(ptx: &Ptx, branch: Branch, value: Reg<u32>) -> Reg<u32> {
    match branch {
        Branch::Uniform => ptx.broadcast(value),
        Branch::Divergent => value,
    }
}

fn block_size(ptx: &Ptx) -> Reg<u32> {
    let experts = param(ptx, Param::Batches);
    ptx.div_by(ptx.add(experts, GROUP_BLOCKS - 1), GROUP_BLOCKS)
}

/// An expert's end, from 0 to a limit. One that does not exist has 0.
pub(super) fn end_of(ptx: &Ptx, expert: Reg<u32>, limit: Param) -> Reg<u32> {
    let exists = ptx.test(expert, Cmp::Lt, param(ptx, Param::Batches));
    let address = ptx.mad_wide(expert, END_BYTES, ptx.param(Param::GroupEnds.name()));
    let end = ptx.load_bytes_if(exists, Global(address, 0), END_BYTES);
    let is_negative = ptx.test(end, Cmp::Ge, Shape::MAX_DIMENSION + 1);
    ptx.select(is_negative, 0, ptx.min(end, param(ptx, limit)))
}
