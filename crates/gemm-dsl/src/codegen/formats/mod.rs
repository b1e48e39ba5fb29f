//! The PTX that decodes narrow elements and scales to wider ones, exactly. Each format of elements
//! has a file, and [`decoder`] chooses among them.
//!
//! A *pair* is two 16-bit values in a register, in memory order.

mod fp4;
mod fp8;
pub mod packed;
mod scales;

use crate::format::DType;
use crate::ptx::{Ptx, Reg};

pub use scales::{amax_scale, scale_pair, to_f32};

/// Repeats a constant in both halves of a word.
const BOTH: u32 = 0x1_0001;

/// A lane's registers of 16 rows by one MMA's K: of its upper row, of the row 8 below, and then of both
/// in the second half of that K.
pub type Fragment = [Reg<u32>; 4];

/// Decodes the elements of one format to f16 or bf16.
pub trait Decode {
    /// The pairs in the words that hold eight adjacent values. The expand kernel asks for these.
    fn eight_values(&self, ptx: &Ptx, words: &[Reg<u32>]) -> [Reg<u32>; 4];

    /// The `prmt` selector with which a lane of a quad, from 0 to 3, picks its bytes from two words.
    fn selector(&self, ptx: &Ptx, lane: Reg<u32>) -> Reg<u32>;

    /// Every fourth pair among 16 bytes of a row, which is what a lane holds of an MMA's fragment.
    /// It is given the bytes that its selector picked from each half.
    fn lane_pairs(&self, ptx: &Ptx, picked: [Reg<u32>; 2]) -> Vec<Reg<u32>>;
}

/// The decoder from a narrow type to a 16-bit one.
pub fn decoder(from: DType, to: DType) -> Box<dyn Decode> {
    match from {
        DType::E4m3 | DType::E5m2 => Box::new(fp8::Fp8 { from, to }),
        DType::E2m1 => Box::new(fp4::Fp4 { to }),
        _ => unreachable!("{from} is multiplied as it is stored"),
    }
}
