//! The reduce kernel: adds the split-K partials of each tile, and takes the totals through the epilogue.

use crate::codegen::epilogue::{
    Edges, Portions, Run, Unit, UnitEpilogue, add_partial, add_portions, in_slot,
};
use crate::codegen::param;
use crate::codegen::scheduler::{Coord, Groups, TileCoord, TileOrder};
use crate::codegen::util::divide::divide;
use crate::plan::{HELPER_THREADS, OutputPlan, Param, ReducePlan, UNIT};
use crate::ptx::{Branch, Cmp, Global, Number, Ptx, Reg, Shared, Special};
use crate::spec::Batch;
use crate::target::WARP_THREADS;

const SIDE: u32 = ReducePlan::BLOCK_SIDE;

pub fn emit<S: Number>(ptx: &Ptx, output: &OutputPlan) {
    ptx.continue_launch();
    let order = tile_order(ptx, output);
    let work = Work::new(ptx);
    let place = work.place(ptx, order);
    let bottom = ptx.min(
        place.owner.end(ptx),
        ptx.add(place.origin.row, work.slot_rows),
    );
    // All the lanes that share a unit load it, and the first of them finishes it.
    let finishes = Some(ptx.test(work.share, Cmp::Eq, 0));
    let epilogue = UnitEpilogue {
        output,
        owner: place.owner,
        bottom,
        finishes,
        edges: Edges::Checked,
    };
    let turns = 0..ReducePlan::units_a_thread(output);
    let units = Vec::from_iter(turns.map(|turn| work.unit(ptx, &epilogue, place.origin, turn)));
    let portions = work.portions(ptx);
    let slot_bytes = ptx.mul(ptx.mul(work.slot_rows, work.columns), S::BYTES);
    ptx.wait_for_prerequisites();

    epilogue.run::<S>(ptx, &units, |runs| {
        let address = |run| work.address(ptx, place.origin, run, S::BYTES);
        let addresses = Vec::from_iter(runs.iter().map(address));
        let locate = |run: usize, slot| Global(ptx.mad_wide(slot, slot_bytes, addresses[run]), 0);
        let wanted = Vec::from_iter(runs.iter().map(|run| run.is_wanted));
        let totals = add_portions(ptx, output, &wanted, &portions, locate);
        work.add_shares(ptx, output, totals.as_flattened());
        totals
    });
}

fn tile_order(ptx: &Ptx, output: &OutputPlan) -> TileOrder {
    let groups = Groups {
        table: Shared(ptx.shared_base(), 0),
        tile_rows: None,
        alignment: output.group_alignment,
        balances: None,
        branch: Branch::Uniform,
    };
    if output.batch == Batch::Grouped {
        groups.fill_table(ptx, ptx.special(Special::Thread), HELPER_THREADS);
    }
    TileOrder::new(output.batch, groups)
}

/// A thread's part of one tile.
struct Work {
    /// The tile, among those that are split, and the thread's warp among that tile's.
    tile: Reg<u32>,
    warp: Reg<u32>,
    /// The lanes that share out the portions of a unit, and which of them this one is.
    sharers: Reg<u32>,
    share: Reg<u32>,
    /// The units that a warp takes in each turn, and which of them this lane has.
    warp_units: Reg<u32>,
    in_warp: Reg<u32>,
    /// The size of a slot of the workspace.
    columns: Reg<u32>,
    slot_rows: Reg<u32>,
}

impl Work {
    fn new(ptx: &Ptx) -> Self {
        ptx.comment("Find this thread's units. Lanes that share one lie a warp's units apart.");
        let (cta, per_tile) = (ptx.special(Special::Cta), param(ptx, Param::CtasPerTile));
        let (tile, in_tile) = divide(ptx, cta, per_tile);
        let thread = ptx.mad(in_tile, HELPER_THREADS, ptx.special(Special::Thread));
        let warp = ptx.div_by(thread, WARP_THREADS);
        let lane = ptx.rem_by(thread, WARP_THREADS);
        let sharers = param(ptx, Param::Sharers);
        let warp_units = ptx.div(ptx.copy(WARP_THREADS), sharers);
        let (share, in_warp) = divide(ptx, lane, warp_units);
        let columns = param(ptx, Param::TileColumns);
        Self {
            tile,
            warp,
            sharers,
            share,
            warp_units,
            in_warp,
            columns,
            slot_rows: param(ptx, Param::SlotRows),
        }
    }

