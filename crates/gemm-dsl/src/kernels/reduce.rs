//! The reduce kernel: adds the slots of each split tile, and rounds the totals into the output.

use super::combine::{Pieces, add_pieces, store_unit};
use super::param;
use super::schedule::{Origin, raster};
use crate::hardware::WARP_THREADS;
use crate::plan::{HELPER_THREADS, Param, ReducePlan};
use crate::ptx::{Branch, Cmp, Global, Ptx, Special};

const UNIT_BYTES: u32 = 4 * ReducePlan::UNIT;

pub fn emit(ptx: &Ptx, plan: &ReducePlan) {
    ptx.launch_dependents();
    ptx.comment(
        "Find this thread's unit. The lanes that share one lie a warp's worth of units apart.",
    );
    let (cta, per_tile) = (ptx.special(Special::Cta), param(ptx, Param::CtasPerTile));
    let tile = ptx.named("split_tile", ptx.div(cta, per_tile));
    let thread = ptx.mad(
        ptx.sub(cta, ptx.mul(tile, per_tile)),
        HELPER_THREADS,
        ptx.special(Special::Thread),
    );
    let (warp, lane) = (
        ptx.div_by(thread, WARP_THREADS),
        ptx.rem_by(thread, WARP_THREADS),
    );
    let sharers = param(ptx, Param::Sharers);
    let warp_units = ptx.div(ptx.copy(WARP_THREADS), sharers);
    let share = ptx.named("share", ptx.div(lane, warp_units));
    let unit = ptx.named(
        "unit",
        ptx.mad(warp, warp_units, ptx.and(lane, ptx.sub(warp_units, 1))),
    );

    let (columns, slot_rows) = (param(ptx, Param::TileColumns), param(ptx, Param::SlotRows));
    let row_units = ptx.div_by(columns, ReducePlan::UNIT);
    let row = ptx.div(unit, row_units);
    let column = ptx.mul(ptx.sub(unit, ptx.mul(row, row_units)), ReducePlan::UNIT);
    let place = raster(ptx, ptx.add(tile, param(ptx, Param::WholeTiles)));
    let at = Origin {
        row: ptx.mad(place.row, param(ptx, Param::TileRows), row),
        column: ptx.mad(place.column, columns, column),
    };
    let in_output = ptx.and(
        ptx.test(at.row, Cmp::Lt, param(ptx, Param::M)),
        ptx.test(at.column, Cmp::Lt, param(ptx, Param::N)),
    );
    let is_wanted = ptx.and(in_output, ptx.test(row, Cmp::Lt, slot_rows));

    ptx.comment("The tile has a piece in each span that it meets.");
    let (tile_length, span_length) = (param(ptx, Param::TileLength), param(ptx, Param::SpanLength));
    let start = ptx.mul(tile, tile_length);
    let slot_at = |position| {
        ptx.mad(
            tile,
            param(ptx, Param::SlotSkew),
            ptx.div(position, span_length),
        )
    };
    let pieces = Pieces {
        first: ptx.add(slot_at(start), share),
        step: sharers,
        end: ptx.add(slot_at(ptx.sub(ptx.add(start, tile_length), 1)), 1),
        at_once: ReducePlan::LOADS,
    };
    let slot_bytes = ptx.mul(ptx.mul(slot_rows, row_units), UNIT_BYTES);
    let in_first_slot = ptx.mad_wide(unit, UNIT_BYTES, ptx.param(Param::Partials.name()));
    ptx.wait_for_prerequisites();
    let locate = |_, slot| Global(ptx.mad_wide(slot, slot_bytes, in_first_slot), 0);
    let total = add_pieces(ptx, &[is_wanted], &pieces, locate)[0];

    ptx.comment("Add the lanes' shares as a tree.");
    let distance = ptx.variable("distance", warp_units);
    let remains = || ptx.test(distance, Cmp::Lt, WARP_THREADS);
    ptx.while_loop("next_level", Branch::Uniform, remains, || {
        for sum in total {
            ptx.increase(sum, ptx.exchange(sum, distance));
        }
        ptx.increase(distance, distance);
    });
    store_unit(
        ptx,
        plan.out,
        ptx.and(is_wanted, ptx.test(share, Cmp::Eq, 0)),
        at,
        total,
    );
}
