//! A chunk in a warp's staging buffer: by rows of the output, as a TMA store reads them.

use crate::codegen::util::address::advanced;
use crate::codegen::util::words::element;
use crate::plan::{Chunk, Param};
use crate::ptx::{Branch, Cmp, Global, Ptx, Reg, Shared, Value};
use crate::target::{TMA_ALIGNMENT, WARP_THREADS};

#[derive(Clone, Copy)]
pub struct Staged {
    pub chunk: Chunk,
    pub buffer: Reg<u32>,
    pub lane: Reg<u32>,
    /// The bytes of each row, if a launch may have fewer than the chunk.
    pub row_bytes: Option<Reg<u32>>,
}

/// The rows and columns of a chunk that the output has, and the address of the first element.
pub struct Part {
    pub address: Reg<u64>,
    pub rows: Reg<u32>,
    pub columns: Reg<u32>,
}

impl Staged {
    /// Writes a thread's part: its results in order, in the output's type.
    pub fn write(&self, ptx: &Ptx, words: &[Reg<u32>]) {
        match (self.chunk.element_bytes, self.chunk.is_transposed) {
            (_, false) if self.chunk.adjacent == 1 => self.write_gated(ptx, words),
            (_, true) if self.chunk.pairing[0] > 1 => self.write_traded(ptx, words),
            (2, _) => self.write_matrices(ptx, words),
            (_, false) => self.write_pairs(ptx, words),
            (_, true) => self.write_elements(ptx, words),
        }
    }

    /// Copies it out an element at a time, to rows that TMA cannot address or would overrun.
    pub fn copy_out(&self, ptx: &Ptx, part: Part) {
        let (size, width) = (self.chunk.element_bytes, self.chunk.size()[1]);
        let target = ptx.mad_wide(self.lane, size, part.address);
        let row = ptx.variable("edge_row", 0);
        ptx.repeat("next_edge_row", Branch::Uniform, || {
            for first in (0..width).step_by(WARP_THREADS as usize) {
                let column = ptx.offset(self.lane, first);
                let is_inside = ptx.test(column, Cmp::Lt, part.columns);
                let source = Shared(self.address(ptx, row, ptx.mul(column, size)), 0);
                let value = ptx.load_bytes_if(is_inside, source, size);
                ptx.when(is_inside, || {
                    ptx.store_bytes(Global(target, first * size), value, size)
                });
            }
            ptx.increase(target, ptx.param::<u64>(Param::OutPitch.name()));
            ptx.increase(row, 1);
            ptx.test(row, Cmp::Lt, part.rows)
        });
    }

    /// Copies out the first rows of a chunk that TMA could store, had it no others.
    pub fn copy_vectors_out(&self, ptx: &Ptx, part: Part) {
        let row_vectors = self.chunk.row_bytes() / TMA_ALIGNMENT;
        let vector = ptx.variable("edge_vector", self.lane);
        let remains = || ptx.test(vector, Cmp::Lt, ptx.mul(part.rows, row_vectors));
        ptx.while_loop("next_edge_vectors", Branch::Divergent, remains, || {
            let row = ptx.div_by(vector, row_vectors);
            let byte = ptx.mul(ptx.rem_by(vector, row_vectors), TMA_ALIGNMENT);
            let words: [Reg<u32>; 4] = ptx.load(Shared(self.address(ptx, row, byte), 0));
            let line = advanced(ptx, part.address, row, Param::OutPitch.name());
            let target = ptx.mad_wide(byte, 1, line);
            let length = ptx.mul(part.columns, self.chunk.element_bytes);
            let is_inside = ptx.test(byte, Cmp::Lt, length);
            ptx.when(is_inside, || ptx.store(Global(target, 0), &words));
            ptx.increase(vector, WARP_THREADS);
        });
        ptx.sync_warp();
    }

    /// Each `stmatrix` takes 16 by 16 results, as two 16-byte units of each row.
    fn write_matrices(&self, ptx: &Ptx, pairs: &[Reg<u32>]) {
        let (lane, is_transposed) = (self.lane, self.chunk.is_transposed);
        let (row, unit) = match is_transposed {
            false => (ptx.and(lane, 15), ptx.shr(lane, 4)),
            true => (
                ptx.mad(ptx.shr(lane, 4), 8, ptx.and(lane, 7)),
                ptx.and(ptx.shr(lane, 3), 1),
            ),
        };
        let first = self.address(ptx, row, ptx.mul(unit, TMA_ALIGNMENT));
        for (step, fragments) in (0..).zip(pairs.chunks(4)) {
            let store = |to| ptx.stmatrix(to, fragments, is_transposed);
            match is_transposed {
                false => self.along_row(ptx, first, step * 32, store),
                true => store(Shared(first, step * 16 * self.chunk.row_bytes())),
            }
        }
    }

