//! How the tiles of a grouped kernel adapt to groups, which only the device knows.
//!
//! Packed weights give the wgmmas their rows and leave them `a` as their columns, so a tile can be
//! multiplied at almost any height. Each width of wgmma has a K loop of its own.

use super::{CtaTile, MainloopKind, OutputPlan, Schedule, Warps};
use crate::spec::{Batch, Spec};

/// The registers that a thread must have to spare for two widths, and for three. With fewer, or with more
/// widths, ptxas serialises the wgmmas.
const LEAST_SPARE: [u32; 2] = [2, 16];
/// A tile with more rows is bound by its arithmetic, which fewer columns do not lessen.
const MOST_BALANCED_ROWS: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupFit {
    /// Every tile is multiplied whole.
    None,
    /// A tile whose group leaves a third of it empty is multiplied without that third.
    TwoWidths,
    /// A tile is multiplied without each third that its group leaves empty.
    ThreeWidths,
    /// Besides that, the device gives all tiles fewer columns, until they fill their last wave.
    Balanced,
}

impl GroupFit {
    pub(super) fn of(
        spec: &Spec,
        output: &OutputPlan,
        (tile, schedule): (CtaTile, Schedule),
        (warps, kind): (&Warps, MainloopKind),
        promotes: bool,
    ) -> Self {
        let is_wide = matches!(kind, MainloopKind::Wgmma(wgmma) if !wgmma.is_skinny);
        let has_widths =
            spec.batch == Batch::Grouped && spec.layout.is_packed && is_wide && !promotes;
        let can_balance = schedule == Schedule::Persistent
            && tile.m <= MOST_BALANCED_ROWS
            && (tile.widest().sharing_ctas(), warps.slabs) == (1, 1)
            && output.is_simple();
        match LEAST_SPARE.map(|least| warps.spare >= least) {
            // Each width takes all of a tile's K blocks at once, which leaves no place to load a matrix.
            _ if !has_widths || output.has_matrices() => Self::None,
            [false, _] => Self::None,
            [_, false] => Self::TwoWidths,
            _ if can_balance => Self::Balanced,
            _ => Self::ThreeWidths,
        }
    }

    /// What is left if the epilogue turns out to go through shared memory, so that no CTA takes a second tile.
    pub(super) fn for_one_tile(self) -> Self {
        match self {
            Self::Balanced => Self::ThreeWidths,
            other => other,
        }
    }
}

impl CtaTile {
    /// Whether each tile chooses among the [`group_widths`](Self::group_widths).
    pub fn fits_groups(&self) -> bool {
        self.group_fit != GroupFit::None
    }

    /// Whether the device chooses the columns of a launch's tiles.
    pub fn balances(&self) -> bool {
        self.group_fit == GroupFit::Balanced
    }

    /// The widths of a tile's wgmmas, from the least.
    pub fn group_widths(&self) -> Vec<u32> {
        let least = match self.group_fit {
            GroupFit::None => 3,
            GroupFit::TwoWidths => 2,
            GroupFit::ThreeWidths | GroupFit::Balanced => 1,
        };
        let of_thirds = |thirds: u32| (self.m * thirds / 3).next_multiple_of(8);
        let mut widths = Vec::from_iter((least..=3).map(of_thirds));
        widths.dedup();
        widths
    }
}
