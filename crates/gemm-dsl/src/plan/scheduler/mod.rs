//! Which tiles and K blocks each CTA takes.

mod partition;

pub use partition::{Choice, Partition, Size};

use super::{CtaTile, LaunchTile, Param, ParamSet};
use crate::spec::{Batch, Side};

/// The tile scheduler of one kernel.
#[derive(Clone, Copy, Debug)]
pub struct SchedulerPlan {
    pub schedule: Schedule,
    pub tile: CtaTile,
    pub batch: Batch,
    /// A group's first tile starts at a multiple of this many rows, and so perhaps before the group.
    pub group_alignment: u32,
    /// Where in shared memory a grouped kernel has its table of groups.
    pub group_table: u32,
}

/// How the work is shared out. A count of splits that is `None` is chosen at each launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// Each CTA takes one whole tile after another.
    Persistent,
    /// A cluster takes one tile and ends, and its CTAs split K this many ways. On a target with no
    /// clusters, that is one CTA.
    TilePerCluster(Option<u32>),
    /// Each CTA takes one split of a tile after another, and each split has a slot of the workspace.
    SplitK(Option<u32>),
    /// The same, but the splits of a tile share one slot.
    AtomicSplitK(Option<u32>),
    /// Full waves are as in `Persistent`. The K blocks of the last are shared out evenly, and their
    /// portions have slots.
    StreamK,
}

impl Schedule {
    /// The equal parts into which K is split, unless each launch chooses.
    pub fn splits(self) -> Option<u32> {
        match self {
            Self::Persistent | Self::StreamK => Some(1),
            Self::TilePerCluster(splits) | Self::SplitK(splits) | Self::AtomicSplitK(splits) => {
                splits
            }
        }
    }

    /// Whether a CTA ends after its first tile.
    pub fn takes_one_tile(self) -> bool {
        matches!(self, Self::TilePerCluster(_))
    }

    /// Whether it leaves split-K partials for the reduce kernel.
    pub fn uses_workspace(self) -> bool {
        matches!(
            self,
            Self::SplitK(_) | Self::AtomicSplitK(_) | Self::StreamK
        )
    }
}

impl SchedulerPlan {
    /// Whether each warp finds the coordinates of many of its tiles at once.
    pub fn locates_ahead(&self) -> bool {
        self.batch == Batch::Grouped && self.schedule == Schedule::Persistent
    }

    pub(super) fn add_params(&self, params: &mut ParamSet) {
        use Param::*;
        Self::add_order_params(self.batch, params);
        match self.batch {
            Batch::GroupedK => params.add([K, GroupEnds]),
            _ => params.add([Blocks]),
        }
        match self.schedule {
            Schedule::Persistent => params.add([Items]),
            Schedule::TilePerCluster(_) => params.add([Splits, OverSplits]),
            Schedule::SplitK(_) | Schedule::AtomicSplitK(_) => {
                params.add([Items, Splits, OverSplits, OverTiles])
            }
            Schedule::StreamK => params.add([Items, WholeTiles, TileLength, SpanLength, Spans]),
        }
        params.add_varying(Side::BOTH.map(|side| self.tile.extent(side)));
        if self.tile.is_flexible() {
            params.add([LogSharers(Side::A), LogSharers(Side::B), LogSharingCtas]);
        }
    }

    /// What it takes to find where a tile lies, which the reduce kernel does too.
    pub(super) fn add_order_params(batch: Batch, params: &mut ParamSet) {
        use Param::*;
        params.add([M, TilesM, TilesN, RunsAlongRows, Band]);
        match batch {
            Batch::Grouped => params.add([Batches, GroupEnds]),
            _ => params.add([OverBandTiles, OverBand, OverLastBand]),
        }
        params.add_if(
            batch.of_output() == Batch::Strided,
            [Batches, OverBatchTiles],
        );
    }

    /// The CTAs of a cluster in a launch.
    pub fn cluster_size(&self, launch_tile: LaunchTile, splits: u32) -> u32 {
        match self.schedule {
            Schedule::TilePerCluster(_) => launch_tile.sharing_ctas() * splits,
            _ => launch_tile.sharing_ctas(),
        }
    }
}