    /// Each step takes 8 columns, of which a thread has a pair in each of two rows.
    fn write_pairs(&self, ptx: &Ptx, words: &[Reg<u32>]) {
        let size = self.chunk.element_bytes;
        let first = self.first_of_lane(ptx, 2 * size);
        for (step, four) in (0..).zip(words.chunks(size as usize)) {
            self.in_two_rows(ptx, first, step * 8 * size, |half, to| match *four {
                [bytes] => ptx.store_bytes(to, ptx.shr(bytes, 16 * half), 2),
                _ => ptx.store(to, &four[2 * half as usize..][..2]),
            });
        }
    }

    /// Of each 4 columns that gated pairs make, a thread has one in each of two rows.
    fn write_gated(&self, ptx: &Ptx, words: &[Reg<u32>]) {
        let size = self.chunk.element_bytes;
        let first = self.first_of_lane(ptx, size);
        for step in 0..self.chunk.columns / 4 {
            self.in_two_rows(ptx, first, step * 4 * size, |half, to| {
                ptx.store_bytes(to, element(ptx, words, 2 * step + half, size), size)
            });
        }
    }

    /// Once lanes have traded, a thread has one of each 8 rows of the output, in two columns 4 apart.
    fn write_traded(&self, ptx: &Ptx, words: &[Reg<u32>]) {
        let (size, lane) = (self.chunk.element_bytes, self.lane);
        let row = ptx.mad(ptx.and(lane, 3), 2, ptx.and(ptx.shr(lane, 2), 1));
        let first = self.address(ptx, row, ptx.mul(ptx.shr(lane, 3), size));
        for index in 0..self.chunk.columns / 4 {
            let (row, column) = (index / 2 * 8, index % 2 * 4);
            let to = Shared(first, row * self.chunk.row_bytes() + column * size);
            ptx.store_bytes(to, element(ptx, words, index, size), size);
        }
    }

    /// Transposed, no two of a thread's results are adjacent.
    fn write_elements(&self, ptx: &Ptx, words: &[Reg<u32>]) {
        let size = self.chunk.element_bytes;
        let row = ptx.mul(ptx.and(self.lane, 3), 2);
        let first = self.address(ptx, row, ptx.mul(ptx.shr(self.lane, 2), size));
        for index in 0..self.chunk.columns / 2 {
            let (row, column) = (index / 4 * 8 + index % 2, index / 2 % 2 * 8);
            let to = Shared(first, row * self.chunk.row_bytes() + column * size);
            ptx.store_bytes(to, element(ptx, words, index, size), size);
        }
    }

    /// Where a lane's first bytes lie, if the four lanes of each row have so many side by side.
    fn first_of_lane(&self, ptx: &Ptx, bytes: u32) -> Reg<u32> {
        let row = ptx.shr(self.lane, 2);
        self.address(ptx, row, ptx.mul(ptx.and(self.lane, 3), bytes))
    }

    /// Where a byte of a row lies.
    fn address(&self, ptx: &Ptx, row: Reg<u32>, byte: Reg<u32>) -> Reg<u32> {
        let swizzled = || ptx.xor(byte, ptx.mul(ptx.and(row, 7), TMA_ALIGNMENT));
        let byte = match self.is_swizzled(ptx) {
            Value::Reg(is_swizzled) => ptx.select(is_swizzled, swizzled(), byte),
            Value::Immediate(true) => swizzled(),
            Value::Immediate(false) => byte,
        };
        let pitch = self
            .row_bytes
            .map_or(self.chunk.row_bytes().into(), Value::Reg);
        ptx.add(self.buffer, ptx.mad(row, pitch, byte))
    }

    /// Has `write` take the address `bytes` further along the row than `first`, if the row is so long.
    /// The place of `first` in the row has none of their bits.
    fn along_row(&self, ptx: &Ptx, first: Reg<u32>, bytes: u32, write: impl FnOnce(Shared)) {
        if bytes == 0 {
            return write(Shared(first, 0));
        }
        let to = match self.is_swizzled(ptx) {
            Value::Reg(is_swizzled) => Shared(
                ptx.select(is_swizzled, ptx.xor(first, bytes), ptx.add(first, bytes)),
                0,
            ),
            Value::Immediate(true) => Shared(ptx.xor(first, bytes), 0),
            Value::Immediate(false) => Shared(first, bytes),
        };
        match self.row_bytes {
            Some(length) => ptx.when(ptx.test(length, Cmp::Ge, bytes + 1), || write(to)),
            None => write(to),
        }
    }

    /// The same for that row and the one 8 below it, which `write` is told as 0 and 1.
    fn in_two_rows(&self, ptx: &Ptx, first: Reg<u32>, bytes: u32, write: impl Fn(u32, Shared)) {
        self.along_row(ptx, first, bytes, |upper @ Shared(base, offset)| {
            write(0, upper);
            let lower = match self.row_bytes {
                Some(pitch) => Shared(ptx.mad(pitch, 8, base), offset),
                None => Shared(base, offset + 8 * self.chunk.row_bytes()),
            };
            write(1, lower);
        });
    }

    fn is_swizzled(&self, ptx: &Ptx) -> Value<bool> {
        match (self.chunk.swizzle_bytes(), self.row_bytes) {
            (span @ 1.., Some(bytes)) => ptx.test(bytes, Cmp::Eq, span).into(),
            (span, _) => (span > 0).into(),
        }
    }
}
