//! How a launch divides a shape into items of work.

use std::fmt;

use super::Schedule;
use crate::plan::{KernelPlan, LaunchTile, ReducePlan};
use crate::spec::{Batch, Shape};
use crate::target::Machine;

/// The rows or columns of the output that one band of the raster spans. A wave of 128x256 tiles
/// then covers a square, which needs the least of `a` and `b` from memory.
const BAND_ELEMENTS: u32 = 2048;
/// About how many consecutive CTAs run close enough together for their requests to L2 to merge.
const NEIGHBOURS: u32 = 16;
/// A narrower tile would load more of `a` than of `b`.
const NARROWEST: u32 = 16;
/// A shorter span of stream-K would cost more to write out than to multiply.
const SHORTEST_SPAN: u32 = 4;

/// All that the choice of a kernel knows of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    /// The shape of each batch. If it is grouped, M counts the rows of all groups, or K their depths.
    pub shape: Shape,
    /// The batches, or the experts.
    pub batches: u32,
}

impl Size {
    /// With the K of one batch. The host never sees groups along K, and takes them to be equal.
    pub(crate) fn of_mean_k(mut self, batch: Batch) -> Self {
        if batch == Batch::GroupedK {
            self.shape.k = self.shape.k.div_ceil(self.batches.max(1));
        }
        self
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.batches {
            1 => write!(f, "a shape of {}", self.shape),
            batches => write!(f, "a shape of {} with {batches} batches", self.shape),
        }
    }
}

impl From<Shape> for Size {
    fn from(shape: Shape) -> Self {
        Self { shape, batches: 1 }
    }
}

/// One way to run a shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub(crate) kernel: usize,
    pub(crate) splits: u32,
    pub(crate) launch_tile: LaunchTile,
    /// The batches that a tile spans. Only a small kernel's can have several.
    pub(crate) matrices: u32,
}

impl Choice {
    /// An index into [`Plan::kernels`](crate::plan::Plan::kernels).
    pub fn kernel(self) -> usize {
        self.kernel
    }

    /// The parts into which K is split evenly.
    pub fn splits(self) -> u32 {
        self.splits
    }
}

/// A tile here is a *cluster tile*: the tiles of the CTAs that share loads, side by side.
///
/// The first `whole_tiles` are multiplied in one go. The rest are laid end to end, each `tile_length`
/// long, and cut every `span_length`. Where a span meets a tile is a *portion*, whose partials go to a
/// *slot* of the workspace. Stream-K measures lengths in K blocks, and an even split in portions.
#[derive(Clone, Copy, Debug)]
pub struct Partition {
    /// If it is grouped, the most that the groups can have together. Only the kernel knows how many
    /// they do have, and it skips the rest.
    pub tiles_m: u32,
    pub tiles_n: u32,
    /// How many times over there are that many tiles.
    pub batches: u32,
    /// That of the choice, or with fewer columns if the kernel narrows.
    pub launch_tile: LaunchTile,
    /// The CTAs of a cluster, and the clusters that run at once.
    pub cluster_size: u32,
    pub wave: u32,
    /// Whether consecutive tiles lie in one row, and so share `a`, or in one column.
    pub runs_along_rows: bool,
    /// How many do, before the raster moves on.
    pub band: u32,
    /// The steps along K.
    pub blocks: u32,
    /// The parts into which K is split evenly.
    pub splits: u32,
    /// What clusters take in turn.
    pub items: u64,
    pub whole_tiles: u64,
    pub tile_length: u32,
    pub span_length: u32,
    pub spans: u64,
    pub slots: u64,
    /// A slot has no blocks past the output's last row.
    pub slot_rows: u32,
}

impl Partition {
    pub fn new(plan: &KernelPlan, size: Size, choice: Choice, machine: Machine) -> Self {
        let Size { shape, batches } = size;
        if plan.scheduler.batch != Batch::Grouped {
            return Self::of_batches(plan, size.of_mean_k(plan.scheduler.batch), choice, machine);
        }
        // Each group may start a tile early and end one late, but has a row in each of its tiles.
        let (m, rows) = (u64::from(shape.m), choice.launch_tile.cluster_tile()[0]);
        let slack = u64::from(rows + plan.scheduler.group_alignment - 2);
        let most = ((m + u64::from(batches).min(m) * slack) / u64::from(rows)).min(m);
        Self::of_tiles(plan, shape, [most as u32, 1], choice, machine)
    }

    /// For batches of one shape, whatever the plan's mode.
    pub fn of_batches(plan: &KernelPlan, size: Size, choice: Choice, machine: Machine) -> Self {
        let tiles_m = size.shape.m.div_ceil(choice.launch_tile.cluster_tile()[0]);
        Self::of_tiles(plan, size.shape, [tiles_m, size.batches], choice, machine)
    }

