//! What a CTA does in one turn: a run of K blocks of one tile.

use super::coord::TileCoord;
use super::{TileScheduler, split_k};
use crate::ptx::{Branch, Cmp, Ptx, Reg, Special};

#[derive(Clone, Copy)]
pub struct WorkTile {
    scheduler: TileScheduler,
    pub item: Reg<u32>,
    tile: Reg<u32>,
    /// Where it lies, as one lane has found ahead, and that lane.
    pub(super) located: Option<(TileCoord, Reg<u32>)>,
    begin: Reg<u32>,
    end: Reg<u32>,
    /// The K block that comes next.
    pub block: Reg<u32>,
}

impl WorkTile {
    pub(super) fn new(
        ptx: &Ptx,
        scheduler: TileScheduler,
        item: Reg<u32>,
        [tile, begin, end]: [Reg<u32>; 3],
    ) -> Self {
        Self {
            scheduler,
            item,
            tile,
            located: None,
            begin,
            end,
            block: ptx.variable("block", begin),
        }
    }

    /// Where this CTA's tile starts in the product.
    pub fn place(&self, ptx: &Ptx) -> TileCoord {
        match self.located {
            Some((places, lane)) => places.of_lane(ptx, lane),
            None => self.scheduler.locate(ptx, self.tile),
        }
    }

    /// Registers that [`TileCoord::set`] can put its place in, unless that is known already.
    pub fn place_variables(&self, ptx: &Ptx) -> Option<TileCoord> {
        let plan = &self.scheduler.plan;
        (!plan.locates_ahead())
            .then(|| TileCoord::variables(ptx, plan.batch, plan.group_alignment, 0))
    }

    /// Whether its CTA has no other item.
    pub fn is_only(&self) -> bool {
        self.scheduler.plan.schedule.takes_one_tile()
    }

    /// Whether it is the first item of its CTA.
    pub fn is_first(&self, ptx: &Ptx) -> Reg<bool> {
        let clusters = self.scheduler.in_clusters(ptx, Special::CtaCount);
        ptx.test(self.item, Cmp::Lt, clusters)
    }

    /// How many K blocks are still to run.
    pub fn blocks_left(&self, ptx: &Ptx) -> Reg<u32> {
        ptx.sub(self.end, self.block)
    }

    /// How many K blocks come before the last `count`.
    pub fn blocks_before_last(&self, ptx: &Ptx, count: Reg<u32>) -> Reg<u32> {
        ptx.sub(ptx.max(self.blocks_left(ptx), count), count)
    }

    /// The slot of the workspace that its split-K partials go to.
    pub fn slot(&self, ptx: &Ptx) -> Reg<u32> {
        split_k::slot(ptx, &self.scheduler, self.item, self.tile)
    }

    /// Whether any K block has been run yet.
    pub fn has_begun(&self, ptx: &Ptx) -> Reg<bool> {
        ptx.test(self.block, Cmp::Ne, self.begin)
    }

    /// Whether there is a K block to run now.
    pub fn has_block(&self, ptx: &Ptx) -> Reg<bool> {
        ptx.test(self.block, Cmp::Lt, self.end)
    }

    /// Whether another follows it.
    pub fn has_next(&self, ptx: &Ptx) -> Reg<bool> {
        ptx.test(ptx.add(self.block, 1), Cmp::Lt, self.end)
    }

    /// Runs the K blocks that are left, in whole warps.
    pub fn for_each_k_block(&self, ptx: &Ptx, body: impl FnOnce()) {
        self.for_k_blocks(ptx, Branch::Uniform, None, body);
    }

    /// Runs the K blocks that are left, or `at_most` of them.
    pub fn for_k_blocks(
        &self,
        ptx: &Ptx,
        branch: Branch,
        at_most: Option<Reg<u32>>,
        body: impl FnOnce(),
    ) {
        let end = at_most.map_or(self.end, |count| {
            ptx.min(ptx.add(self.block, count), self.end)
        });
        let remains = || ptx.test(self.block, Cmp::Lt, end);
        ptx.while_loop("next_block", branch, remains, || {
            body();
            ptx.increase(self.block, 1);
        });
    }

    /// A K block, or the one at which the run ends if that is earlier.
    pub fn at_most_end(&self, ptx: &Ptx, block: Reg<u32>) -> Reg<u32> {
        ptx.min(block, self.end)
    }

    /// The same run, to be gone through at a pace of its own.
    pub fn fork(&self, ptx: &Ptx) -> Self {
        Self {
            block: ptx.variable("coming_block", self.block),
            ..*self
        }
    }

    /// Goes back to the first K block.
    pub fn rewind(&self, ptx: &Ptx) {
        ptx.set(self.block, self.begin);
    }
}
