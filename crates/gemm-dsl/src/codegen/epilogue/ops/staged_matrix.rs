//! A 16-bit matrix that reaches a warp through its staging buffers, a chunk in each.
//!
//! `cp.async` brings it while the warp's own wgmmas run, and needs no registers. `ldmatrix` then leaves each
//! value where its accumulator is, with no shuffle.

use std::ops::Range;

use super::input::{Source, Words};
use super::{Coord, WgmmaTile};
use crate::plan::{Chunk, MatrixLoads, SUBTILE_COLUMNS};
use crate::ptx::{Cmp, Global, Ptx, Reg, Shared};
use crate::target::{MMA_ROWS, VECTOR_BYTES, WARP_THREADS};

const CHUNK_COLUMNS: u32 = MatrixLoads::CHUNK_COLUMNS;
const VALUE_BYTES: u32 = Chunk::FULL_ROW_BYTES / CHUNK_COLUMNS;
/// Each of a row's vectors is its part of a subtile.
const ROW_VECTORS: u32 = Chunk::FULL_ROW_BYTES / VECTOR_BYTES;

pub struct StagedMatrix<'a> {
    pub source: &'a Source<'a>,
    pub tile: &'a WgmmaTile<'a>,
}

impl StagedMatrix<'_> {
    /// Starts to copy the warp's part of the tile, from a column on, into buffers that nothing reads.
    pub fn copy(&self, ptx: &Ptx, first_column: u32) {
        let (origin, store) = (self.tile.place.origin, self.tile.store);
        let corner = Coord {
            row: ptx.add(origin.row, store.warp_row),
            column: ptx.offset(origin.column, first_column),
        };
        ptx.if_else(
            "unaligned",
            self.source.is_aligned(ptx, VECTOR_BYTES),
            || self.copy_vectors(ptx, corner),
            || self.copy_values(ptx, corner),
        );
    }

    /// The thread's words of some subtiles, by its row of the wgmmas and then by subtile.
    pub fn read(&self, ptx: &Ptx, subtiles: Range<u32>) -> Vec<Vec<Words>> {
        let (warps, lane) = (self.tile.context.warps, self.tile.context.thread.lane);
        if (subtiles.start * SUBTILE_COLUMNS).is_multiple_of(self.columns()) {
            ptx.cp_async_wait_all();
            ptx.sync_warp();
        }
        let of_row = |row: u32| {
            let four = |subtile: u32| {
                let vector = ptx.offset(ptx.shr(lane, 3), subtile % ROW_VECTORS);
                let first = self.in_buffer(ptx, ptx.and(lane, 7), ptx.mul(vector, VECTOR_BYTES));
                let below = row % MMA_ROWS * Chunk::FULL_ROW_BYTES;
                let chunk = self.chunk_offset(row / MMA_ROWS, subtile * SUBTILE_COLUMNS);
                ptx.ldmatrix(Shared(first, chunk + below), false)
            };
            let words = subtiles
                .clone()
                .step_by(MatrixLoads::READ_TOGETHER as usize)
                .flat_map(four);
            words.map(|word| vec![word]).collect()
        };
        warps.thread_rows().map(of_row).collect()
    }

    /// Each instruction takes four whole rows of a chunk. Columns past the last become zeros.
    fn copy_vectors(&self, ptx: &Ptx, corner: Coord) {
        let (warps, lane) = (self.tile.context.warps, self.tile.context.thread.lane);
        let (own_row, vector) = (ptx.div_by(lane, ROW_VECTORS), ptx.rem_by(lane, ROW_VECTORS));
        let (own_column, columns) = (
            ptx.mad(vector, SUBTILE_COLUMNS, corner.column),
            self.source.columns(ptx),
        );
        for first in (0..self.columns()).step_by(CHUNK_COLUMNS as usize) {
            let column = ptx.offset(own_column, first);
            let count = ptx.min(ptx.sub(ptx.max(columns, column), column), SUBTILE_COLUMNS);
            let bytes = ptx.mul(count, VALUE_BYTES);
            let column = ptx.select(ptx.test(count, Cmp::Eq, 0), 0, column);
            for below in (0..Chunk::ROWS).step_by((WARP_THREADS / ROW_VECTORS) as usize) {
                let row = ptx.offset(own_row, below);
                let to = self.in_buffer(ptx, row, ptx.mul(vector, VECTOR_BYTES));
                for slab in 0..warps.slabs {
                    let row = ptx.offset(ptx.add(corner.row, row), slab * MMA_ROWS);
                    let from = ptx.mad_wide(column, VALUE_BYTES, self.source.line(ptx, row));
                    let to = Shared(to, self.chunk_offset(slab, first));
                    ptx.cp_async_vector(to, Global(from, 0), Some(bytes));
                }
            }
        }
    }

    /// Each turn of a loop takes a few rows of every chunk.
    fn copy_values(&self, ptx: &Ptx, corner: Coord) {
        const ROWS_A_TURN: u32 = 4;
        let (warps, lane) = (self.tile.context.warps, self.tile.context.thread.lane);
        let last_column = ptx.sub(self.source.columns(ptx), 1);
        ptx.for_each("next_rows", 0..Chunk::ROWS, ROWS_A_TURN, |top| {
            ptx.keep_rolled();
            let mut loaded = Vec::new();
            for index in 0..ROWS_A_TURN * warps.slabs {
                let (row, slab) = (ptx.offset(top, index % ROWS_A_TURN), index / ROWS_A_TURN);
                let line = self
                    .source
                    .line(ptx, ptx.offset(ptx.add(corner.row, row), slab * MMA_ROWS));
                for first in (0..self.columns()).step_by(WARP_THREADS as usize) {
                    let column =
                        ptx.min(ptx.offset(ptx.add(corner.column, lane), first), last_column);
                    let from = Global(ptx.mad_wide(column, VALUE_BYTES, line), 0);
                    let byte = ptx.mul(ptx.offset(lane, first % CHUNK_COLUMNS), VALUE_BYTES);
                    let to = Shared(
                        self.in_buffer(ptx, row, byte),
                        self.chunk_offset(slab, first),
                    );
                    loaded.push((to, ptx.load_bytes(from, VALUE_BYTES)));
                }
            }
            for (to, value) in loaded {
                ptx.store_bytes(to, value, VALUE_BYTES);
            }
        });
    }

    /// The columns that the buffers hold at once.
    fn columns(&self) -> u32 {
        let WgmmaTile { store, context, .. } = self.tile;
        store.plan.matrix_loads.staged_columns(&context.warps)
    }

    /// Where a byte of a row lies in the warp's first buffer. A swizzle keeps a subtile's rows in different banks.
    fn in_buffer(&self, ptx: &Ptx, row: Reg<u32>, byte: Reg<u32>) -> Reg<u32> {
        let swizzled = ptx.xor(byte, ptx.mul(ptx.and(row, 7), VECTOR_BYTES));
        ptx.add(
            self.tile.store.first_buffer(ptx),
            ptx.mad(row, Chunk::FULL_ROW_BYTES, swizzled),
        )
    }

    /// The bytes from there to the buffer that has a column of a slab.
    fn chunk_offset(&self, slab: u32, column: u32) -> u32 {
        (column % self.columns() / CHUNK_COLUMNS * self.tile.context.warps.slabs + slab)
            * Chunk::BUFFER_BYTES
    }
}
