//! Which tiles a CTA takes, and in what order.

use super::thread::Rank;
use crate::plan::{Param, WidePlan};
use crate::ptx::{Branch, Cmp, Ptx, Reg, Special};

/// Clusters take cluster tiles in turn. A CTA whose tile lies past the edge still runs it, on
/// zeros, because its peers depend on its share of the loads.
#[derive(Clone, Copy)]
pub struct Schedule<'a> {
    pub plan: &'a WidePlan,
    pub rank: Rank,
}

pub struct Work<'a> {
    schedule: Schedule<'a>,
    index: Reg<u32>,
    /// The K block that comes next.
    pub block: Reg<u32>,
    end: Reg<u32>,
}

/// The first row and column of a tile.
#[derive(Clone, Copy)]
pub struct Origin {
    pub row: Reg<u32>,
    pub column: Reg<u32>,
}

fn param(ptx: &Ptx, param: Param) -> Reg<u32> {
    ptx.param(param.name())
}

impl Schedule<'_> {
    /// The grid has no more clusters than there are tiles, so each has at least one.
    pub fn for_each_tile(self, ptx: &Ptx, branch: Branch, body: impl FnOnce(&Work)) {
        let in_clusters = |ctas| ptx.div_by(ptx.special(ctas), self.plan.cluster_size());
        let index = ptx.named("tile", in_clusters(Special::Cta));
        ptx.repeat("next_tile", branch, || {
            body(&Work {
                schedule: self,
                index,
                block: ptx.variable("block", 0),
                end: param(ptx, Param::Blocks),
            });
            ptx.increase(index, in_clusters(Special::CtaCount));
            let tiles = ptx.mul(param(ptx, Param::TilesM), param(ptx, Param::TilesN));
            ptx.test(index, Cmp::Lt, tiles)
        });
    }
}

impl Work<'_> {
    /// Tiles run down a band and then across it, so that a wave shares rows and columns in L2.
    /// Every other band runs backwards, and so starts on the columns that are still there.
    pub fn origin(&self, ptx: &Ptx) -> Origin {
        let Schedule { plan, rank } = self.schedule;
        let (band_height, tiles_n) = (param(ptx, Param::Band), param(ptx, Param::TilesN));
        let band_tiles = ptx.mul(band_height, tiles_n);
        let band = ptx.div(self.index, band_tiles);
        let within = ptx.sub(self.index, ptx.mul(band, band_tiles));
        let top = ptx.mul(band, band_height);
        let height = ptx.min(ptx.sub(param(ptx, Param::TilesM), top), band_height);
        let across = ptx.div(within, height);
        let down = ptx.add(top, ptx.sub(within, ptx.mul(across, height)));
        let forwards = ptx.test(ptx.and(band, 1), Cmp::Eq, 0);
        let across = ptx.select(forwards, across, ptx.sub(ptx.sub(tiles_n, 1), across));
        Origin {
            row: ptx.mul(ptx.mad(down, plan.cluster_m, rank.m), plan.tile.m),
            column: ptx.mul(ptx.mad(across, plan.cluster_n, rank.n), plan.tile.n),
        }
    }

    /// Whether any K block has been run yet.
    pub fn has_begun(&self, ptx: &Ptx) -> Reg<bool> {
        ptx.test(self.block, Cmp::Ne, 0)
    }

    /// Runs the K blocks that are left, or `at_most` of them.
    pub fn for_each_k_block(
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
}
