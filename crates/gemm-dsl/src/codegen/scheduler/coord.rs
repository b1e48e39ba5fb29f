//! Where a tile lies: its batch or expert, its row and its column.

use crate::codegen::param;
use crate::codegen::util::address::{in_batch, line_address};
use crate::plan::Param;
use crate::ptx::{Cmp, Ptx, Reg};
use crate::spec::{Batch, Side};

/// A row and a column.
#[derive(Clone, Copy)]
pub struct Coord {
    pub row: Reg<u32>,
    pub column: Reg<u32>,
}

/// Whose rows a tile has. A part that is `None` is the same for every tile.
#[derive(Clone, Copy, Default)]
pub struct Owner {
    /// The batch, or the expert.
    pub batch: Option<Reg<u32>>,
    /// Where its group ends, and where it starts if the tile may start before.
    pub end: Option<Reg<u32>>,
    pub start: Option<Reg<u32>>,
}

#[derive(Clone, Copy)]
pub struct TileCoord {
    pub origin: Coord,
    pub owner: Owner,
    /// The rows of tiles that its owner has.
    pub tiles_m: Reg<u32>,
}

impl Coord {
    /// The row of `a`, or the column of `b`.
    pub fn of(self, side: Side) -> Reg<u32> {
        side.of([self.row, self.column])
    }
}

impl Owner {
    /// The row before which it may write.
    pub fn end(&self, ptx: &Ptx) -> Reg<u32> {
        self.end.unwrap_or_else(|| param(ptx, Param::M))
    }

    /// Whether it may write a row of one of its tiles.
    pub fn has_row(&self, ptx: &Ptx, row: Reg<u32>) -> Reg<bool> {
        let is_before_end = ptx.test(row, Cmp::Lt, self.end(ptx));
        self.start.map_or(is_before_end, |start| {
            ptx.and(is_before_end, ptx.test(row, Cmp::Ge, start))
        })
    }

    /// Its batch of `a` and of the output. Experts share one.
    pub fn batch_of_rows(&self) -> Option<Reg<u32>> {
        self.batch.filter(|_| self.end.is_none())
    }

    pub fn batch_of(&self, side: Side) -> Option<Reg<u32>> {
        side.of([self.batch_of_rows(), self.batch])
    }

    /// The address of a row of its output.
    pub fn out_row(&self, ptx: &Ptx, row: Reg<u32>) -> Reg<u64> {
        let address = line_address(ptx, [Param::Out, Param::OutPitch], row);
        in_batch(ptx, address, self.batch_of_rows(), Param::OutStride.name())
    }
}

impl TileCoord {
    /// Registers for [`set`](Self::set) to change, which start at a row.
    pub fn variables(ptx: &Ptx, batch: Batch, group_alignment: u32, row: u32) -> Self {
        let variable = |name, is_needed: bool| is_needed.then(|| ptx.variable(name, 0));
        Self {
            origin: Coord {
                row: ptx.variable("tile_row", row),
                column: ptx.variable("tile_column", 0),
            },
            owner: Owner {
                batch: variable("tile_batch", batch != Batch::Single),
                end: variable("tile_end", batch == Batch::Grouped),
                start: variable("tile_start", group_alignment > 1),
            },
            tiles_m: param(ptx, Param::TilesM),
        }
    }

    /// The rows that its owner has from its first on.
    pub fn rows_left(&self, ptx: &Ptx) -> Reg<u32> {
        let end = self.owner.end(ptx);
        ptx.sub(end, ptx.min(self.origin.row, end))
    }

    /// The place that another lane has.
    pub fn of_lane(&self, ptx: &Ptx, lane: Reg<u32>) -> Self {
        let fetch = |value| ptx.shuffle(value, lane);
        let (origin, owner) = (self.origin, self.owner);
        Self {
            origin: Coord {
                row: fetch(origin.row),
                column: fetch(origin.column),
            },
            owner: Owner {
                batch: owner.batch.map(fetch),
                end: owner.end.map(fetch),
                start: owner.start.map(fetch),
            },
            tiles_m: fetch(self.tiles_m),
        }
    }

    pub fn set(&self, ptx: &Ptx, to: &Self) {
        let parts = |it: &Self| {
            let (Coord { row, column }, Owner { batch, end, start }) = (it.origin, it.owner);
            [Some(row), Some(column), batch, end, start]
        };
        for pair in parts(self).into_iter().zip(parts(to)) {
            if let (Some(variable), Some(value)) = pair {
                ptx.set(variable, value);
            }
        }
    }
}
