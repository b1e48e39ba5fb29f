//! The sharing of a tile among warps that decode packed weights.
//!
//! Each warp takes whole strips of `b`, and all of the tile's rows of `a`, so no weight is decoded twice.
//! Where a tile has too few strips to keep an SM busy, several sets of warps each take a *slice* of every
//! K block, and the epilogue adds them up.

use super::warp_grid::MOST_WARPS;
use super::warps::{RegisterBudget, RegisterNeeds};
use super::{CpAsyncPlan, MainloopKind, MmaKind, ScaleRole, Warps, WgmmaPlan};
use crate::format::PackedFormat;
use crate::plan::{FitError, Schedule, Teamwork};
use crate::spec::Batch;
use crate::target::{
    Feature, GROUP_WARPS, MMA_ROWS, WARP_THREADS, WARPGROUP_THREADS, registers_at_entry,
};

/// What a thread needs for addresses, counters and a group's fields.
const SCRATCH: u32 = 28;
/// The fragments that one group of wgmmas reads. A thread holds those of two groups.
const GROUP_FRAGMENTS: u32 = 4;

impl RegisterNeeds<'_> {
    pub(super) fn among_strips(
        &self,
        format: PackedFormat,
    ) -> Result<(Warps, MainloopKind), FitError> {
        let (tile, is_wgmma) = (self.tile, self.arithmetic.mma == MmaKind::Wgmma);
        let strips = tile.n / PackedFormat::STRIP;
        // The warps that have different strips.
        let across = match strips / GROUP_WARPS {
            3 if is_wgmma => strips,
            _ => MOST_WARPS.min(1 << strips.trailing_zeros()),
        };
        let (slabs, panels) = (strips / across, tile.k / PackedFormat::DEPTH);
        let is_through_shared =
            self.schedule.takes_one_tile() || (self.schedule == Schedule::Persistent && !is_wgmma);
        let may_slice =
            self.may_reorder && is_through_shared && !self.stage.scales.has(ScaleRole::Step);
        let slices = match may_slice {
            true => (MOST_WARPS / across).clamp(1, 1 << panels.trailing_zeros()),
            false => 1,
        };
        let (threads, registers) = self.packed_budget(across * slices);

        let accumulators = slabs * tile.m / 2;
        // A K block has at least two groups, so that they can take turns in the registers.
        let most_depth = match self.arithmetic.step {
            Some(step) => step,
            None => PackedFormat::DEPTH.min(slabs * tile.k / slices / 2),
        };
        let group_depth = most_depth.min(GROUP_FRAGMENTS * format.mma_depth());
        let words = format.code_words() + format.field_words();
        let (partials, decoding) = match is_wgmma {
            true => (
                tile.m / 2,
                words + 2 * 4 * GROUP_FRAGMENTS + 8 * (slabs - 1),
            ),
            // ptxas starts on several steps before it has promoted the first.
            false => (
                accumulators * self.steps().map_or(1, |steps| (steps / slices).clamp(1, 4)),
                slabs * words + 8 + tile.m / 2,
            ),
        };
        // The scales of `a`'s blocks are loaded while the next group's fragments are held.
        let of_blocks = 8 * u32::from(is_wgmma && self.stage.scales.has(ScaleRole::Step));
        let needed = accumulators + self.steps().map_or(0, |_| partials + of_blocks);
        let of_batch = 8 * u32::from(self.output.batch != Batch::Single);
        let limit = (registers.consumer).saturating_sub(SCRATCH + of_batch + decoding);
        if needed > limit {
            return Err(FitError::Registers {
                tile: tile.size(),
                needed,
                limit,
                few_warps: None,
            });
        }
        let warps = Warps {
            threads,
            consumer_warps: across * slices,
            teamwork: Teamwork::Cooperative,
            is_swapped: true,
            slices,
            slabs,
            slab_step: if is_wgmma {
                MMA_ROWS
            } else {
                across * PackedFormat::STRIP
            },
            width: tile.m,
            mma_width: tile.m,
            piece_step: tile.m,
            registers,
            spare: limit.saturating_sub(needed),
            idle: registers
                .consumer
                .saturating_sub(SCRATCH + of_batch + accumulators),
        };
        let kind = match is_wgmma {
            true => MainloopKind::Wgmma(WgmmaPlan {
                is_skinny: self.is_skinny,
                steps_at_once: 1,
                preloads_scales: false,
                group_depth,
                // Elsewhere it gains nothing: a step of 16-bit inputs is twice as long.
                takes_turns: self.arithmetic.is_fp8()
                    && !self.is_skinny
                    && (across, slabs) == (2 * GROUP_WARPS, 1),
            }),
            false => MainloopKind::CpAsync(CpAsyncPlan {
                pieces_at_once: slabs,
                loads_ahead: false,
            }),
        };
        Ok((warps, kind))
    }

    /// The threads of a CTA in which so many warps multiply, and their registers.
    fn packed_budget(&self, warps: u32) -> (u32, RegisterBudget) {
        let consumers = warps * WARP_THREADS;
        let at_entry =
            |threads: u32| registers_at_entry(threads.next_multiple_of(WARPGROUP_THREADS));
        if !self.arch.has(Feature::Tma) {
            return (consumers, RegisterBudget::even(at_entry(consumers)));
        }
        if self.is_skinny || warps == GROUP_WARPS {
            let threads = consumers + (1 + self.stage.spare_warps()) * WARP_THREADS;
            return (threads, RegisterBudget::even(at_entry(threads)));
        }
        // Registers move only between whole warpgroups.
        let (threads, groups) = (consumers + WARPGROUP_THREADS, warps / GROUP_WARPS);
        let (at_entry, producer) = (at_entry(threads), if groups == 2 { 40 } else { 32 });
        let budget = RegisterBudget {
            at_entry,
            producer,
            consumer: (at_entry * (groups + 1) - producer) / groups / 8 * 8,
        };
        (threads, budget)
    }
}
