//! Where a thread stands in its CTA and cluster.

use crate::plan::{CtaCount, Schedule, SchedulerPlan, Warps};
use crate::ptx::{Ptx, Reg, Special};
use crate::spec::Side;

#[derive(Clone, Copy)]
pub struct Thread {
    pub index: Reg<u32>,
    pub warp: Reg<u32>,
    pub lane: Reg<u32>,
    pub shared: Reg<u32>,
}

impl Thread {
    pub fn new(ptx: &Ptx) -> Self {
        let index = ptx.named("thread", ptx.special(Special::Thread));
        Self {
            index,
            warp: ptx.named("warp", ptx.broadcast(ptx.shr(index, 5))),
            lane: ptx.named("lane", ptx.and(index, 31)),
            shared: ptx.named("shared", ptx.shared_base()),
        }
    }

    /// Which slice of each K block a consumer takes, if there are several.
    pub fn slice(self, ptx: &Ptx, warps: &Warps) -> Option<Reg<u32>> {
        (warps.slices > 1).then(|| ptx.div_by(self.warp, warps.consumer_warps / warps.slices))
    }
}

/// A CTA's place in its cluster. Ranks run along M first, then N, and then K.
#[derive(Clone, Copy)]
pub struct Rank {
    pub m: Reg<u32>,
    pub n: Reg<u32>,
    /// Its index among the CTAs that share loads, and the rank of the first of them.
    pub sharing: Reg<u32>,
    pub first_sharer: Reg<u32>,
}

impl Rank {
    pub fn new(ptx: &Ptx, plan: &SchedulerPlan) -> Self {
        let rank = match plan.tile.sharing() {
            CtaCount::Const(1) => ptx.copy(0),
            _ => ptx.special(Special::RankInCluster),
        };
        let (sharing, down) = (
            plan.tile.sharing().remainder(ptx, rank),
            plan.tile.sharers(Side::B),
        );
        Self {
            m: ptx.named("rank_m", down.remainder(ptx, sharing)),
            n: ptx.named("rank_n", down.quotient(ptx, sharing)),
            sharing,
            first_sharer: match plan.schedule {
                Schedule::TilePerCluster(_) => ptx.sub(rank, sharing),
                _ => ptx.copy(0),
            },
        }
    }
}

/// Waits for the CTA's other consumers. Barrier 0 is the whole CTA's.
pub fn sync_consumers(ptx: &Ptx, warps: &Warps) {
    assert!(!warps.is_ping_pong(), "consumers in ping-pong never meet");
    ptx.sync_threads(1, warps.consumer_threads());
}