    fn of_tiles(
        plan: &KernelPlan,
        shape: Shape,
        [tiles_m, batches]: [u32; 2],
        choice: Choice,
        machine: Machine,
    ) -> Self {
        let (mut launch_tile, splits) = (choice.launch_tile, choice.splits);
        let cluster_size = plan.scheduler.cluster_size(launch_tile, splits);
        let wave = machine.resident_clusters(cluster_size);
        if plan.scheduler.tile.narrows {
            let tile_rows = u64::from(tiles_m) * u64::from(batches);
            let step = (plan.mainloop.arithmetic.narrowing_step()).max(plan.epilogue.alignment);
            launch_tile.columns =
                narrowed(launch_tile, tile_rows, shape.n, wave).next_multiple_of(step);
        }
        let [rows, columns] = launch_tile.cluster_tile();
        let tiles_n = shape.n.div_ceil(columns);
        let tiles = tile_count(tiles_m, tiles_n, batches);
        let blocks = shape.k.div_ceil(plan.scheduler.tile.k);
        // Through the workspace, a split with no K blocks would only add a slot of zeros.
        let splits = if plan.scheduler.schedule.uses_workspace() {
            splits.min(blocks).max(1)
        } else {
            splits
        };
        // A group has few rows of tiles, which share each part of its `b` best side by side.
        let runs_along_rows = plan.scheduler.batch != Batch::Grouped
            && merges_more_along_rows(launch_tile, tiles_m, tiles_n);
        let (side, count) = if runs_along_rows {
            (columns, tiles_n)
        } else {
            (rows, tiles_m)
        };
        let even = Self {
            tiles_m,
            tiles_n,
            batches,
            launch_tile,
            cluster_size,
            wave,
            runs_along_rows,
            band: (BAND_ELEMENTS / side).min(count).max(1),
            blocks,
            splits,
            items: tiles.saturating_mul(splits.into()),
            whole_tiles: 0,
            tile_length: 1,
            span_length: 1,
            spans: 0,
            slots: 0,
            slot_rows: rows.min(shape.m.next_multiple_of(ReducePlan::BLOCK_SIDE)),
        };
        match plan.scheduler.schedule {
            Schedule::Persistent | Schedule::TilePerCluster(_) => Self {
                whole_tiles: tiles,
                ..even
            },
            Schedule::SplitK(_) => Self {
                tile_length: splits,
                slots: even.items,
                ..even
            },
            Schedule::AtomicSplitK(_) => Self {
                slots: tiles,
                ..even
            },
            Schedule::StreamK => even.streamed(plan),
        }
    }

    /// No span is longer than a tile, so each has two portions at most, and those are its items.
    fn streamed(self, plan: &KernelPlan) -> Self {
        let wave = u64::from(self.wave);
        // A kernel with no TMA stores has no way to the output but through slots.
        let rest = if plan.epilogue.store().is_none() {
            self.tiles()
        } else {
            self.tiles() % wave
        };
        let spans = rest.next_multiple_of(wave);
        let tile_length = self.blocks.max(1);
        let length = u128::from(rest) * u128::from(tile_length);
        let equal = length.div_ceil(spans.max(1).into()) as u32;
        let span_length = equal.max(SHORTEST_SPAN).min(tile_length);
        let whole_tiles = self.tiles() - rest;
        Self {
            items: whole_tiles + 2 * spans,
            whole_tiles,
            tile_length,
            span_length,
            spans,
            slots: length.div_ceil(span_length.into()) as u64 + rest,
            ..self
        }
    }

    pub fn tiles(&self) -> u64 {
        tile_count(self.tiles_m, self.tiles_n, self.batches)
    }

    pub fn batch_tiles(&self) -> u64 {
        tile_count(self.tiles_m, self.tiles_n, 1)
    }

    /// The tiles of a full band of the raster.
    pub fn band_tiles(&self) -> u64 {
        u64::from(self.band) * u64::from(self.raster()[1])
    }

    /// The tiles across the narrower band at the edge, or 0 if there is none.
    pub fn last_band(&self) -> u32 {
        self.raster()[0] % self.band
    }

    /// The tiles across all bands, and along each.
    fn raster(&self) -> [u32; 2] {
        match self.runs_along_rows {
            true => [self.tiles_n, self.tiles_m],
            false => [self.tiles_m, self.tiles_n],
        }
    }

    /// The turns that clusters take: tiles, splits of tiles, or spans.
    pub fn cluster_turns(&self, schedule: Schedule) -> u64 {
        match schedule {
            Schedule::TilePerCluster(_) => self.tiles(),
            Schedule::StreamK => self.whole_tiles + self.spans,
            _ => self.items,
        }
    }

    /// The tiles that the reduce kernel finishes.
    pub fn split_tiles(&self) -> u64 {
        self.tiles() - self.whole_tiles
    }

    /// About how many portions each of those has.
    pub fn portions(&self) -> u32 {
        self.tile_length.div_ceil(self.span_length)
    }
}

/// Capped far above what any launch may have, so that sums of such counts cannot overflow.
fn tile_count(tiles_m: u32, tiles_n: u32, batches: u32) -> u64 {
    (u64::from(tiles_m) * u64::from(tiles_n))
        .saturating_mul(batches.into())
        .min(1 << 60)
}

/// Neighbours' requests for one line merge on the way to L2, unless they are multicast. So the
/// raster runs the way in which neighbours request fewer different rows of the operands.
fn merges_more_along_rows(tile: LaunchTile, tiles_m: u32, tiles_n: u32) -> bool {
    let tiles = (NEIGHBOURS / tile.sharing_ctas()).max(1);
    let [rows, columns] = tile.cluster_tile();
    let requested = |down: u32, across: u32| {
        let of_a = if tile.cluster_n > 1 { tiles } else { down };
        let of_b = if tile.cluster_m > 1 { tiles } else { across };
        rows * of_a + columns * of_b
    };
    let (along_row, along_column) = (tiles_n.clamp(1, tiles), tiles_m.clamp(1, tiles));
    let by_rows = requested(tiles.div_ceil(along_row).min(along_column), along_row);
    by_rows <= requested(along_column, tiles.div_ceil(along_column).min(along_row))
}

/// The fewest columns a tile that take no more waves than the full tile would.
fn narrowed(tile: LaunchTile, tile_rows: u64, n: u32, wave: u32) -> u32 {
    let tile_rows = tile_rows.clamp(1, u32::MAX.into());
    let room =
        (tile_rows * u64::from(n.div_ceil(tile.cluster_tile()[1]))).next_multiple_of(wave.into());
    let columns =
        u64::from(n).div_ceil((room / tile_rows).max(1) * u64::from(tile.cluster_n)) as u32;
    columns.max(NARROWEST)
}
