//! The order of a launch's tiles: batch by batch or expert by expert, and in a raster within each.

use super::balance::tiles_across;
use super::coord::{Coord, Owner, TileCoord};
use super::groups::Groups;
use crate::codegen::param;
use crate::codegen::util::divide::{Divisor, divide};
use crate::plan::Param;
use crate::ptx::{Cmp, Ptx, Reg};
use crate::spec::Batch;

#[derive(Clone, Copy)]
pub enum TileOrder {
    Single,
    Strided,
    Grouped(Groups),
}

impl TileOrder {
    /// `groups` says where the table would be, if there are any.
    pub fn new(batch: Batch, groups: Groups) -> Self {
        match batch {
            Batch::Single => Self::Single,
            Batch::Strided | Batch::GroupedK => Self::Strided,
            Batch::Grouped => Self::Grouped(groups),
        }
    }

    /// The tiles that the host counts on.
    pub fn tile_count(&self, ptx: &Ptx) -> Reg<u32> {
        match self {
            Self::Strided => ptx.mul(tiles_a_batch(ptx), param(ptx, Param::Batches)),
            _ => tiles_a_batch(ptx),
        }
    }

    /// Whether the groups have one of those tiles, if there are groups.
    pub fn exists(&self, ptx: &Ptx, tile: Reg<u32>) -> Option<Reg<bool>> {
        match self {
            Self::Grouped(groups) => Some(ptx.test(tile, Cmp::Lt, groups.tile_count(ptx))),
            _ => None,
        }
    }

    /// The place of a tile that exists. `scale` turns its place among its owner's tiles into elements.
    pub fn locate(
        &self,
        ptx: &Ptx,
        tile: Reg<u32>,
        scale: impl FnOnce(Coord) -> Coord,
    ) -> TileCoord {
        let (mut owner, mut tiles_m) = (Owner::default(), param(ptx, Param::TilesM));
        let mut tiles_n = param(ptx, Param::TilesN);
        let (tile, top) = match self {
            Self::Single => (tile, None),
            Self::Strided => {
                let (batch, tile) = batch_and_tile(ptx, tile);
                owner.batch = Some(batch);
                (tile, None)
            }
            Self::Grouped(groups) => {
                tiles_n = groups
                    .columns(ptx)
                    .map_or(tiles_n, |it| tiles_across(ptx, it));
                let group = groups.find(ptx, ptx.div(tile, tiles_n));
                owner = Owner {
                    batch: Some(group.expert),
                    end: Some(group.end),
                    start: (groups.alignment > 1).then_some(group.start),
                };
                tiles_m = group.tiles;
                let in_group = ptx.sub(tile, ptx.mul(group.tiles_before, tiles_n));
                (in_group, Some(groups.top(ptx, group.start)))
            }
        };
        let Coord { row, column } = scale(self.raster(ptx, tile, [tiles_m, tiles_n]));
        let row = top.map_or(row, |top| ptx.add(row, top));
        TileCoord {
            origin: Coord { row, column },
            owner,
            tiles_m,
        }
    }

    /// A tile's place, counted in tiles. They run across a band and then along it, so that a wave
    /// shares rows and columns in L2. Every other band runs backwards, from the data that is still
    /// there.
    fn raster(&self, ptx: &Ptx, tile: Reg<u32>, [tiles_m, tiles_n]: [Reg<u32>; 2]) -> Coord {
        let by_rows = ptx.test(param(ptx, Param::RunsAlongRows), Cmp::Ne, 0);
        let breadth = ptx.select(by_rows, tiles_n, tiles_m);
        let length = ptx.select(by_rows, tiles_m, tiles_n);
        let full_width = param(ptx, Param::Band);
        let band_tiles = self.divisor(ptx, ptx.mul(full_width, length), Param::OverBandTiles);
        let (band, within) = divide(ptx, tile, band_tiles);
        let edge = ptx.mul(band, full_width);
        let left = ptx.sub(breadth, edge);
        let width = Divisor::select(
            ptx,
            ptx.test(left, Cmp::Lt, full_width),
            self.divisor(ptx, left, Param::OverLastBand),
            self.divisor(ptx, full_width, Param::OverBand),
        );
        let (along, across) = divide(ptx, within, width);
        let forwards = ptx.test(ptx.and(band, 1), Cmp::Eq, 0);
        let along = ptx.select(forwards, along, ptx.sub(ptx.sub(length, 1), along));
        let across = ptx.add(edge, across);
        Coord {
            row: ptx.select(by_rows, along, across),
            column: ptx.select(by_rows, across, along),
        }
    }

    /// The host does not know a group's tiles, so it has no reciprocals for them.
    fn divisor(&self, ptx: &Ptx, tiles: Reg<u32>, reciprocal: Param) -> Divisor {
        match self {
            Self::Grouped(_) => tiles.into(),
            _ => Divisor::with_reciprocal(ptx, tiles, reciprocal),
        }
    }
}

/// A tile's batch, and its index within that.
pub(super) fn batch_and_tile(ptx: &Ptx, tile: Reg<u32>) -> (Reg<u32>, Reg<u32>) {
    let tiles = Divisor::with_reciprocal(ptx, tiles_a_batch(ptx), Param::OverBatchTiles);
    divide(ptx, tile, tiles)
}

fn tiles_a_batch(ptx: &Ptx) -> Reg<u32> {
    ptx.mul(param(ptx, Param::TilesM), param(ptx, Param::TilesN))
}
