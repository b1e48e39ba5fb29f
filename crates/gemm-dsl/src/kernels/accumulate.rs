//! A warpgroup's sums, and which of them a thread holds.

use super::place::Origin;
use crate::hardware::MMA_ROWS;
use crate::plan::{Chunk, TiledPlan, Warps};
use crate::ptx::{Ptx, Reg};

/// For each 8 columns of a slab, a thread holds two adjacent sums of row `lane / 4` of its warp's
/// 16 rows, and then the same two of the row 8 below.
pub struct Accumulators<'a> {
    plan: &'a TiledPlan,
    sums: Vec<Reg<f32>>,
}

/// The sums of one wgmma. Rows and columns are the wgmma's, and count from the warpgroup's first.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub row: u32,
    pub column: u32,
    pub sums: &'a [Reg<f32>],
}

impl Piece<'_> {
    pub fn columns(&self) -> u32 {
        2 * self.sums.len() as u32
    }

    /// Each sum's row and column, counted from those of the thread's first sum in the tile.
    pub fn places(&self) -> impl Iterator<Item = [u32; 2]> {
        (0..self.sums.len() as u32).map(|index| {
            [
                self.row + index / 2 % 2 * 8,
                self.column + index / 4 * 8 + index % 2,
            ]
        })
    }
}

impl<'a> Accumulators<'a> {
    pub fn new(ptx: &Ptx, plan: &'a TiledPlan) -> Self {
        let sums = ptx.array("sum", (plan.warps.slabs * plan.warps.width / 2) as usize);
        Self { plan, sums }
    }

    pub fn clear(&self, ptx: &Ptx) {
        self.sums.iter().for_each(|&sum| ptx.set(sum, 0.0));
    }

    pub fn pieces(&self) -> Vec<Piece<'_>> {
        let Warps {
            slabs,
            width,
            mma_width,
            ..
        } = self.plan.warps;
        let of_slab = |slab| {
            (0..width)
                .step_by(mma_width as usize)
                .map(move |column| Piece {
                    row: slab * MMA_ROWS,
                    column,
                    sums: self.columns(slab, column, mma_width.min(width - column)),
                })
        };
        (0..slabs).flat_map(of_slab).collect()
    }

    /// The epilogue leaves the result of a gated pair in its first sum.
    pub fn of_chunk(&self, chunk: &Chunk) -> Vec<Reg<f32>> {
        let sums = self.columns(
            chunk.slab,
            chunk.column * chunk.pairing,
            chunk.columns * chunk.pairing,
        );
        sums.iter()
            .copied()
            .step_by(chunk.pairing as usize)
            .collect()
    }

    /// The row and column in the tile of this thread's first sum. `warp_row` counts wgmma rows.
    pub fn corner(&self, ptx: &Ptx, lane: Reg<u32>, warp_row: Reg<u32>) -> Origin {
        let (row, column) = (
            ptx.add(warp_row, ptx.shr(lane, 2)),
            ptx.mul(ptx.and(lane, 3), 2),
        );
        match self.plan.is_swapped {
            true => Origin {
                row: column,
                column: row,
            },
            false => Origin { row, column },
        }
    }

    /// Visits runs of sums that are adjacent in the output, with their rows and columns counted
    /// from the [`corner`](Self::corner). Each row's runs come together.
    pub fn for_each_row(&self, mut visit: impl FnMut(u32, &[(u32, &[Reg<f32>])])) {
        let mut runs = Vec::new();
        for slab in 0..self.plan.warps.slabs {
            for (eight, four) in (0..).zip(self.columns(slab, 0, self.plan.warps.width).chunks(4)) {
                for (half, pair) in (0..).zip(four.chunks(2)) {
                    let (row, column) = (slab * MMA_ROWS + half * 8, eight * 8);
                    match self.plan.is_swapped {
                        true => runs
                            .extend([(column, (row, &pair[..1])), (column + 1, (row, &pair[1..]))]),
                        false => runs.push((row, (column, pair))),
                    }
                }
            }
        }
        runs.sort_by_key(|run| run.0);
        for row in runs.chunk_by(|x, y| x.0 == y.0) {
            visit(row[0].0, &row.iter().map(|run| run.1).collect::<Vec<_>>());
        }
    }

    pub fn columns(&self, slab: u32, first: u32, count: u32) -> &[Reg<f32>] {
        let start = (slab * self.plan.warps.width + first) / 2;
        &self.sums[start as usize..][..count as usize / 2]
    }
}
