//! Whether an epilogue fits in a consumer's registers beside the accumulators. The margins are those
//! with which ptxas does not spill.

use super::{Chunk, OutputPlan};
use crate::expr::{Body, Expression, InputKind};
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
    let has_f64 = is_f64(output.dtype) || output.inputs().any(|it| is_f64(it.dtype));
    let columns = if warps.is_swapped {
        Chunk::ROWS
    } else {
        warps.width
    };
    let row_bytes = columns / 2 * output.dtype.bytes();
    let has_awkward_pairs = output.pairing() > 1 && !row_bytes.is_multiple_of(TMA_ALIGNMENT);
    let is_ruled_out = output.group_alignment > 1 || output.is_rolled() || has_f64;
    if is_ruled_out || has_awkward_pairs || is_crowded(output, tile, warps) {
        return None;
    }
    match output.closure.as_ref().map(|it| &it.body) {
        Some(Body::Expression(expression)) => fit(output, Some(expression), warps),
        _ if output.converts() => fit(output, None, warps),
        _ => Some(warps.subtiles()),
    }
}

/// In a tile that is swapped for its height, a thread has accumulators in dozens of rows. Their places
/// in a matrix leave no room, nor does a closure beside a group or many accumulators.
fn is_crowded(output: &OutputPlan, tile: CtaTile, warps: &Warps) -> bool {
    const MOST_ACCUMULATORS: u32 = 104;
    let is_swapped_for_height =
        warps.is_swapped && (tile.is_flexible() || !tile.m.is_multiple_of(MMA_ROWS));
    let is_full =
        output.batch == Batch::Grouped || warps.slabs * warps.width / 2 > MOST_ACCUMULATORS;
    is_swapped_for_height && (output.has_matrices() || (output.computes() && is_full))
}

/// The subtiles for which the ops and the closure have registers, unless there is none.
fn fit(output: &OutputPlan, expression: Option<&Expression>, warps: &Warps) -> Option<u32> {
    let registers = expression.map_or(0, Expression::registers);
    let instructions =
        expression.map_or(0, Expression::instructions) + output.scales().count() as u32;
    let (mut held, mut each) = (registers, 0);
    for registers in output.ops().map(|op| op.registers(warps)) {
        held += registers.held;
        each += registers.per_subtile;
    }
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
    let least = u32::from(room >= 3 * FREE_SCRATCH + each);
    match (room.saturating_sub(margin) / each).max(least) {
        0 => None,
        // Matrices load fastest four subtiles at a time.
        most @ 4.. if most < warps.subtiles() => Some(most / 4 * 4),
        most => Some(most.min(warps.subtiles())),
    }
}
