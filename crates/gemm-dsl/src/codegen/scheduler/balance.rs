//! Narrows the tiles of a grouped launch until they fill its last wave.
//!
//! Tiles of few rows stream their weights at the limit of memory, which a partial wave falls far short of.
//! Only the device knows how many tiles there are, so the warp that fills the table of groups decides.

use super::groups::Groups;
use crate::codegen::param;
use crate::format::PackedFormat;
use crate::plan::{GROUP_BLOCKS, Param, SharedLayout};
use crate::ptx::{Ptx, Reg, Shared, Special};

/// The fewest columns, in whole strips, with which so many rows of tiles take no more waves than they
/// do with the `most`.
pub(super) fn balanced_columns(ptx: &Ptx, tile_rows: Reg<u32>, most: u32) -> Reg<u32> {
    let ctas = ptx.special(Special::CtaCount);
    let tiles = ptx.mul(tile_rows, param(ptx, Param::TilesN));
    let room = ptx.mul(div_ceil(ptx, tiles, ctas), ctas);
    let across = ptx.max(ptx.div(room, ptx.max(tile_rows, 1)), 1);
    let columns = div_ceil(ptx, param(ptx, Param::N), across);
    let strip = PackedFormat::STRIP;
    ptx.min(ptx.and(ptx.add(columns, strip - 1), !(strip - 1)), most)
}

/// What that gave, from the table at this address.
pub fn tile_columns(ptx: &Ptx, Shared(base, table): Shared) -> Reg<u32> {
    let last_entry = table + GROUP_BLOCKS * SharedLayout::GROUP_ENTRY_BYTES;
    let [columns] = ptx.load(Shared(base, last_entry + 4));
    columns
}

/// The tiles across N, if each has so many columns.
pub(super) fn tiles_across(ptx: &Ptx, columns: Reg<u32>) -> Reg<u32> {
    div_ceil(ptx, param(ptx, Param::N), columns)
}

impl Groups {
    /// The columns of each tile, if the launch balances them.
    pub(super) fn columns(&self, ptx: &Ptx) -> Option<Reg<u32>> {
        self.balances.map(|_| tile_columns(ptx, self.table))
    }
}

fn div_ceil(ptx: &Ptx, value: Reg<u32>, divisor: Reg<u32>) -> Reg<u32> {
    ptx.div(ptx.sub(ptx.add(value, divisor), 1), divisor)
}
