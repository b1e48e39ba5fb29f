//! The configs that `auto` chooses from for groups on Hopper, where they differ from those of
//! [`tables`](super::tables).

use super::tables::fixed;
use crate::plan::Schedule::{Persistent, TilePerCluster};
use crate::plan::{Arithmetic, Config, MmaKind};
use crate::spec::Batch;
use crate::target::{Arch, Feature};

/// Whether [`PACKED`] applies: to packed weights whose wgmmas accumulate in place.
pub fn has_packed(arch: Arch, arithmetic: &Arithmetic, batch: Batch) -> bool {
    let is_in_place = arithmetic.packed.is_some() && arithmetic.step.is_none();
    arch.has(Feature::Tma) && batch == Batch::Grouped && is_in_place
}

/// Each tile of a persistent kernel fits its group, so
/// few heights are needed. Three warpgroups decode faster than two, and so most tiles have 192 columns.
pub const PACKED: &[Config] = &[
    fixed((144, 192, 128), (1, 1), Persistent),
    fixed((96, 192, 128), (1, 1), Persistent),
    fixed((64, 192, 128), (1, 1), Persistent),
    fixed((24, 192, 256), (1, 1), Persistent),
    fixed((64, 64, 256), (1, 1), TilePerCluster(None)),
    fixed((16, 64, 512), (1, 1), TilePerCluster(None)),
    fixed((8, 192, 128), (1, 1), TilePerCluster(None)),
];

/// What joins the table of wgmmas on operands that are not packed.
pub fn further(arithmetic: &Arithmetic, batch: Batch) -> &'static [Config] {
    match batch {
        _ if arithmetic.mma != MmaKind::Wgmma || arithmetic.pieces.is_some() => &[],
        Batch::Grouped => OF_FEW_ROWS,
        Batch::GroupedK => &[OF_SHORT_GROUPS],
        Batch::Single | Batch::Strided => &[],
    }
}

/// The first streams the weights of many small groups, and the
/// second gives those of one token's experts to all SMs in one wave.
const OF_FEW_ROWS: &[Config] = &[
    fixed((64, 128, 128), (1, 1), Persistent),
    fixed((8, 128, 128), (1, 1), TilePerCluster(None)),
];

/// A group's last K block is half empty on average, so where groups are short, its blocks had better be.
const OF_SHORT_GROUPS: Config = fixed((128, 256, 32), (2, 1), Persistent);
