//! e2m1, two values a byte.

use super::{BOTH, Decode};
use crate::format::DType;
use crate::ptx::{Ptx, Reg};

pub struct Fp4 {
    pub to: DType,
}

impl Decode for Fp4 {
    fn eight_values(&self, ptx: &Ptx, words: &[Reg<u32>]) -> [Reg<u32>; 4] {
        pairs(ptx, words[0], self.to)
    }

    fn selector(&self, ptx: &Ptx, lane: Reg<u32>) -> Reg<u32> {
        ptx.mad(lane, 0x11, 0x40)
    }

    fn lane_pairs(&self, ptx: &Ptx, [low, high]: [Reg<u32>; 2]) -> Vec<Reg<u32>> {
        pairs(ptx, ptx.permute(low, high, 0x5410), self.to).to_vec()
    }
}

/// None of our targets has a conversion for e2m1. But its three bits of magnitude, placed where they end
/// the exponent and begin the fraction of a wider type, give its value times a power of two, subnormals
/// included.
pub struct Placement {
    to: DType,
    magnitude_shift: u32,
    /// A pair of what makes up for that power.
    power: Reg<u32>,
}

impl Placement {
    pub fn new(ptx: &Ptx, to: DType) -> Self {
        let (magnitude_shift, power) = match to {
            DType::F16 => (9, 0x7400),
            _ => (6, 0x7e80),
        };
        Self {
            to,
            magnitude_shift,
            power: ptx.copy(power * BOTH),
        }
    }

    /// The pair whose signs and magnitudes a word has in their places. Its other bits may be anything.
    pub fn values(&self, ptx: &Ptx, bits: Reg<u32>) -> Reg<u32> {
        let placed = ptx.and(bits, (0x8000 | 7 << self.magnitude_shift) * BOTH);
        ptx.mul_pairs(self.to, placed, self.power)
    }
}

/// The pair in each byte of a word.
fn pairs(ptx: &Ptx, word: Reg<u32>, to: DType) -> [Reg<u32>; 4] {
    const NIBBLES: u32 = 0x0f0f_0f0f;
    const SIGN_SHIFT: u32 = 12;
    let placement = Placement::new(ptx, to);
    let magnitude_shift = placement.magnitude_shift;
    let (even, odd) = (ptx.and(word, NIBBLES), ptx.and(ptx.shr(word, 4), NIBBLES));
    [0, 1, 2, 3].map(|byte| {
        // The masked bytes have no sign, so spreading it clears the bytes between.
        let codes = ptx.permute(even, odd, 0x8480 + byte * 0x0101);
        // A product makes both copies at once, unless they overlap and would carry.
        let spread = match magnitude_shift + 4 <= SIGN_SHIFT {
            true => ptx.mul(codes, (1 << SIGN_SHIFT) + (1 << magnitude_shift)),
            false => ptx.or(ptx.shl(codes, SIGN_SHIFT), ptx.shl(codes, magnitude_shift)),
        };
        placement.values(ptx, spread)
    })
}
