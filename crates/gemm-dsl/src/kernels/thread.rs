//! Where a thread stands in its CTA and cluster.

use crate::ptx::{Ptx, Reg, Special};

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
}

/// A CTA's place in its cluster. Ranks run along M first.
#[derive(Clone, Copy)]
pub struct Rank {
    pub m: Reg<u32>,
    pub n: Reg<u32>,
}

impl Rank {
    pub fn new(ptx: &Ptx, cluster_m: u32, cluster_size: u32) -> Self {
        let rank = match cluster_size {
            1 => ptx.copy(0),
            _ => ptx.special(Special::RankInCluster),
        };
        Self {
            m: ptx.named("rank_m", ptx.rem_by(rank, cluster_m)),
            n: ptx.named("rank_n", ptx.div_by(rank, cluster_m)),
        }
    }
}
