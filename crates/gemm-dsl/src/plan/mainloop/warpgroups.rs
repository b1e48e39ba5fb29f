//! The sharing of a tile among warpgroups that multiply with wgmma.

use super::warps::{RegisterBudget, RegisterNeeds};
use super::{MainloopKind, MainloopPlan, ScaleRole, Warps, WgmmaPlan};
use crate::plan::{FitError, Schedule, Teamwork};
use crate::spec::{Batch, Side};
use crate::target::{GROUP_WARPS, MMA_ROWS, WARP_THREADS, WARPGROUP_THREADS, registers_at_entry};

/// What a consumer needs beside its accumulators and deferred chunks, for ptxas not to spill.
const CONSUMER_SCRATCH: u32 = 32;
/// Promoting fewer columns at a time would starve the tensor cores.
const NARROWEST_PIECE: u32 = 64;

/// A step of at most this many columns takes about as long as the wait for it.
const SHORT_PIECE: u32 = 64;
/// The scales of columns that fit in a consumer's scratch registers.
const FEW_SCALES: u32 = 10;
/// With more scales of columns, copying them from one step to the next costs more than it saves.
const MOST_PRELOADED: u32 = 16;

impl RegisterNeeds<'_> {
    pub(super) fn among_warpgroups(&self) -> Result<(Warps, MainloopKind), FitError> {
        let (needs, tile, column_side) = (self, self.tile.size(), self.column_side);
        let width = column_side.rows(tile);
        let is_ping_pong = self.teamwork == Teamwork::PingPong;
        let all_slabs = (1 + u32::from(is_ping_pong)) * tile.m * tile.n / width / MMA_ROWS;
        let (consumers, threads, registers) = budget(needs, all_slabs, width);
        let slabs = all_slabs / consumers;

        let accumulators = slabs * width / 2;
        let limit =
            registers.consumer - CONSUMER_SCRATCH - decoder_registers(needs) - final_margin(needs);
        // A thread has a quarter of the columns.
        let mut stepped = needs.stage.scales.with_role(ScaleRole::Step);
        let of_columns = stepped.find(|scales| !scales.is_of_rows);
        let column_scales = of_columns.map_or(0, |scales| (width / 4).min(scales.rows));
        let needed = |mma_width: u32| match needs.steps() {
            None => accumulators,
            // ptxas loads all the scales of a wide piece at once, and keeps their products too.
            Some(_) if column_scales > MOST_PRELOADED && mma_width > 128 => {
                accumulators + mma_width
            }
            Some(steps) => {
                accumulators + mma_width / 2 + promotion_margin(needs, steps, width, column_scales)
            }
        };
        // ptxas refuses an instruction that would not fit in the registers at entry.
        let fits = |&mma_width: &u32| {
            needed(mma_width) <= limit && mma_width / 2 + CONSUMER_SCRATCH <= registers.at_entry
        };
        let widths = mma_widths(needs, width);
        let fitting = || widths.iter().copied().filter(fits);
        let is_roomy = |&mma_width: &u32| {
            needs.steps().is_none() || needed(mma_width) + output_margin(needs) <= limit
        };
        let too_large = FitError::Registers {
            tile,
            needed: needed(widths[widths.len() - 1]),
            limit,
            few_warps: None,
        };
        let best = fitting().find(is_roomy).or(fitting().next_back());
        let mma_width = best.ok_or(too_large)?;

        // It holds the scales of this step and of the next, and then their products.
        let spare = limit - needed(mma_width);
        let held = (2 * column_scales).saturating_sub(FEW_SCALES);
        let preloads_scales = column_scales <= MOST_PRELOADED && held <= spare;
        let spare = spare.saturating_sub(held + held / 2);

        // Short wgmmas cannot hide the latency of their wait, so several steps share one.
        let each = mma_width / 2 + 2 * (column_scales + 2 * slabs);
        let is_short = preloads_scales && slabs * width <= SHORT_PIECE;
        let steps = needs.steps().filter(|_| is_short).unwrap_or(1);
        let may_share = |&count: &u32| {
            let has_fragments = !needs.stage.decodes()
                || count == 1
                || tile.k / steps * count <= 2 * MainloopPlan::DECODED_DEPTH;
            steps.is_multiple_of(count) && (count - 1) * each <= spare && has_fragments
        };
        let steps_at_once = (1..=steps).rfind(may_share).unwrap_or(1);
        // Storing among its own wgmmas, a consumer in ping-pong would leave the tensor cores idle.
        let spare = match is_ping_pong {
            true => 0,
            false => spare - (steps_at_once - 1) * each,
        };
        let warps = Warps {
            is_swapped: column_side == Side::A,
            threads,
            consumer_warps: consumers * GROUP_WARPS,
            teamwork: self.teamwork,
            slices: 1,
            slabs,
            slab_step: MMA_ROWS,
            width,
            mma_width,
            piece_step: mma_width,
            registers,
            spare: spare.saturating_sub(batch_registers(needs)),
            idle: (limit - accumulators).saturating_sub(batch_registers(needs)),
        };
        let wgmma = WgmmaPlan {
            is_skinny: self.is_skinny,
            steps_at_once,
            preloads_scales,
            group_depth: match needs.stage.decodes() {
                true => MainloopPlan::DECODED_DEPTH,
                false => tile.k,
            },
            takes_turns: self.arithmetic.pieces.is_some() && consumers == 2,
        };
        Ok((warps, MainloopKind::Wgmma(wgmma)))
    }
}

