//! Integer codes and zero points, from the words that writers pack them in to the rows that kernels take.

use std::array;

use safetensors::Dtype;

/// The rows, and the words of each, that are turned at a time. Both copies then use whole cache lines.
pub const TILE_ROWS: usize = 128;
const TILE_WORDS: usize = 16;

/// The field of an AWQ word that holds each of its eight columns.
const AWQ_PLACES: [usize; 8] = [0, 4, 1, 5, 2, 6, 3, 7];

/// How a file holds N rows of C small integers, which are K codes or the zero points of G groups.
/// Fields fill an I32 from its lowest bits, and have no sign.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Words {
    /// I8 `[N,C]`, in two's complement.
    Bytes,
    /// I32 `[N,C·bits/32]`.
    Rows,
    /// I32 `[C·bits/32,N]`.
    TransposedRows,
    /// I32 `[N·bits/32,C]`.
    Columns,
    /// I32 `[C,N·bits/32]`.
    TransposedColumns,
    /// The same, with the nibbles of a word in AWQ's order.
    InterleavedColumns,
}

impl Words {
    pub fn dtype(self) -> Dtype {
        match self {
            Self::Bytes => Dtype::I8,
            _ => Dtype::I32,
        }
    }

    pub fn is_transposed(self) -> bool {
        !matches!(self, Self::Bytes | Self::Rows | Self::Columns)
    }

    /// Whether a word holds several of N, and not of C.
    pub fn is_along_n(self) -> bool {
        !matches!(self, Self::Bytes | Self::Rows | Self::TransposedRows)
    }

    /// From `[N,C]` to the order of the file's dimensions, or back.
    pub fn turn(self, [first, second]: [usize; 2]) -> [usize; 2] {
        match self.is_transposed() {
            true => [second, first],
            false => [first, second],
        }
    }

    /// The shape of its tensor.
    pub fn shape(self, mut size: [usize; 2], bits: u32) -> [usize; 2] {
        if self != Self::Bytes {
            let side = &mut size[usize::from(!self.is_along_n())];
            *side = side.saturating_mul(bits as usize).div_ceil(32);
        }
        self.turn(size)
    }
}

/// The codes or the zero points of one matrix.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Fields {
    pub words: Words,
    /// 4 or 8.
    pub bits: u32,
    /// N and C.
    pub size: [usize; 2],
}

/// What a file stores for a zero point.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ZeroPoints {
    Exact,
    /// GPTQ's first format subtracts 1 from each field of a whole word, so a 0 borrows from the next.
    LessOne,
}

impl Fields {
    /// A word with this value in each field.
    fn splat(self, value: u32) -> u32 {
        u32::MAX / ((1 << self.bits) - 1) * value
    }

    /// What is stored in every word, if every zero point is the middle code. Codes that are offset by
    /// that become two's complement when their top bits are flipped, and back.
    pub fn middle(self, zeros: ZeroPoints) -> u32 {
        self.splat((1 << (self.bits - 1)) - u32::from(zeros == ZeroPoints::LessOne))
    }

    /// Writes up to [`TILE_ROWS`] rows of codes from `first` on, each word xored with `flip`.
    pub fn codes(self, stored: &[u32], flip: u32, first: usize, out: &mut [u8]) {
        let [n, k] = self.size;
        let (row_bytes, [lines, pitch]) = (
            k * self.bits as usize / 8,
            self.words.shape(self.size, self.bits),
        );
        let rows = out.len() / row_bytes;
        let mut tile = [[0; TILE_WORDS]; TILE_ROWS];
        for start in (0..row_bytes.div_ceil(4)).step_by(TILE_WORDS) {
            let words = TILE_WORDS.min(row_bytes.div_ceil(4) - start);
            match self.words {
                Words::Rows => {
                    for (row, line) in (first..first + rows).zip(&mut tile) {
                        line[..words].copy_from_slice(&stored[row * pitch + start..][..words]);
                    }
                }
                Words::TransposedRows => {
                    for word in 0..words {
                        let column = &stored[(start + word) * n + first..][..rows];
                        (tile.iter_mut().zip(column)).for_each(|(line, it)| line[word] = *it);
                    }
                }
                _ => {
                    for word in 0..words {
                        let line = |index: usize| {
                            let k = (8 * (start + word) + index).min(lines - 1);
                            let (source, mut line) = (&stored[k * pitch..][..pitch], [0; _]);
                            let len = rows.div_ceil(8);
                            line[..len].copy_from_slice(&source[first / 8..][..len]);
                            line
                        };
                        let turned = transpose_nibbles(array::from_fn(line));
                        for (block, lines) in tile.as_chunks_mut::<8>().0.iter_mut().enumerate() {
                            for (line, place) in lines.iter_mut().zip(AWQ_PLACES) {
                                line[word] = turned[place][block];
                            }
                        }
                    }
                }
            }
            for (row, line) in out.chunks_exact_mut(row_bytes).zip(&tile) {
                let (row, line) = (&mut row[4 * start..], line.map(|word| word ^ flip));
                let line: [u8; 4 * TILE_WORDS] = bytemuck::cast(line);
                match row.first_chunk_mut() {
                    Some(whole) => *whole = line,
                    None => row.copy_from_slice(&line[..row.len()]),
                }
            }
        }
    }

    /// The zero point of a row's group, for codes that have no sign.
    pub fn zero(self, stored: &[u8], zeros: ZeroPoints, row: usize, group: usize) -> u8 {
        let bits = self.bits as usize;
        if self.words == Words::Bytes {
            return stored[row * self.size[1] + group].wrapping_add(1 << (bits - 1));
        }
        let (index, field) = (row * bits / 32, row * bits % 32 / bits);
        let [line, place] = self.words.turn([index, group]);
        let pitch = self.words.shape(self.size, self.bits)[1];
        let word = u32::from_le_bytes(stored.as_chunks().0[line * pitch + place]);
        let word = word.wrapping_add(self.splat((zeros == ZeroPoints::LessOne).into()));
        let field = match self.words {
            Words::InterleavedColumns => AWQ_PLACES[field],
            _ => field,
        };
        (word >> (field * bits) & ((1 << bits) - 1)) as u8
    }
}

/// In each lane, swaps nibble j of word i with nibble i of word j.
fn transpose_nibbles(mut words: [[u32; TILE_ROWS / 8]; 8]) -> [[u32; TILE_ROWS / 8]; 8] {
    for (step, mask) in [(4, 0x0000_ffff), (2, 0x00ff_00ff), (1, 0x0f0f_0f0f)] {
        for run in words.chunks_exact_mut(2 * step) {
            let (upper, lower) = run.split_at_mut(step);
            let pairs = upper.as_flattened_mut().iter_mut();
            for (upper, lower) in pairs.zip(lower.as_flattened_mut()) {
                let swapped = (*upper >> (4 * step) ^ *lower) & mask;
                *upper ^= swapped << (4 * step);
                *lower ^= swapped;
            }
        }
    }
    words
}
