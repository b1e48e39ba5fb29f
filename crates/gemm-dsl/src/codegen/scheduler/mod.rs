//! Which tiles and K blocks a CTA takes, and in what order. `Partition` defines the terms.

mod balance;
mod coord;
mod gather;
mod groups;
mod k_groups;
mod order;
mod split_k;
mod work;

pub use balance::tile_columns;
pub use coord::{Coord, Owner, TileCoord};
pub use gather::SourceRow;
pub use groups::{Groups, end_of_first};
pub use k_groups::KGroup;
pub use order::TileOrder;
pub use work::WorkTile;

use super::util::divide::divide;
use super::util::thread::{Rank, Thread};
use crate::codegen::param;
use crate::plan::{Param, Schedule, SchedulerPlan};
use crate::ptx::{Branch, Cmp, Ptx, Reg, Shared, Special};
use crate::spec::{Batch, Side};
use crate::target::WARP_THREADS;

/// The CTAs that share loads take items in turn. One whose tile lies past the edge still runs it,
/// on zeros, because its peers depend on its share of the loads.
#[derive(Clone, Copy)]
pub struct TileScheduler {
    pub plan: SchedulerPlan,
    pub rank: Rank,
    order: TileOrder,
    /// Whether all lanes of a warp take the same way.
    branch: Branch,
}

impl TileScheduler {
    /// All `threads` of the CTA must come here before any uses a scheduler.
    pub fn prepare(ptx: &Ptx, plan: &SchedulerPlan, thread: Thread, threads: u32) {
        if let TileOrder::Grouped(groups) = order(plan, thread) {
            groups.fill_table(ptx, thread.index, threads);
        }
        if plan.batch == Batch::GroupedK {
            ptx.comment("The kernel before may write the ends.");
            ptx.wait_for_prerequisites();
        }
    }

    pub fn new(ptx: &Ptx, plan: SchedulerPlan, thread: Thread) -> Self {
        Self {
            plan,
            rank: Rank::new(ptx, &plan),
            order: order(&plan, thread),
            branch: Branch::Uniform,
        }
    }

    /// For a lone thread, or for lanes that each have a tile of their own.
    pub fn for_lanes(mut self) -> Self {
        self.branch = Branch::Divergent;
        if let TileOrder::Grouped(groups) = &mut self.order {
            groups.branch = Branch::Divergent;
        }
        self
    }

    /// Emits `body` once, for each of the CTA's items. The grid has no more clusters than there are
    /// items, so each has at least one.
    pub fn for_each_tile(self, ptx: &Ptx, body: impl FnOnce(&WorkTile)) {
        let item = ptx.named("item", self.in_clusters(ptx, Special::Cta));
        if let (TileOrder::Grouped(groups), true) = (self.order, self.plan.locates_ahead()) {
            return self.for_each_located_tile(ptx, groups, item, body);
        }
        let run = |[tile, begin, end]: [Reg<u32>; 3]| {
            let work = WorkTile::new(ptx, self, item, [tile, begin, end]);
            match self.order.exists(ptx, tile) {
                Some(exists) => ptx.if_then("no_tile", self.branch, exists, || body(&work)),
                None => body(&work),
            }
        };
        if self.plan.schedule.takes_one_tile() {
            return run(split_k::even_split(ptx, self, item));
        }
        ptx.repeat("next_item", self.branch, || {
            match self.plan.schedule {
                Schedule::Persistent => run(self.whole_tile(ptx, item)),
                Schedule::StreamK => {
                    let (exists, work) = split_k::streamed(ptx, self.order, item);
                    ptx.if_then("no_portion", self.branch, exists, || run(work));
                }
                Schedule::TilePerCluster(_) | Schedule::SplitK(_) | Schedule::AtomicSplitK(_) => {
                    run(split_k::even_split(ptx, self, item))
                }
            }
            ptx.increase(item, self.in_clusters(ptx, Special::CtaCount));
            ptx.test(item, Cmp::Lt, param(ptx, Param::Items))
        });
    }

