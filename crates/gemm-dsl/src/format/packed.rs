//! Packed weights: a narrow `b` with its scales, in the order in which a warp decodes it.
//!
//! A *strip* is 16 of N, and a *packed tile* is 128 of K of one strip. The tiles of all strips lie side by
//! side for one 128 of K after another, so whatever a CTA wants of those is one run of bytes.
//!
//! A tile starts with each lane's codes, which are those of its fragments of an MMA's rows. Then come the
//! *fields* of its rows: scales, zero points and the like. A quad of lanes has two rows, 8 apart, and
//! each word of fields has the same bits of the upper row in its low half, and of the lower in its high one.

use std::fmt;

use super::{DType, OperandFormat, Scale};
use crate::target::MMA_DEPTH_BYTES;

/// The form of packed weights. Declarations for which it is equal can share them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PackedFormat {
    /// The type that was packed.
    pub dtype: DType,
    /// The scales that it had.
    pub scale: Scale,
    /// The type that it is decoded to, for the tensor cores.
    pub(crate) input: DType,
    /// Whether the scales of its groups multiply accumulators, and not the decoded values.
    pub(crate) promotes: bool,
}

/// One number that a row has in a tile. The index counts the tile's groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// In the decoded type if it is folded, or else as it was stored. Of an f32, this is the high half.
    Scale(u32),
    ScaleLow(u32),
    /// What is added to a weight, in the decoded type.
    Offset(u32),
    /// The integers that make a group's scale and offset from those of group 0.
    ScaleMultiplier(u32),
    OffsetMultiplier(u32),
    Zero(u32),
}

impl Field {
    /// The index of its group.
    pub fn group(self) -> u32 {
        let (Self::Scale(index)
        | Self::ScaleLow(index)
        | Self::Offset(index)
        | Self::ScaleMultiplier(index)
        | Self::OffsetMultiplier(index)
        | Self::Zero(index)) = self;
        index
    }
}

impl PackedFormat {
    /// The rows of a strip.
    pub const STRIP: u32 = 16;
    /// The K of a tile.
    pub const DEPTH: u32 = 128;

    /// For a `b` that is decoded to `input`, against an `a` of that type or of another.
    pub(crate) fn new(b: OperandFormat, a: DType, input: DType) -> Self {
        let (dtype, scale) = (b.dtype, b.scale);
        let promotes = match scale.block_depth() {
            // The FP8 tensor cores get integers as subnormals, which a promotion puts right.
            None => dtype.is_integer() && input.is_fp8(),
            Some(_) if dtype.is_integer() && a.is_fp8() => true,
            // Most of the range of other scales is out of f16's reach.
            Some(_) if dtype.is_integer() => input == DType::F16 && scale.dtype() != Some(input),
            Some(_) => !scale.folds_into(input),
        };
        Self {
            dtype,
            scale,
            input,
            promotes,
        }
    }

    /// The bits of a code.
    pub(crate) fn bits(self) -> u32 {
        self.dtype.block().map_or(self.dtype.bits(), |it| it.bits)
    }

    /// The K of one fragment.
    pub(crate) fn mma_depth(self) -> u32 {
        MMA_DEPTH_BYTES / self.input.bytes()
    }

    /// The K of a group: the weights of a row in a tile that share their fields.
    pub(crate) fn group_depth(self) -> u32 {
        let of_block = self.dtype.block().map(|block| block.depth);
        let depth = of_block.or(self.scale.block_depth());
        depth.map_or(Self::DEPTH, |depth| depth.min(Self::DEPTH))
    }

    /// The type of a [`Field::Scale`], if tiles have any.
    pub(crate) fn group_scale(self) -> Option<DType> {
        if self.dtype.block().is_some() {
            return Some(self.input);
        }
        self.scale.block_depth()?;
        match self.promotes || self.scale.is_micro() {
            true => self.scale.dtype(),
            false => Some(self.input),
        }
    }

    /// The f32 scales that follow the tiles, and multiply the finished accumulators.
    pub(crate) fn final_scale(self) -> Scale {
        match self.scale {
            scale if scale.is_per_tensor() || scale.has_global() => Scale::TENSOR,
            scale if scale.dtype().is_some() && scale.block_depth().is_none() => Scale::ROW,
            _ => Scale::NONE,
        }
    }

    /// Whether each group has a zero point of its own.
    pub fn has_zeros(self) -> bool {
        self.dtype.has_zeros(self.scale)
    }

    /// A row's fields in a tile with their bits, in the order in which they lie. The widest come first.
    pub(crate) fn fields(self) -> impl Iterator<Item = (Field, u32)> {
        let (groups, block) = (Self::DEPTH / self.group_depth(), self.dtype.block());
        let scale_bits = self.group_scale().map(DType::bits);
        let multiplier_bits = block.and_then(|it| it.multiplier_bits);
        let has_offset = block.is_some_and(|it| it.has_offset);
        let floats = if multiplier_bits.is_some() { 1 } else { groups };
        let scale: fn(u32) -> Field = Field::Scale;
        let kinds = [
            (scale, floats, scale_bits.map(|bits| bits.min(16))),
            (
                Field::ScaleLow,
                floats,
                (scale_bits == Some(32)).then_some(16),
            ),
            (Field::Offset, floats, has_offset.then_some(16)),
            (Field::ScaleMultiplier, groups, multiplier_bits),
            (
                Field::OffsetMultiplier,
                groups,
                multiplier_bits.filter(|_| has_offset),
            ),
            (Field::Zero, groups, self.has_zeros().then(|| self.bits())),
        ];
        kinds.into_iter().flat_map(|(field, count, bits)| {
            (0..count).filter_map(move |index| Some((field(index), bits?)))
        })
    }

    /// The words of codes that a lane has in a tile.
    pub(crate) fn code_words(self) -> u32 {
        2 * self.bits()
    }

    /// The words of fields that a quad has.
    pub(crate) fn field_words(self) -> u32 {
        self.fields()
            .map(|(_, bits)| bits)
            .sum::<u32>()
            .div_ceil(16)
    }

    /// The bytes of a tile's codes.
    pub(crate) fn code_bytes(self) -> u32 {
        Self::STRIP * Self::DEPTH * self.bits() / 8
    }

    /// The bytes of a tile.
    pub fn tile_bytes(self) -> u32 {
        self.code_bytes() + 2 * Self::STRIP * self.field_words()
    }
}

impl fmt::Display for PackedFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.dtype)?;
        if self.scale != Scale::NONE {
            write!(f, " with `{}` scales", self.scale)?;
        }
        let how = if self.promotes {
            ", with promotion"
        } else {
            ""
        };
        write!(f, ", packed to multiply in {}{how}", self.input)
    }
}
