//! The reduce kernel: adds the split-K partials of each tile, and takes the totals through the epilogue.

use crate::codegen::epilogue::{Portions, Unit, UnitEpilogue, add_partial, add_portions};
use crate::codegen::param;
use crate::codegen::scheduler::{Coord, Groups, TileCoord, TileOrder};
use crate::codegen::util::divide::divide;
use crate::plan::{HELPER_THREADS, OutputPlan, Param, ReducePlan};
use crate::ptx::{Branch, Cmp, Global, Number, Ptx, Reg, Shared, Special};
use crate::spec::Batch;
use crate::target::WARP_THREADS;

const SIDE: u32 = ReducePlan::BLOCK_SIDE;
const SIDE_UNITS: u32 = SIDE / ReducePlan::UNIT;
const BLOCK_UNITS: u32 = SIDE * SIDE_UNITS;

pub fn emit<S: Number>(ptx: &Ptx, plan: &ReducePlan) {
    ptx.continue_launch();
    let order = tile_order(ptx, &plan.output);
    let work = Work::new(ptx, S::BYTES * ReducePlan::UNIT);
    let place = work.place(ptx, order);
    let found = (0..ReducePlan::UNITS_A_THREAD).map(|turn| work.unit(ptx, place, turn));
    let (mut units, addresses): (Vec<_>, Vec<_>) = found.unzip();
    let portions = work.portions(ptx);
    let slot_bytes = ptx.mul(ptx.mul(work.slot_rows, work.row_units), work.unit_bytes);
    ptx.wait_for_prerequisites();

    // All the lanes that share a unit load it, and the first of them finishes it.
    let loaded = Vec::from_iter(units.iter().map(|unit| unit.is_wanted));
    let is_first = ptx.test(work.share, Cmp::Eq, 0);
    for unit in &mut units {
        unit.is_wanted = ptx.and(unit.is_wanted, is_first);
    }
    let epilogue = UnitEpilogue::<S>::begin_tile(ptx, &plan.output, place.owner, units);
    let locate = |unit: usize, slot| Global(ptx.mad_wide(slot, slot_bytes, addresses[unit]), 0);
    let totals = add_portions(ptx, &plan.output, &loaded, &portions, locate);
    work.add_shares(ptx, &plan.output, totals.as_flattened());
    epilogue.visit(ptx, &totals);
}

fn tile_order(ptx: &Ptx, output: &OutputPlan) -> TileOrder {
    let groups = Groups {
        table: Shared(ptx.shared_base(), 0),
        tile_rows: None,
        alignment: output.group_alignment,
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
    row_units: Reg<u32>,
    unit_bytes: u32,
}

impl Work {
    fn new(ptx: &Ptx, unit_bytes: u32) -> Self {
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
            row_units: ptx.div_by(columns, ReducePlan::UNIT),
            unit_bytes,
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

    /// The thread's unit in a turn, and its address in the first slot. A slot is rows of square blocks.
    fn unit(&self, ptx: &Ptx, place: TileCoord, turn: u32) -> (Unit, Reg<u64>) {
        let turn = ptx.mad(self.warp, ReducePlan::UNITS_A_THREAD, turn);
        let unit = ptx.mad(turn, self.warp_units, self.in_warp);
        let (block, in_block) = (ptx.div_by(unit, BLOCK_UNITS), ptx.rem_by(unit, BLOCK_UNITS));
        let (block_row, block_column) = divide(ptx, block, ptx.div_by(self.columns, SIDE));
        let row = ptx.mad(block_row, SIDE, ptx.div_by(in_block, SIDE_UNITS));
        let in_row = ptx.mad(block_column, SIDE_UNITS, ptx.rem_by(in_block, SIDE_UNITS));
        let at = Coord {
            row: ptx.add(place.origin.row, row),
            column: ptx.mad(in_row, ReducePlan::UNIT, place.origin.column),
        };
        let within = |value, limit| ptx.test(value, Cmp::Lt, param(ptx, limit));
        let has_row = place.owner.has_row(ptx, at.row);
        let is_in_output = ptx.and(has_row, within(at.column, Param::N));
        let is_wanted = ptx.and(is_in_output, within(row, Param::SlotRows));
        let address = ptx.mad_wide(unit, self.unit_bytes, ptx.param(Param::Partials.name()));
        (Unit { at, is_wanted }, address)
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