    /// Finding a tile's group takes about a microsecond, for which the tensor cores would wait. So the
    /// lanes of a warp, which must all be here, find 32 tiles at once.
    ///
    /// A group's last row of tiles may take less time than its others. So each CTA moves on by one place
    /// in each wave, or else some could get only the slow ones.
    fn for_each_located_tile(
        self,
        ptx: &Ptx,
        groups: Groups,
        tile: Reg<u32>,
        body: impl FnOnce(&WorkTile),
    ) {
        let step = self.in_clusters(ptx, Special::CtaCount);
        let (count, turn) = (groups.tile_count(ptx), ptx.variable("turn", 0));
        let mut places = TileCoord::variables(ptx, self.plan.batch, self.plan.group_alignment, 0);
        places.tiles_m = ptx.variable("tiles_down", 0);
        let tile_of = |turn| {
            let place = ptx.add(self.in_clusters(ptx, Special::Cta), turn);
            ptx.mad(turn, step, divide(ptx, place, step).1)
        };
        let remains = || ptx.test(tile, Cmp::Lt, count);
        ptx.while_loop("next_item", Branch::Uniform, remains, || {
            let is_due = ptx.test(ptx.rem_by(turn, WARP_THREADS), Cmp::Eq, 0);
            ptx.if_then("located", Branch::Uniform, is_due, || {
                let lane = ptx.rem_by(ptx.special(Special::Thread), WARP_THREADS);
                let own = ptx.min(tile_of(ptx.add(turn, lane)), ptx.sub(count, 1));
                let place = self.for_lanes().locate(ptx, own);
                places.set(ptx, &place);
                ptx.set(places.tiles_m, place.tiles_m);
                ptx.sync_warp();
            });
            let mut work = WorkTile::new(ptx, self, tile, self.whole_tile(ptx, tile));
            work.located = Some((places, turn));
            body(&work);
            ptx.increase(turn, 1);
            let (next, wave) = (ptx.add(tile, 1), ptx.mul(turn, step));
            ptx.set(
                tile,
                ptx.select(ptx.test(next, Cmp::Eq, wave), wave, ptx.add(next, step)),
            );
        });
    }

    /// A tile and all of its K blocks.
    fn whole_tile(&self, ptx: &Ptx, tile: Reg<u32>) -> [Reg<u32>; 3] {
        [tile, ptx.copy(0), self.blocks(ptx, tile)]
    }

    /// How many K blocks a tile has.
    fn blocks(&self, ptx: &Ptx, tile: Reg<u32>) -> Reg<u32> {
        if self.plan.batch != Batch::GroupedK {
            return param(ptx, Param::Blocks);
        }
        let group = KGroup::of(ptx, order::batch_and_tile(ptx, tile).0);
        groups::uniform(ptx, self.branch, group.blocks(ptx, self.plan.tile.k))
    }

    /// A CTA's index, or the count of CTAs, in sets of those that share loads.
    fn in_clusters(&self, ptx: &Ptx, ctas: Special) -> Reg<u32> {
        self.plan.tile.sharing().quotient(ptx, ptx.special(ctas))
    }

    /// Where this CTA's part of a cluster tile lies.
    fn locate(&self, ptx: &Ptx, tile: Reg<u32>) -> TileCoord {
        let start = |side: Side, cluster_tile, rank| {
            let ctas = self.plan.tile.sharers(side.other()).value(ptx);
            let cta_tile = ptx.mad(cluster_tile, ctas, rank);
            match self.order {
                TileOrder::Grouped(groups) if side == Side::B && groups.balances.is_some() => {
                    ptx.mul(cta_tile, tile_columns(ptx, groups.table))
                }
                _ => ptx.mul(cta_tile, self.plan.tile.extent(side).value(ptx)),
            }
        };
        self.order.locate(ptx, tile, |Coord { row, column }| Coord {
            row: start(Side::A, row, self.rank.m),
            column: start(Side::B, column, self.rank.n),
        })
    }
}

fn order(plan: &SchedulerPlan, thread: Thread) -> TileOrder {
    let groups = Groups {
        table: Shared(thread.shared, plan.group_table),
        tile_rows: Some(plan.tile.widest().cluster_tile()[0]),
        alignment: plan.group_alignment,
        balances: plan.tile.balances().then_some(plan.tile.n),
        branch: Branch::Uniform,
    };
    TileOrder::new(plan.batch, groups)
}