/// What ptxas was seen to need beyond the scratch registers: for the descriptors of further steps, and
/// beside blocks of registers that it cannot pack.
fn promotion_margin(needs: &RegisterNeeds, steps: u32, width: u32, column_scales: u32) -> u32 {
    if needs.stage.decodes() {
        return 8 * u32::from(steps > 1 && needs.tile.k / steps > MainloopPlan::DECODED_DEPTH);
    }
    let reasons = (steps - 1).min(3) + u32::from(!width.is_multiple_of(64));
    let has_many_scales = reasons > 0 && column_scales > MOST_PRELOADED;
    8 * (reasons + u32::from(has_many_scales))
}

/// What a consumer keeps of a tile's batch or group.
fn batch_registers(needs: &RegisterNeeds) -> u32 {
    match needs.output.batch {
        Batch::Single => 0,
        Batch::Strided | Batch::GroupedK => 4,
        Batch::Grouped => 8,
    }
}

/// What ptxas was seen to keep through the K loop for a batch or an epilogue.
fn output_margin(needs: &RegisterNeeds) -> u32 {
    let output = needs.output;
    let looks_up = output.batch == Batch::Grouped && needs.schedule != Schedule::Persistent;
    8 * (u32::from(output.batch != Batch::Single || output.computes()) + u32::from(looks_up))
}

/// That must also fit beside the final scales, where no promotion has left registers free for those.
fn final_margin(needs: &RegisterNeeds) -> u32 {
    let has_final_scales = needs.stage.scales.has(ScaleRole::Final);
    if has_final_scales && needs.steps().is_none() && !needs.stage.decodes() {
        2 * output_margin(needs).min(8)
    } else {
        0
    }
}

/// A consumer that decodes holds two groups of fragments, and the bytes of a third. Three groups a
/// K block cannot take turns in the registers of two.
fn decoder_registers(needs: &RegisterNeeds) -> u32 {
    match needs.tile.k / MainloopPlan::DECODED_DEPTH {
        _ if !needs.stage.decodes() => 0,
        3 => 56,
        _ => 48,
    }
}

/// What a slab's wgmmas may take of its columns, the widest first.
fn mma_widths(needs: &RegisterNeeds, width: u32) -> Vec<u32> {
    if needs.steps().is_none() {
        return vec![width, width.min(128)];
    }
    // Each width of a flexible kernel would need pieces of its own.
    if needs.tile.is_flexible() {
        return vec![width];
    }
    // ptxas gives pieces of two widths registers of their own, or else serialises their wgmmas.
    let columns = needs.column_side.of(needs.stage.operands);
    let alignment = if columns.is_mn_major {
        columns.box_size()[0]
    } else {
        8
    };
    let equal =
        (2..=width / NARROWEST_PIECE).filter(|parts| width.is_multiple_of(parts * alignment));
    [1].into_iter()
        .chain(equal)
        .map(|parts| width / parts)
        .collect()
}

/// The consumers, the threads and their registers.
fn budget(needs: &RegisterNeeds, all_slabs: u32, width: u32) -> (u32, u32, RegisterBudget) {
    // Decoding takes more issue slots than two warps a scheduler can fill, and few accumulators.
    if all_slabs == 1 || needs.stage.decodes() {
        let threads =
            all_slabs * WARPGROUP_THREADS + (1 + needs.stage.spare_warps()) * WARP_THREADS;
        let at_entry = registers_at_entry(threads.next_multiple_of(WARPGROUP_THREADS));
        return (all_slabs, threads, RegisterBudget::even(at_entry));
    }
    let consumers = if all_slabs == 3 { 3 } else { 2 };
    // Registers move only between whole warpgroups.
    let threads = (consumers + 1) * WARPGROUP_THREADS;
    let at_entry = registers_at_entry(threads);
    let has_room = all_slabs * width / 4 + CONSUMER_SCRATCH <= 232;
    let is_producer_busy = needs.stage.spare_warps() > 0 || (needs.has_busy_producer() && has_room);
    let registers = match consumers {
        3 => RegisterBudget {
            at_entry,
            producer: 32,
            consumer: 160,
        },
        _ => RegisterBudget::for_two_consumers(at_entry, is_producer_busy),
    };
    (consumers, threads, registers)
}
