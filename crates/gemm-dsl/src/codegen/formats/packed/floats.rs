//! FP4 and FP8 codes.

use super::{Codec, OfRows, pairs};
use crate::codegen::formats::{BOTH, Decode, Fragment, fp4, fp8};
use crate::codegen::util::words::pack;
use crate::format::DType;
use crate::ptx::{Logic, Ptx, Reg};

const SIGNS: u32 = 0x8000 * BOTH;

/// A word is one fragment. Its bits lie so that few instructions bring each pair to where
/// [`fp4::Placement`] wants it.
pub struct Fp4 {
    pub to: DType,
}

/// The bytes keep the order of the fragments.
pub struct Fp8 {
    pub from: DType,
    pub to: DType,
}

/// In bf16, three pairs are rotations of their places. That leaves bits 0, 1, 3 and 4 of each half...
const ROTATIONS: [u32; 3] = [0, 10, 13];
const LEFT_OVER: u32 = 0b11011 * BOTH;
/// ...which a product spreads. Bit 3 becomes the fraction, and bit 4 the sign. The exponent is the sum
/// of that sign and of the low two bits, modulo 4.
const SPREAD: u32 = 1 << 3 | 1 << 7 | 1 << 11;

impl Codec for Fp4 {
    fn words(&self, ptx: &Ptx, codes: &[Reg<u32>]) -> Vec<Reg<u32>> {
        let word = |pairs: &[Reg<u32>]| {
            let magnitude = |at: usize| ptx.and(pairs[at], 7 * BOTH);
            let sign = |at: usize| ptx.and(ptx.shr(pairs[at], 3), BOTH);
            let place = |at, [of_magnitude, of_sign]: [u32; 2]| {
                ptx.mad(sign(at), 1 << of_sign, ptx.shl(magnitude(at), of_magnitude))
            };
            let parts = match self.to {
                DType::F16 => [(0, [9, 15]), (1, [1, 7]), (2, [12, 8]), (3, [4, 0])]
                    .map(|(at, bits)| place(at, bits)),
                _ => {
                    let [first, second, third] = [0, 1, 2]
                        .map(|at| ptx.rotate_left(place(at, [6, 15]), (32 - ROTATIONS[at]) % 32));
                    let exponent = ptx.and(ptx.shr(pairs[3], 1), 3 * BOTH);
                    let low = ptx.and(ptx.mad(sign(3), 3, exponent), 3 * BOTH);
                    let low = ptx.mad(ptx.and(pairs[3], BOTH), 1 << 3, low);
                    [first, second, third, ptx.mad(sign(3), 1 << 4, low)]
                }
            };
            parts[1..]
                .iter()
                .fold(parts[0], |word, &part| ptx.or(word, part))
        };
        pairs(ptx, codes).chunks(4).map(word).collect()
    }

    fn fragment(&self, ptx: &Ptx, words: &[Reg<u32>], step: u32, _: Option<OfRows>) -> Fragment {
        let (word, placement) = (words[step as usize], fp4::Placement::new(ptx, self.to));
        let spread = match self.to {
            DType::F16 => {
                let apart =
                    |word| ptx.logic(Logic::Select, ptx.shl(word, 7), SIGNS, ptx.shr(word, 3));
                let low_bytes = ptx.shl(word, 8);
                [word, low_bytes, apart(word), apart(low_bytes)]
            }
            _ => {
                let [first, second, third] = ROTATIONS.map(|bits| ptx.rotate_left(word, bits));
                [
                    first,
                    second,
                    third,
                    ptx.mul(ptx.and(word, LEFT_OVER), SPREAD),
                ]
            }
        };
        spread.map(|bits| placement.values(ptx, bits))
    }
}

impl Codec for Fp8 {
    fn words(&self, ptx: &Ptx, codes: &[Reg<u32>]) -> Vec<Reg<u32>> {
        codes.chunks(4).map(|four| pack(ptx, four, 1)).collect()
    }

    fn fragment(&self, ptx: &Ptx, words: &[Reg<u32>], step: u32, _: Option<OfRows>) -> Fragment {
        let (from, to, step) = (self.from, self.to, step as usize);
        match from == to {
            // The next tile is loaded into `words` while a wgmma still reads the last fragments.
            true => std::array::from_fn(|at| ptx.copy(words[4 * step + at])),
            false => fp8::Fp8 { from, to }.eight_values(ptx, &words[2 * step..]),
        }
    }
}
