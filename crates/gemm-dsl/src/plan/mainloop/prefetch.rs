//! How a CTA gets its first K blocks, for which a short launch waits a good part of its time.

use super::MainloopPlan;
use crate::plan::{KernelPlan, LaunchTile, Partition};
use crate::spec::{Shape, Side};

/// How much of the operands a launch brings into L2 before the one before it has ended.
const PREFETCH_BYTES: u64 = 6 << 20;
/// A CTA that had to wait for its SM has time to prefetch this many K blocks. More hold up its loads.
const LATE_PREFETCH_BLOCKS: u32 = 4;
/// The packed weights that a CTA loads before then. Its first rows of `a` wait behind them.
const EARLY_PACKED_BYTES: u32 = 28 << 10;
/// Smaller stages, and those that the tensor cores use up sooner, are all wanted at once.
const PAUSED_STAGE_BYTES: u32 = 28 << 10;
/// As rows, times columns, times bytes along K: about 300 cycles.
const PAUSED_STAGE_WORK: u32 = 1200 << 10;
/// The bytes of a stage for each nanosecond of the pause after it.
const BYTES_A_NANOSECOND: u32 = 240;
/// A flexible kernel that pauses is slower with more stages than this, unless it is swapped.
const MOST_PAUSED_STAGES: u32 = 6;

impl KernelPlan {
    /// The first reader of each row or column of tiles prefetches this many of its K blocks.
    pub(crate) fn prefetch_blocks(&self, shape: Shape, partition: &Partition) -> u32 {
        // A grouped kernel does not know its tiles until the one before it has ended.
        if self.scheduler.batch.has_groups() {
            return 0;
        }
        let launch_tile = partition.launch_tile;
        if self.mainloop.is_packed() {
            let bytes = launch_tile.columns * self.mainloop.line_bytes()[1];
            return EARLY_PACKED_BYTES
                .div_ceil(bytes)
                .min(self.stages_of(partition));
        }
        let tiles = partition.wave * (partition.cluster_size / launch_tile.sharing_ctas());
        let bytes = |side: Side| {
            let in_wave = u64::from(side.of(launch_tile.cluster_tile())) * u64::from(tiles);
            let rows = u64::from(side.rows(shape)) * u64::from(partition.batches);
            rows.saturating_mul(partition.splits.into()).min(in_wave)
                * u64::from(side.of(self.mainloop.line_bytes()))
        };
        let blocks = PREFETCH_BYTES
            .checked_div(bytes(Side::A) + bytes(Side::B))
            .unwrap_or(0);
        // A launch that leaves half of the SMs idle lets the next start there. The few rows that a
        // cluster takes are bound by memory, and gain from all that is prefetched.
        let starts_late = !self.scheduler.schedule.takes_one_tile()
            && partition.items > u64::from(partition.wave / 2);
        let most = if starts_late {
            LATE_PREFETCH_BLOCKS
        } else {
            u32::MAX
        };
        blocks.min(self.stages_of(partition).min(most).into()) as u32
    }

    /// How many loads a pause follows.
    pub(crate) fn paused_blocks(&self, partition: &Partition) -> u32 {
        match self.mainloop.pause(partition.launch_tile) {
            0 => 0,
            _ => self.stages_of(partition) - 1,
        }
    }
}

impl MainloopPlan {
    /// The nanoseconds to pause between the loads that first fill the pipeline. Large stages that are
    /// all asked for at once come late together, and the tensor cores wait for the first.
    pub(crate) fn pause(&self, tile: LaunchTile) -> u32 {
        let [of_a, of_b] = self.line_bytes();
        let bytes = tile.rows * of_a + tile.columns * of_b;
        let is_large =
            bytes >= PAUSED_STAGE_BYTES && tile.rows * tile.columns * of_a >= PAUSED_STAGE_WORK;
        let gains =
            self.wgmma().is_some() && !self.decodes() && !self.is_packed() && !self.is_skinny();
        if is_large && gains {
            bytes / BYTES_A_NANOSECOND
        } else {
            0
        }
    }

    /// The most stages that a launch takes, if it has room for them.
    pub(crate) fn useful_stages(&self, tile: LaunchTile) -> u32 {
        match self.tile.is_flexible() && !self.warps.is_swapped && self.pause(tile) > 0 {
            true => MOST_PAUSED_STAGES,
            false => self.stages,
        }
    }

    /// Whether any launch pauses.
    pub(crate) fn may_pause(&self) -> bool {
        self.pause(self.tile.widest()) > 0
    }
}
