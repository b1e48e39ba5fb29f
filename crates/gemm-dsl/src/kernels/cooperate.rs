//! What a CTA does with sums that cover only part of K. Wherever they go, they lie by row and column
//! of the output, so that whoever adds them need not know how a wgmma held them.

use super::accumulate::Accumulators;
use super::combine::{Pieces, add_pieces};
use super::finish::{Finisher, Spot};
use super::param;
use super::place::{Origin, Place};
use super::schedule::Schedule;
use super::thread::{Thread, sync_consumers};
use crate::plan::{Param, ReducePlan, Scheme, TiledPlan};
use crate::ptx::{Branch, Cmp, Global, Peer, Ptx, Reg, Shared, Special};

const SUM_BYTES: u32 = 4;
const SIDE: u32 = ReducePlan::BLOCK_SIDE;

/// A thread's sums, and where they belong.
pub struct Partial<'a> {
    pub schedule: Schedule<'a>,
    pub thread: Thread,
    pub accumulators: &'a Accumulators<'a>,
    /// Where the thread's first sum lies in the tile.
    pub corner: Origin,
    /// Where the tile lies in the product.
    pub place: Place,
}

impl Partial<'_> {
    /// Writes, or adds, the rows that the output has into a slot of the workspace.
    pub fn write_to_slot(&self, ptx: &Ptx, slot: Reg<u32>) {
        let Schedule { plan, rank, .. } = self.schedule;
        let pitch = plan.cluster_tile()[1] * SUM_BYTES;
        let row = ptx.mad(rank.m, plan.tile.m, self.corner.row);
        let column = ptx.mad(rank.n, plan.tile.n, self.corner.column);
        let slot_bytes = ptx.mul(param(ptx, Param::SlotRows), pitch);
        let slot = ptx.mad_wide(slot, slot_bytes, ptx.param(Param::Partials.name()));
        // The bytes to the next block, and to the next place in one: by row, and then by column.
        let strides = [
            (SIDE * pitch, SIDE * SUM_BYTES),
            (SIDE * SIDE * SUM_BYTES, SUM_BYTES),
        ];
        let first =
            [row, column]
                .into_iter()
                .zip(strides)
                .fold(slot, |address, (at, (block, place))| {
                    let in_block = ptx.mul(ptx.rem_by(at, SIDE), place);
                    ptx.mad_wide(ptx.mad(ptx.div_by(at, SIDE), block, in_block), 1, address)
                });
        let offset = |at: [u32; 2]| -> u32 {
            at.into_iter()
                .zip(strides)
                .map(|(at, (block, place))| at / SIDE * block + at % SIDE * place)
                .sum()
        };
        let first_row = ptx.add(self.place.origin.row, self.corner.row);
        self.accumulators.for_each_row(|row, runs| {
            ptx.when(
                self.place.owner.has_row(ptx, ptx.offset(first_row, row)),
                || {
                    for &(column, sums) in runs {
                        let at = |index| Global(first, offset([row, column + index]));
                        match plan.scheme {
                            Scheme::Atomic => (0..)
                                .zip(sums)
                                .for_each(|(index, &sum)| ptx.atomic_add(at(index), sum)),
                            _ => ptx.store(at(0), sums),
                        }
                    }
                },
            );
        });
    }

    /// Puts the sums where the stages were. Each CTA of the cluster's K side then adds a share of
    /// the tile from all of them, in the order of their ranks, and stores it.
    pub fn reduce_in_cluster(&self, ptx: &Ptx) {
        let plan = self.schedule.plan;
        let pitch = plan.shared_pitch();

        let splits = param(ptx, Param::Splits);
        let is_split = ptx.test(splits, Cmp::Ne, 1);

        ptx.comment("Once no warp reads the stages, write the sums over them.");
        sync_consumers(ptx, plan);
        let in_row = ptx.mad(self.corner.column, SUM_BYTES, self.thread.shared);
        let first = ptx.mad(self.corner.row, pitch, in_row);
        self.accumulators.for_each_row(|row, runs| {
            for &(column, sums) in runs {
                ptx.store(Shared(first, row * pitch + column * SUM_BYTES), sums);
            }
        });
        ptx.if_else(
            "alone",
            is_split,
            || ptx.sync_cluster(false),
            || sync_consumers(ptx, plan),
        );

        ptx.comment("Add this CTA's share of the tile from every split, and store it.");
        self.add_share(ptx, plan, splits);
        ptx.comment("Stay until no peer reads this CTA's sums.");
        ptx.if_then("unread", Branch::Uniform, is_split, || {
            ptx.sync_cluster(true)
        });
    }

    fn add_share(&self, ptx: &Ptx, plan: &TiledPlan, splits: Reg<u32>) {
        let (threads, row_units) = (plan.consumer_threads(), plan.tile.n / ReducePlan::UNIT);
        // Enough loads in flight to cover a trip to a peer: of several units if the tile has them.
        let most = plan.output.units_at_once().unwrap_or(1);
        let together = 1
            << (plan.tile.m * row_units / threads / 2)
                .clamp(1, most)
                .ilog2();
        let pieces = Pieces {
            first: ptx.copy(0),
            step: ptx.copy(1),
            end: splits,
            at_once: ReducePlan::LOADS / together,
        };
        let Place { origin, owner, .. } = self.place;
        let m = owner.end(ptx);
        let rows = ptx.min(ptx.sub(m, ptx.min(origin.row, m)), plan.tile.m);
        let units = ptx.mul(rows, row_units);
        let split = ptx.div_by(ptx.special(Special::RankInCluster), plan.sharing_ctas());
        let next = ptx.variable("unit", ptx.mad(split, threads, self.thread.index));
        let remains = || ptx.test(next, Cmp::Lt, units);
        ptx.while_loop("next_units", Branch::Divergent, remains, || {
            let (mut spots, mut addresses) = (Vec::new(), Vec::new());
            for _ in 0..together {
                let row = ptx.div_by(next, row_units);
                let column = ptx.mul(ptx.sub(next, ptx.mul(row, row_units)), ReducePlan::UNIT);
                let at = Origin {
                    row: ptx.add(origin.row, row),
                    column: ptx.add(origin.column, column),
                };
                let is_inside = ptx.and(
                    remains(),
                    ptx.test(column, Cmp::Lt, self.schedule.tile_columns(ptx)),
                );
                let is_wanted = owner.start.map_or(is_inside, |_| {
                    ptx.and(is_inside, owner.has_row(ptx, at.row))
                });
                spots.push(Spot { at, is_wanted });
                addresses.push(ptx.mad(
                    row,
                    plan.shared_pitch(),
                    ptx.mad(column, SUM_BYTES, self.thread.shared),
                ));
                ptx.increase(next, ptx.mul(splits, threads));
            }
            let wanted: Vec<_> = spots.iter().map(|spot| spot.is_wanted).collect();
            let finisher = Finisher::new(ptx, &plan.output, owner, spots);
            let totals = add_pieces(ptx, &wanted, &pieces, |index, piece| {
                // A piece that does not exist is not loaded, but its address must still be legal.
                let piece = ptx.min(piece, ptx.sub(splits, 1));
                let peer = ptx.mad(piece, plan.sharing_ctas(), self.schedule.rank.sharing);
                Peer(ptx.map_to_peer(addresses[index], peer), 0)
            });
            finisher.store(ptx, &totals);
        });
        ptx.sync_warp();
    }
}
