//! The table of scale types. Kernels, checks and commands read a [`Scale`]'s numbers, and never its
//! name, so a row of [`SCALE_TYPES`] is all that another size of block needs.

use std::fmt;

use super::DType;
use super::Elements::{self, Any, Fp4, Fp8, Fp8OrInteger, Integer, Narrow};
use crate::text::canonical;

/// The least f32 scale that values are quantised by, 2⁻¹²⁷. No smaller power of two has a finite reciprocal.
pub const LEAST_SCALE: f32 = f32::MIN_POSITIVE / 2.0;
/// The NaN that the GPU's arithmetic gives. As an integer, it is above every other scale.
pub const NAN: f32 = f32::from_bits(0x7fff_ffff);

/// A scale type as a declaration names it: the scales, and the elements that they are for.
pub type ScaleType = (Scale, Elements);

/// Each scale type and its spellings. The first spelling is its name, and the first row with a
/// [`Scale`] gives that its name.
pub const SCALE_TYPES: &[(ScaleType, &str)] = &[
    ((Scale::NONE, Any), "none"),
    (
        (Scale::TENSOR, Fp8OrInteger),
        "tensor tensorwise per_tensor",
    ),
    (
        (Scale::ROW, Fp8OrInteger),
        "row rowwise per_row per_token per_channel channel",
    ),
    (
        (Scale::blocks(1, 128), Fp8),
        "block_1x128 blockwise_1x128 1x128",
    ),
    (
        (Scale::blocks(128, 128), Fp8),
        "block_128x128 blockwise_128x128 128x128",
    ),
    ((Scale::MX, Narrow), "mx block_1x32 blockwise_1x32"),
    ((Scale::MX, Fp8), "mxfp8"),
    ((Scale::MX, Fp4), "mxfp4"),
    ((Scale::NVFP4, Fp4), "nvfp4"),
    (
        (Scale::NVFP4_SINGLE_SCALE, Fp4),
        "nvfp4_single_scale block_1x16 blockwise_1x16",
    ),
    ((Scale::group(16), Integer), "group_16 g16"),
    ((Scale::group(32), Integer), "group_32 g32"),
    ((Scale::group(64), Integer), "group_64 g64"),
    ((Scale::group(128), Integer), "group_128 g128"),
];

/// The scales of one operand: which elements share one, and how it is stored. A *row* is one of
/// `a`, or a column of `b`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Scale {
    dtype: Option<DType>,
    block_rows: Option<u32>,
    block_depth: Option<u32>,
    has_global: bool,
    /// Sets the groups of integer weights apart from FP8's blocks of the same size.
    is_group: bool,
}

impl Scale {
    /// It has none.
    pub const NONE: Self = Self {
        dtype: None,
        block_rows: None,
        block_depth: None,
        has_global: false,
        is_group: false,
    };
    /// An f32 for the whole operand.
    pub const TENSOR: Self = Self::NONE.in_type(DType::F32);
    /// An f32 for each row.
    pub const ROW: Self = Self {
        block_rows: Some(1),
        ..Self::TENSOR
    };
    /// An f32 for each 128 of K in a row.
    pub const BLOCK_1X128: Self = Self::blocks(1, 128);
    /// An f32 for each 128 of K in 128 rows.
    pub const BLOCK_128X128: Self = Self::blocks(128, 128);
    /// An e8m0 for each 32 of K in a row.
    pub const MX: Self = Self::blocks(1, 32).in_type(DType::E8m0);
    /// An e4m3 for each 16 of K in a row, and a global f32.
    pub const NVFP4: Self = Self {
        has_global: true,
        ..Self::NVFP4_SINGLE_SCALE
    };
    /// The same, without the global scale.
    pub const NVFP4_SINGLE_SCALE: Self = Self {
        block_depth: Some(16),
        ..Self::ROW.in_type(DType::E4m3)
    };

    /// An f32 for each `depth` of K in so many rows. Kernels find a block by shifts, and apply its
    /// scale between two MMAs, so both are powers of two, and `depth` is at least an FP8 MMA's 32.
    const fn blocks(rows: u32, depth: u32) -> Self {
        assert!(
            rows.is_power_of_two() && depth.is_power_of_two() && depth >= 32,
            "a block's sides must be powers of two, and its depth at least 32"
        );
        Self {
            block_rows: Some(rows),
            block_depth: Some(depth),
            ..Self::TENSOR
        }
    }

    /// An f32 for each `depth` of K in a row of integers.
    const fn group(depth: u32) -> Self {
        Self {
            block_depth: Some(depth),
            is_group: true,
            ..Self::ROW
        }
    }

    const fn in_type(self, dtype: DType) -> Self {
        let dtype = Some(dtype);
        Self { dtype, ..self }
    }

    /// The scales of every row of the table, in its order.
    pub fn all() -> impl Iterator<Item = Self> {
        SCALE_TYPES.iter().map(|&((scale, _), _)| scale)
    }

    /// The type of a stored scale.
    pub fn dtype(self) -> Option<DType> {
        self.dtype
    }

    /// The rows that share a scale. `None` is all of them.
    pub fn block_rows(self) -> Option<u32> {
        self.block_rows
    }

    /// The run of K that shares a scale. `None` is all of it.
    pub fn block_depth(self) -> Option<u32> {
        self.block_depth
    }

    /// The rows and columns of the scales of an operand with `rows` of M or N, and `k`.
    pub fn grid(self, rows: u32, k: u32) -> [u32; 2] {
        [(rows, self.block_rows), (k, self.block_depth)]
            .map(|(size, block)| block.map_or(1, |block| size.div_ceil(block)))
    }

    /// Whether it is `tensor`, in any type.
    pub fn is_per_tensor(self) -> bool {
        self.in_f32() == Self::TENSOR
    }

    /// Whether it is for the groups of integer weights.
    pub fn is_group(self) -> bool {
        self.is_group
    }

    /// Whether one more f32 multiplies the whole operand.
    pub fn has_global(self) -> bool {
        self.has_global
    }

    /// Whether it is MX or NVFP4, whose scales are bytes, and may be swizzled.
    pub fn is_micro(self) -> bool {
        self.dtype.is_some_and(|dtype| dtype.bytes() == 1)
    }

    /// Whether an element times its scale is exact in this 16-bit type.
    pub fn folds_into(self, dtype: DType) -> bool {
        // Most of e8m0's range is out of f16's reach.
        self.is_micro() && (self.dtype, dtype) != (Some(DType::E8m0), DType::F16)
    }

    /// The elements that may come with such scales.
    pub fn elements(self) -> Elements {
        self.row().0.1
    }

    /// The same blocks with scales in f32, bf16 or f16, if the scale type leaves that open.
    pub fn stored_as(self, dtype: DType) -> Option<Self> {
        let is_open = self.dtype.is_some() && !self.is_micro();
        is_open.then(|| self.in_type(dtype))
    }

    /// As the table has it: with f32 scales, where their type is open.
    fn in_f32(self) -> Self {
        self.stored_as(DType::F32).unwrap_or(self)
    }

    fn row(self) -> &'static (ScaleType, &'static str) {
        let row = SCALE_TYPES.iter().find(|row| row.0.0 == self.in_f32());
        row.expect("every scale is in the table")
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(canonical(self.row().1))?;
        let narrower = self.dtype.filter(|dtype| dtype.is_16_bit());
        narrower.map_or(Ok(()), |dtype| write!(f, "<{dtype}>"))
    }
}
