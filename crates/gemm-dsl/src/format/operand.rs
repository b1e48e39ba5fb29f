//! An operand's elements and scales together.

use std::fmt;

use super::{DType, Scale};

/// One way to store an operand. The PTX that decodes it is in `codegen/formats`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct OperandFormat {
    /// The type of its elements.
    pub dtype: DType,
    /// Whether M or N is its contiguous dimension, and not K.
    pub is_mn_major: bool,
    /// Its scales.
    pub scale: Scale,
    /// How they are stored.
    pub scale_layout: ScaleLayout,
}

impl OperandFormat {
    /// Whether the FP8 tensor cores can take its elements undecoded. They cannot apply MX's scales.
    pub fn is_plain_fp8(self) -> bool {
        self.dtype.is_fp8() && !self.scale.is_micro()
    }
}

/// The element types that a scale type is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Elements {
    /// Every type.
    #[default]
    Any,
    /// FP8 and FP4.
    Narrow,
    /// e4m3 and e5m2.
    Fp8,
    /// e2m1.
    Fp4,
    /// i4, u4, i8 and u8.
    Integer,
    /// FP8, and those.
    Fp8OrInteger,
}

impl Elements {
    /// Whether a type is one of them.
    pub fn include(self, dtype: DType) -> bool {
        match self {
            Self::Any => true,
            Self::Narrow => dtype.is_fp8() || dtype == DType::E2m1,
            Self::Fp8 => dtype.is_fp8(),
            Self::Fp4 => dtype == DType::E2m1,
            Self::Integer => dtype.is_integer(),
            Self::Fp8OrInteger => dtype.is_fp8() || dtype.is_integer(),
        }
    }
}

impl fmt::Display for Elements {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Any => "any",
            Self::Narrow => "e4m3, e5m2 or e2m1",
            Self::Fp8 => "e4m3 or e5m2",
            Self::Fp4 => "e2m1",
            Self::Integer => "integer",
            Self::Fp8OrInteger => "e4m3, e5m2 or integer",
        })
    }
}

/// How a grid of scales lies in memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum ScaleLayout {
    /// At any two strides.
    #[default]
    Strided,
    /// SWIZZLE_32_4_4: in atoms of 128 rows and 4 columns.
    Swizzled,
}

impl ScaleLayout {
    /// The rows and columns of one atom of the swizzle.
    pub const ATOM: [u32; 2] = [128, 4];

    /// The scales that a swizzled grid takes, with its padding.
    pub fn swizzled_len([rows, columns]: [u32; 2]) -> u64 {
        let padded = |size: u32, atom: u32| u64::from(size).next_multiple_of(atom.into());
        padded(rows, Self::ATOM[0]) * padded(columns, Self::ATOM[1])
    }
}

impl fmt::Display for ScaleLayout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Strided => "strided",
            Self::Swizzled => "swizzled",
        })
    }
}
