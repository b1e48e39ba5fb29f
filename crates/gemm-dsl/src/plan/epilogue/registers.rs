//! Whether an epilogue fits in a consumer's registers beside the accumulators. The margins are those
//! with which ptxas does not spill.

use super::op::OpRegisters;
use super::{Chunk, OutputPlan, SUBTILE_COLUMNS};
use crate::expr::{Expression, Fold, InputKind, Reducer};
use crate::format::DType;
use crate::plan::{CtaTile, Warps};
use crate::spec::Batch;
use crate::target::{MMA_ROWS, TMA_ALIGNMENT};

/// How many of a consumer's scratch registers are free between tiles.
const FREE_SCRATCH: u32 = 8;

/// How many subtiles a consumer takes through the epilogue at a time, if it can do so in its own
/// registers, and then store by TMA.
pub fn subtiles_at_once(output: &OutputPlan, tile: CtaTile, warps: &Warps) -> Option<u32> {
    let is_f64 = |dtype| dtype == DType::F64;
    let has_f64 = is_f64(output.dtype)
        || output.inputs().any(|it| is_f64(it.dtype))
        || output.further().iter().any(|it| is_f64(it.dtype));
    let columns = if warps.is_swapped {
        Chunk::ROWS
    } else {
        warps.width
    };
    let row_bytes = columns / 2 * output.dtype.bytes();
    let has_awkward_pairs = output.out_pairing() > 1 && !row_bytes.is_multiple_of(TMA_ALIGNMENT);
    let is_ruled_out = output.group_alignment > 1 || output.is_rolled() || has_f64;
    if is_ruled_out || has_awkward_pairs || is_crowded(output, tile, warps) {
        return None;
    }
    match output.computes() {
        true if output.is_simple() => fit(output, warps),
        true => fit_along_rows(output, tile, warps),
        false => Some(warps.subtiles()),
    }
}

/// In a tile that is swapped for its height, a thread has accumulators in dozens of rows. Their places
/// in a matrix leave no room, nor does a closure beside a group or many accumulators.
fn is_crowded(output: &OutputPlan, tile: CtaTile, warps: &Warps) -> bool {
    const MOST_ACCUMULATORS: u32 = 104;
    let is_swapped_for_height =
        warps.is_swapped && (tile.is_flexible() || !tile.m.is_multiple_of(MMA_ROWS));
    let is_full = (output.batch == Batch::Grouped && !tile.fits_groups())
        || warps.slabs * warps.width / 2 > MOST_ACCUMULATORS;
    is_swapped_for_height && (output.has_matrices() || (output.computes() && is_full))
}

/// The subtiles for which the ops and the closure have registers, unless there is none.
fn fit(output: &OutputPlan, warps: &Warps) -> Option<u32> {
    let instructions = output.instructions() + output.scales().count() as u32;
    let registers = closure_registers(output);
    let OpRegisters {
        held,
        per_subtile: each,
    } = needed(output, warps);
    let room = (warps.idle + FREE_SCRATCH).checked_sub(held)?;
    if each == 0 {
        return Some(warps.subtiles());
    }
    // ptxas overlaps the evaluations of several elements, and the loads of several matrices.
    let matrices = output.count_inputs(InputKind::is_matrix);
    let complications = [
        warps.slabs > 1,
        matrices > 1,
        instructions > 4,
        warps.is_swapped,
        output.pairing() > 1,
        registers > 3,
        warps.mma_width < warps.width,
    ];
    let complications: u32 = complications.into_iter().map(u32::from).sum();
    let margin = FREE_SCRATCH * (1 + matrices + 2 * complications);
    let margin = margin + least_room(output) - 3 * FREE_SCRATCH;
    let least = u32::from(room >= least_room(output) + each);
    match (room.saturating_sub(margin) / each).max(least) {
        0 => None,
        // Each round of loads waits behind the stages of the other consumer.
        ..4 if warps.is_ping_pong() => None,
        // Matrices load fastest four subtiles at a time.
        most @ 4.. if most < warps.subtiles() => Some(most / 4 * 4),
        most => Some(most.min(warps.subtiles())),
    }
}

/// The same for an epilogue that is not simple. Its ops take four subtiles at a time from the lanes that
/// share a row of the product, so the tile must be neither swapped nor flexible.
fn fit_along_rows(output: &OutputPlan, tile: CtaTile, warps: &Warps) -> Option<u32> {
    const TOGETHER: u32 = 4;
    let has_whole_runs = warps.width.is_multiple_of(TOGETHER * SUBTILE_COLUMNS);
    // Units add up a row in another order.
    let mut reducers = output.reductions().map(|it| it.reducer);
    let sums_rows = output.folds().iter().any(|it| it.fold == Fold::Sum)
        || reducers.any(|it| matches!(it, Reducer::RowSum | Reducer::RowLogSumExp));
    let is_ruled_out = warps.is_swapped
        || tile.is_flexible()
        || (output.is_invariant && sums_rows)
        || (output.pair_distance > 1 && output.has_matrices());
    if is_ruled_out || !has_whole_runs {
        return None;
    }
    let OpRegisters { held, per_subtile } = needed(output, warps);
    let blocks = |width| 2 * warps.slabs * warps.width / output.pairing() / width;
    let folded: u32 = output
        .folds()
        .iter()
        .map(|it| 2 * blocks(it.width) + 8)
        .sum();
    // In ping-pong, ptxas reuses the registers of accumulators that are read only once, and keeps more
    // beside those that are not.
    let is_read_once = output.folds().is_empty() && output.scale_block.is_none();
    let idle = match (warps.is_ping_pong(), is_read_once) {
        (true, true) => warps.idle + warps.idle / 4,
        (true, false) => warps.idle - warps.idle / 4,
        (false, _) => warps.idle,
    };
    // ptxas overlaps the evaluations of a long closure, beside the loads that are in flight.
    let overlapped = 2 * FREE_SCRATCH * u32::from(per_subtile > 0 && output.instructions() > 8);
    let room = idle.checked_sub(held + folded + overlapped + least_room(output))?;
    match room
        .checked_div(per_subtile)
        .map(|most| most / TOGETHER * TOGETHER)
    {
        Some(0) => None,
        most => Some(most.unwrap_or(u32::MAX).min(warps.subtiles())),
    }
}

/// What ptxas needs beside the ops and the closure. A long closure needs more with groups, if it has a value
/// for each column to work out or to load.
fn least_room(output: &OutputPlan) -> u32 {
    let per_column = output.count_inputs(|it| it.is_matrix() || it == InputKind::ColIndex);
    let is_crowded = output.batch == Batch::Grouped && output.instructions() > 16 && per_column > 0;
    FREE_SCRATCH * if is_crowded { 7 } else { 3 }
}

fn closure_registers(output: &OutputPlan) -> u32 {
    let each = output.expressions().map(Expression::registers);
    each.max().unwrap_or(0)
}

/// What the closure and all ops need.
fn needed(output: &OutputPlan, warps: &Warps) -> OpRegisters {
    let of_ops = || output.ops().map(|op| op.registers(warps));
    OpRegisters {
        held: closure_registers(output) + of_ops().map(|it| it.held).sum::<u32>(),
        per_subtile: of_ops().map(|it| it.per_subtile).sum(),
    }
}
