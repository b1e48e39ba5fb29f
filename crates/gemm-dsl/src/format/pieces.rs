//! f32 values as sums of 16-bit *pieces*, which the tensor cores can multiply.
//!
//! An operand's pieces are one 16-bit matrix with a longer K: each [run](Pieces::RUN) of K becomes a run
//! of its largest pieces, then one of the next, and so on. So any mainloop loads all the pieces of a
//! K block into one stage, once for all of their products.

use std::fmt;

use super::{DType, Scale};

/// A way to split an f32. Each piece is what those before it leave, rounded to nearest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pieces {
    /// Three bf16 values, whose sum is exact. `f32` may be multiplied so.
    ThreeBf16,
    /// Two f16 values, under a power of two for each row. This is `f16x3`.
    TwoF16,
}

impl Pieces {
    /// The K of one MMA. An operand's K is padded with zeros to a multiple of it.
    pub(crate) const RUN: u32 = 16;
    /// The tensor cores truncate as they add, so their sums are promoted at least this often along K.
    pub(crate) const STEP: u32 = 64;

    pub(crate) fn dtype(self) -> DType {
        match self {
            Self::ThreeBf16 => DType::Bf16,
            Self::TwoF16 => DType::F16,
        }
    }

    /// The pieces of one value.
    pub(crate) fn count(self) -> u32 {
        match self {
            Self::ThreeBf16 => 3,
            Self::TwoF16 => 2,
        }
    }

    /// The scales that the pieces come with. Each is the square root of its row's power of two, so that
    /// the product of a row's and a column's is always an f32.
    pub(crate) fn scale(self) -> Scale {
        match self {
            Self::ThreeBf16 => Scale::NONE,
            Self::TwoF16 => Scale::ROW,
        }
    }

    /// The piece of `a` and the piece of `b` in each product, but for that of the two largest. A step adds
    /// all of these before those, so that truncation meets them while the sum is still small. Neighbours
    /// share a piece where they can.
    pub(crate) fn corrections(self) -> &'static [[u32; 2]] {
        match self {
            Self::ThreeBf16 => &[[2, 0], [1, 0], [1, 1], [0, 1], [0, 2]],
            Self::TwoF16 => &[[1, 0], [0, 1]],
        }
    }

    /// The products of pieces that stand for one of two values.
    pub(crate) fn products(self) -> u32 {
        self.corrections().len() as u32 + 1
    }

    /// The K of the matrix of pieces, for an operand's.
    pub(crate) fn depth(self, k: u32) -> u32 {
        (k.div_ceil(Self::RUN)).saturating_mul(Self::RUN * self.count())
    }
}

/// The type of a piece, and the count of products.
impl fmt::Display for Pieces {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.dtype(), self.products())
    }
}
