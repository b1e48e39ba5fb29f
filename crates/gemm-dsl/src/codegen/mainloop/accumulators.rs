//! A warp's accumulators, and which of them a thread holds.

use std::ops::Range;

use crate::codegen::scheduler::Coord;
use crate::plan::Warps;
use crate::ptx::{Number, Ptx, Reg};

/// For each 8 columns of a slab, a thread holds two adjacent accumulators of row `lane / 4` of its
/// warp's 16 rows, and then the same two of the row 8 below. For `i8 * i8`, the f32 registers hold
/// the bits of s32 sums.
pub struct Accumulators<S = f32> {
    warps: Warps,
    registers: Vec<Reg<S>>,
}

/// Where a thread's accumulators start in the tile.
#[derive(Clone, Copy)]
pub enum Position {
    /// They lie as wgmmas leave them, from its warp's first row of those.
    Wgmma { warp_row: Reg<u32> },
    /// The first has this row and column.
    At(Coord),
}

/// The accumulators of one wgmma, or 16 by 16 of a warp's own. Rows and columns are the
/// instruction's, and count from the warp's first.
#[derive(Clone, Copy)]
pub struct Piece<'a, S = f32> {
    pub row: u32,
    pub column: u32,
    pub registers: &'a [Reg<S>],
}

impl<S> Piece<'_, S> {
    pub fn columns(&self) -> u32 {
        2 * self.registers.len() as u32
    }

    /// The part that lies within so many of a slab's columns, if any does.
    pub fn within(self, width: u32) -> Option<Self> {
        let columns = width.saturating_sub(self.column).min(self.columns());
        (columns > 0).then(|| Self {
            registers: &self.registers[..columns as usize / 2],
            ..self
        })
    }

    /// Each accumulator's row and column, counted from those of the thread's first in the tile.
    pub fn places(&self) -> impl Iterator<Item = [u32; 2]> {
        (0..self.registers.len() as u32).map(|index| {
            [
                self.row + index / 2 % 2 * 8,
                self.column + index / 4 * 8 + index % 2,
            ]
        })
    }
}

impl<S: Number> Accumulators<S> {
    pub fn new(ptx: &Ptx, warps: Warps) -> Self {
        Self::named(ptx, "acc", warps)
    }

    pub fn named(ptx: &Ptx, name: &'static str, warps: Warps) -> Self {
        let registers = ptx.array(name, (warps.slabs * warps.width / 2) as usize);
        Self { warps, registers }
    }

    pub fn clear(&self, ptx: &Ptx) {
        self.registers
            .iter()
            .for_each(|&register| ptx.set(register, S::from(0.0)));
    }

    /// Clears some columns of every slab.
    pub fn clear_columns(&self, ptx: &Ptx, Range { start, end }: Range<u32>) {
        let of_slab = |slab| self.columns(slab, start, end - start);
        for &register in (0..self.warps.slabs).flat_map(of_slab) {
            ptx.set(register, S::from(0.0));
        }
    }

    /// Those of each slab in turn.
    pub fn pieces(&self) -> Vec<Piece<'_, S>> {
        let Warps {
            slabs,
            slab_step,
            width,
            mma_width,
            piece_step,
            ..
        } = self.warps;
        let of_slab = |slab| {
            (0..width)
                .step_by(mma_width as usize)
                .map(move |first| Piece {
                    row: slab * slab_step,
                    column: first / mma_width * piece_step,
                    registers: self.columns(slab, first, mma_width.min(width - first)),
                })
        };
        (0..slabs).flat_map(of_slab).collect()
    }

    /// Moves the accumulators up by one of `parts` equal parts of the slabs, and gives those that
    /// are then free.
    pub fn shift(&self, ptx: &Ptx, parts: u32) -> &[Reg<S>] {
        let count = self.registers.len() / parts as usize;
        for (&register, &later) in self.registers.iter().zip(&self.registers[count..]) {
            ptx.set(register, later);
        }
        &self.registers[self.registers.len() - count..]
    }

    /// Visits runs of accumulators that are adjacent in the output, with their rows and columns counted
    /// from those of the thread's first. Each row's runs come together.
    pub fn for_each_row(&self, mut visit: impl FnMut(u32, &[(u32, &[Reg<S>])])) {
        let mut runs = Vec::new();
        for piece in self.pieces() {
            for (eight, four) in (0..).zip(piece.registers.chunks(4)) {
                for (half, pair) in (0..).zip(four.chunks(2)) {
                    let (row, column) = (piece.row + half * 8, piece.column + eight * 8);
                    match self.warps.is_swapped {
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

    pub fn columns(&self, slab: u32, first: u32, count: u32) -> &[Reg<S>] {
        let start = (slab * self.warps.width + first) / 2;
        &self.registers[start as usize..][..count as usize / 2]
    }
}
