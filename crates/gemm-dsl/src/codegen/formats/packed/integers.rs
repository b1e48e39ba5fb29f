//! Integer codes of 4 to 8 bits, GGUF's among them, less their zero points.

use super::{Codec, OfRows, concatenate, extract, masked, pairs, repeated};
use crate::codegen::formats::{BOTH, Fragment};
use crate::codegen::util::words::pack;
use crate::format::{DType, PackedFormat};
use crate::ptx::{Logic, Ptx, Reg};

const SIGN: u32 = 0x8000;
/// Repeats a constant in each byte of a word.
const BYTES: u32 = 0x0101_0101;

/// To f16 or bf16. A pair of codes is a pair of fields.
pub struct ToHalves {
    pub format: PackedFormat,
}

/// From 4 bits to e4m3. A word has four codes of the upper row in its low nibbles, and of the lower
/// row in its high ones.
pub struct ToFp8 {
    pub format: PackedFormat,
}

/// From −8..8 to e4m3, in fewer instructions. Bit 7 of each byte is the sign of a value in the upper row, and the
/// low three bits are its magnitude, less 1 if it is negative. The lower row's lie four bits further up, round the word.
pub struct SignedToFp8;

/// The e4m3 codes from 0 to 15 stand for as many times the least subnormal, which is 1 over this.
const FP8_DEFICIT: f32 = 512.0;

/// The code of 0, where groups have none of their own.
fn fixed_zero(format: PackedFormat) -> u32 {
    match format.dtype {
        DType::I4 | DType::I8 => 1 << (format.bits() - 1),
        dtype => dtype.block().map_or(0, |block| block.zero),
    }
}

/// The bits of 1, and of the power of two whose last place is 1: 1024 or 128.
fn one_and_base(dtype: DType) -> [u32; 2] {
    match dtype {
        DType::F16 => [0x3c00, 0x6400],
        _ => [0x3f80, 0x4300],
    }
}

/// Whether codes are too long for the fraction of that power.
fn is_too_long(dtype: DType, bits: u32) -> bool {
    dtype == DType::Bf16 && bits == 8
}

/// An exact sum. Ampere has no `add` for bf16.
fn add(ptx: &Ptx, dtype: DType, [x, y]: [Reg<u32>; 2]) -> Reg<u32> {
    ptx.fma_pairs(dtype, [x, ptx.copy(one_and_base(dtype)[0] * BOTH), y])
}

/// A pair of codes as floats, each plus a constant: the base, or −128 if they are too long for that.
fn biased(ptx: &Ptx, dtype: DType, (codes, bits): (Reg<u32>, u32)) -> Reg<u32> {
    let [_, base] = one_and_base(dtype);
    if !is_too_long(dtype, bits) {
        return masked(ptx, codes, bits, base);
    }
    // 128 plus the low seven bits, and then −128 if the top bit is set, or else −256.
    let top = ptx.copy((SIGN | base | 0x80) * BOTH);
    let top = ptx.logic(Logic::AndXor, codes, 0x80 * BOTH, top);
    add(ptx, dtype, [masked(ptx, codes, 7, base), top])
}

/// A pair of codes of so many bits as floats, less a constant, which is 128 if they have 8.
pub fn less(ptx: &Ptx, dtype: DType, codes: (Reg<u32>, u32), zero: u32) -> Reg<u32> {
    let biased = biased(ptx, dtype, codes);
    match is_too_long(dtype, codes.1) {
        true => biased,
        false => {
            let negated = (SIGN | one_and_base(dtype)[1] | zero) * BOTH;
            add(ptx, dtype, [biased, ptx.copy(negated)])
        }
    }
}

impl Codec for ToHalves {
    fn words(&self, ptx: &Ptx, codes: &[Reg<u32>]) -> Vec<Reg<u32>> {
        let with_bits = |pair| (pair, self.format.bits());
        concatenate(ptx, pairs(ptx, codes).into_iter().map(with_bits))
    }

    fn zeros(&self, ptx: &Ptx, field: Option<Reg<u32>>) -> Option<OfRows> {
        let (dtype, bits) = (self.format.input, self.format.bits());
        // Bytes with no sign and no zero point are the one case that `less` does not take.
        let field = field.or_else(|| (self.format.dtype == DType::U8).then(|| ptx.copy(0)))?;
        let negated = ptx.xor(biased(ptx, dtype, (field, bits)), SIGN * BOTH);
        Some(repeated(ptx, negated))
    }

