//! The table of GGUF's block types. A row of such weights is a run of blocks, which hold their scales.

use super::DType;

/// One type's block. Its weights are `scale · (q − zero) + offset`, for codes `q` that have no sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its weights.
    pub values: u32,
    /// Its size.
    pub bytes: u32,
    /// The bits of a code.
    pub(crate) bits: u32,
    pub(crate) zero: u32,
    /// The weights that share a scale and an offset.
    pub(crate) depth: u32,
    pub(crate) has_offset: bool,
    /// The bits of the integers that multiply a block's one scale and offset into those of each group,
    /// if it has several groups.
    pub(crate) multiplier_bits: Option<u32>,
}

impl DType {
    /// Its block, if it is one of GGUF's types.
    pub const fn block(self) -> Option<Block> {
        let (values, bytes, bits, zero, depth, multiplier_bits) = match self {
            Self::Q4_0 => (32, 18, 4, 8, 32, None),
            Self::Q4_1 => (32, 20, 4, 0, 32, None),
            Self::Q5_0 => (32, 22, 5, 16, 32, None),
            Self::Q5_1 => (32, 24, 5, 0, 32, None),
            Self::Q8_0 => (32, 34, 8, 128, 32, None),
            Self::Q4K => (256, 144, 4, 0, 32, Some(6)),
            Self::Q5K => (256, 176, 5, 0, 32, Some(6)),
            Self::Q6K => (256, 210, 6, 32, 16, Some(8)),
            _ => return None,
        };
        Some(Block {
            values,
            bytes,
            bits,
            zero,
            depth,
            has_offset: zero == 0,
            multiplier_bits,
        })
    }
}
