//! Where the codes and the scales lie in GGUF's blocks.

use super::plain::rounded;
use super::{Row, Stored};
use crate::codegen::util::words::pack;
use crate::format::{Block, DType, Field, PackedFormat};
use crate::ptx::{Cmp, Global, Ptx, Reg};

pub struct Gguf {
    pub format: PackedFormat,
    pub block: Block,
}

/// What is added to a multiplier of so many bits, for it to have no sign. Only bytes have one.
pub fn bias(bits: u32) -> u32 {
    if bits == 8 { 128 } else { 0 }
}

/// The block that holds a weight, and the weight's index in it.
#[derive(Clone, Copy)]
struct Place<'a> {
    ptx: &'a Ptx,
    address: Reg<u64>,
    index: Reg<u32>,
}

impl<'a> Place<'a> {
    fn new(ptx: &'a Ptx, block: Block, row: Row, k: Reg<u32>) -> Self {
        Self {
            ptx,
            address: ptx.mad_wide(ptx.div_by(k, block.values), block.bytes, row.address),
            index: ptx.rem_by(k, block.values),
        }
    }

    /// `index / step % count`.
    fn digit(self, step: u32, count: u32) -> Reg<u32> {
        self.ptx.rem_by(self.ptx.div_by(self.index, step), count)
    }

    /// A byte of the array that starts at `start`.
    fn byte(self, start: u32, at: Reg<u32>) -> Reg<u32> {
        let address = self.ptx.mad_wide(at, 1, self.address);
        self.ptx.load_bytes(Global(address, start), 1)
    }

    /// The weight's bits in an array at `start`, of runs of `len` bytes. The first `len` weights of a run
    /// are in its lowest bits, the next `len` above those, and so on.
    fn bits(self, start: u32, bits: u32, len: u32) -> Reg<u32> {
        let (ptx, in_byte) = (self.ptx, 8 / bits);
        let run = ptx.div_by(self.index, len * in_byte);
        let byte = self.byte(start, ptx.mad(run, len, self.digit(1, len)));
        let shift = ptx.mul(self.digit(len, in_byte), bits);
        ptx.and(ptx.shr(byte, shift), (1 << bits) - 1)
    }

    /// An f16, which may lie at any address.
    fn half(self, start: u32) -> Reg<u32> {
        let load = |byte| self.ptx.load_bytes(Global(self.address, start + byte), 1);
        pack(self.ptx, &[0, 1].map(load), 1)
    }

    /// Of the twelve bytes at 4 in Q4_K and Q5_K, a group's multiplier of the scale (0) or the offset (1).
    fn six_bits(self, which: u32) -> Reg<u32> {
        let (ptx, group) = (self.ptx, self.digit(32, 4));
        let first = self.byte(4 + 4 * which, group);
        let nibble = ptx.and(ptx.shr(self.byte(12, group), 4 * which), 0xf);
        let later = ptx.mad(ptx.shr(first, 6), 1 << 4, nibble);
        ptx.select(
            ptx.test(self.index, Cmp::Lt, 128),
            ptx.and(first, 0x3f),
            later,
        )
    }
}

impl Stored for Gguf {
    fn code(&self, ptx: &Ptx, row: Row, k: Reg<u32>) -> Reg<u32> {
        let at = Place::new(ptx, self.block, row, k);
        let topped = |low, high| ptx.mad(high, 1 << 4, low);
        match self.format.dtype {
            DType::Q4_0 => at.bits(2, 4, 16),
            DType::Q4_1 => at.bits(4, 4, 16),
            DType::Q5_0 => topped(at.bits(6, 4, 16), at.bits(2, 1, 1)),
            DType::Q5_1 => topped(at.bits(8, 4, 16), at.bits(4, 1, 1)),
            DType::Q8_0 => ptx.xor(at.byte(2, at.index), self.block.zero),
            DType::Q4K => at.bits(16, 4, 32),
            DType::Q5K => topped(at.bits(48, 4, 32), at.bits(16, 1, 32)),
            DType::Q6K => topped(at.bits(0, 4, 64), at.bits(128, 2, 32)),
            other => unreachable!("{other} has no blocks"),
        }
    }

    fn field(&self, ptx: &Ptx, row: Row, field: Field, k: Reg<u32>) -> Reg<u32> {
        let at = Place::new(ptx, self.block, row, k);
        let float = |bits| rounded(ptx, (bits, DType::F16), self.format.input);
        match (field, self.format.dtype) {
            (Field::Scale(_), DType::Q6K) => float(at.half(208)),
            (Field::Scale(_), _) => float(at.half(0)),
            // These store what they subtract.
            (Field::Offset(_), DType::Q4K | DType::Q5K) => float(ptx.xor(at.half(2), 0x8000)),
            (Field::Offset(_), _) => float(at.half(2)),
            (Field::ScaleMultiplier(_), DType::Q6K) => {
                ptx.xor(at.byte(192, at.digit(16, 16)), bias(8))
            }
            (Field::ScaleMultiplier(_), _) => at.six_bits(0),
            (Field::OffsetMultiplier(_), _) => at.six_bits(1),
            (Field::ScaleLow(_) | Field::Zero(_), dtype) => {
                unreachable!("{dtype} has no {field:?}")
            }
        }
    }
}