    fn fragment(
        &self,
        ptx: &Ptx,
        words: &[Reg<u32>],
        step: u32,
        zeros: Option<OfRows>,
    ) -> Fragment {
        let (dtype, bits) = (self.format.input, self.format.bits());
        [0, 1, 2, 3].map(|at| {
            let codes = (extract(ptx, words, (4 * step + at) * bits, bits), bits);
            match zeros {
                Some(zeros) => add(
                    ptx,
                    dtype,
                    [biased(ptx, dtype, codes), zeros[at as usize % 2]],
                ),
                None => less(ptx, dtype, codes, fixed_zero(self.format)),
            }
        })
    }
}

impl Codec for ToFp8 {
    fn words(&self, ptx: &Ptx, codes: &[Reg<u32>]) -> Vec<Reg<u32>> {
        let word = |[upper, lower]: OfRows| ptx.mad(lower, 1 << 4, upper);
        bytes_of_rows(ptx, codes).map(word).collect()
    }

    fn zeros(&self, ptx: &Ptx, field: Option<Reg<u32>>) -> Option<OfRows> {
        let zeros = masked(ptx, field?, 4, 0);
        Some([0x0000, 0x2222].map(|selector| ptx.permute(zeros, 0, selector)))
    }

    /// A difference needs only its magnitude and its sign.
    fn fragment(
        &self,
        ptx: &Ptx,
        words: &[Reg<u32>],
        step: u32,
        zeros: Option<OfRows>,
    ) -> Fragment {
        let zeros = zeros.unwrap_or_else(|| [ptx.copy(fixed_zero(self.format) * BYTES); 2]);
        let guarded = zeros.map(|zero| ptx.add(zero, 0x7f * BYTES));
        [0, 1, 2, 3].map(|at| {
            let (word, row) = (words[(2 * step + at / 2) as usize], at as usize % 2);
            let codes = ptx.and(ptx.shr(word, 4 * row as u32), 0x0f * BYTES);
            let signs = ptx.sub(guarded[row], codes);
            let magnitudes = ptx.byte_distances(codes, zeros[row]);
            ptx.logic(Logic::AndXor, signs, 0x80 * BYTES, magnitudes)
        })
    }

    fn deficit(&self) -> Option<f32> {
        Some(FP8_DEFICIT)
    }
}

impl Codec for SignedToFp8 {
    fn words(&self, ptx: &Ptx, codes: &[Reg<u32>]) -> Vec<Reg<u32>> {
        let signed = |codes| {
            let negatives = ptx.and(ptx.xor(ptx.shr(codes, 3), BYTES), BYTES);
            ptx.xor(ptx.and(codes, 7 * BYTES), ptx.mul(negatives, 0x87))
        };
        let word =
            |[upper, lower]: OfRows| ptx.or(signed(upper), rotated_up(ptx, signed(lower), 4));
        bytes_of_rows(ptx, codes).map(word).collect()
    }

    fn fragment(&self, ptx: &Ptx, words: &[Reg<u32>], step: u32, _: Option<OfRows>) -> Fragment {
        [0, 1, 2, 3].map(|at| {
            let word = words[(2 * step + at / 2) as usize];
            let word = if at % 2 == 0 {
                word
            } else {
                rotated_up(ptx, word, 28)
            };
            let negatives = ptx.shr(ptx.and(word, 0x80 * BYTES), 7);
            ptx.add(negatives, ptx.and(word, 0x87 * BYTES))
        })
    }

    fn deficit(&self) -> Option<f32> {
        Some(FP8_DEFICIT)
    }
}

/// Four codes of each row at a time, a byte each.
fn bytes_of_rows(ptx: &Ptx, codes: &[Reg<u32>]) -> impl Iterator<Item = OfRows> {
    let rows = |eight: &[Reg<u32>]| [&eight[..4], &eight[4..]].map(|four| pack(ptx, four, 1));
    codes.chunks(8).map(rows)
}

/// ptxas makes one instruction of this.
fn rotated_up(ptx: &Ptx, word: Reg<u32>, bits: u32) -> Reg<u32> {
    ptx.or(ptx.shl(word, bits), ptx.shr(word, u32::BITS - bits))
}