    /// Where the tile lies. The thread ends here if the groups have no such tile.
    fn place(&self, ptx: &Ptx, order: TileOrder) -> TileCoord {
        let among_all = ptx.add(self.tile, param(ptx, Param::WholeTiles));
        if let Some(exists) = order.exists(ptx, among_all) {
            ptx.when(ptx.not(exists), || ptx.exit());
        }
        order.locate(ptx, among_all, |Coord { row, column }| Coord {
            row: ptx.mul(row, param(ptx, Param::TileRows)),
            column: ptx.mul(column, self.columns),
        })
    }

    /// The thread's unit in a turn. Units come as they lie in a slot, unless the epilogue needs them by rows.
    fn unit(&self, ptx: &Ptx, epilogue: &UnitEpilogue, origin: Coord, turn: u32) -> Unit {
        let output = epilogue.output;
        let turn = ptx.mad(self.warp, ReducePlan::units_a_thread(output), turn);
        let (unit, width) = (
            ptx.mad(turn, self.warp_units, self.in_warp),
            UNIT * output.pairing(),
        );
        let place = if ReducePlan::keeps_rows(output) {
            divide(ptx, unit, ptx.div_by(self.columns, width)).into()
        } else {
            let (side_units, block_units) = (SIDE / width, SIDE * SIDE / width);
            let (block, in_block) = (ptx.div_by(unit, block_units), ptx.rem_by(unit, block_units));
            let (block_row, block_column) = divide(ptx, block, ptx.div_by(self.columns, SIDE));
            [
                ptx.mad(block_row, SIDE, ptx.div_by(in_block, side_units)),
                ptx.mad(block_column, side_units, ptx.rem_by(in_block, side_units)),
            ]
        };
        epilogue.unit(
            ptx,
            origin,
            place,
            ptx.test(place[0], Cmp::Lt, self.slot_rows),
        )
    }

    /// The address of a run in the first slot. A slot is rows of square blocks.
    fn address(&self, ptx: &Ptx, origin: Coord, Run { at, .. }: &Run, bytes: u32) -> Reg<u64> {
        let (row, column) = (
            ptx.sub(at.row, origin.row),
            ptx.sub(at.column, origin.column),
        );
        let index = in_slot(ptx, Coord { row, column }, self.columns);
        ptx.mad_wide(index, bytes, ptx.param(Param::Partials.name()))
    }

    /// The slots that this lane adds.
    fn portions(&self, ptx: &Ptx) -> Portions {
        ptx.comment("The tile has a portion in each span that it meets.");
        let [length, span] = [Param::TileLength, Param::SpanLength].map(|it| param(ptx, it));
        let start = ptx.mul(self.tile, length);
        let slot_at = |at| ptx.mad(self.tile, param(ptx, Param::SlotSkew), ptx.div(at, span));
        Portions {
            first: ptx.add(slot_at(start), self.share),
            step: self.sharers,
            end: ptx.add(slot_at(ptx.sub(ptx.add(start, length), 1)), 1),
            at_once: ReducePlan::PORTIONS_AT_ONCE,
        }
    }

    fn add_shares<S: Number>(&self, ptx: &Ptx, output: &OutputPlan, totals: &[Reg<S>]) {
        ptx.comment("Add the lanes' shares as a tree.");
        let distance = ptx.variable("distance", self.warp_units);
        let remains = || ptx.test(distance, Cmp::Lt, WARP_THREADS);
        ptx.while_loop("next_level", Branch::Uniform, remains, || {
            for &total in totals {
                add_partial(ptx, output, total, ptx.shuffle_xor(total, distance));
            }
            ptx.increase(distance, distance);
        });
    }
}
