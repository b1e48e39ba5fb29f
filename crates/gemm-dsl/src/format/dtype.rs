//! The table of element types.

use std::fmt;

use self::Named::{Anywhere, AsOperand, Nowhere};
use super::Scale;
use crate::text::canonical;

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DType {
    /// IEEE half precision.
    F16,
    /// bfloat16.
    Bf16,
    /// An f32 that is rounded to ten bits of fraction on its way to the tensor cores.
    Tf32,
    /// An f32 that the tensor cores take as two f16 pieces, in three products.
    F16x3,
    /// IEEE single precision.
    F32,
    /// IEEE double precision.
    F64,
    /// FP8 with three bits of fraction, and no infinity.
    E4m3,
    /// FP8 with two bits of fraction.
    E5m2,
    /// FP4. A stored element is a byte of two values, the first in its low nibble.
    E2m1,
    /// A power of two. Only scales have this type.
    E8m0,
    /// A signed integer: an index, such as the end of a group, or the exact sum of products of i8.
    I32,
    /// A signed integer in two's complement. A stored element is a byte of two, the first in its low nibble.
    I4,
    /// The same with no sign. Weights of this type have zero points.
    U4,
    /// A signed byte.
    I8,
    /// A byte with no sign. Weights of this type have zero points.
    U8,
    /// GGUF's blocks of 32 codes of 4 bits, with a scale. The stored elements of its types are bytes.
    Q4_0,
    /// The same with an offset.
    Q4_1,
    /// GGUF's blocks of 32 codes of 5 bits, with a scale.
    Q5_0,
    /// The same with an offset.
    Q5_1,
    /// GGUF's blocks of 32 bytes, with a scale.
    Q8_0,
    /// GGUF's blocks of 256 codes of 4 bits, with a scale and an offset for each 32.
    Q4K,
    /// The same with codes of 5 bits.
    Q5K,
    /// GGUF's blocks of 256 codes of 6 bits, with a scale for each 16.
    Q6K,
}

/// Where a declaration may name a type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Named {
    Anywhere,
    /// An epilogue cannot load it.
    AsOperand,
    Nowhere,
}

/// Each type, the bits that a value takes in memory, where it is named, and its spellings. The first
/// spelling is its name. The rows are in the order of [`DType`].
#[rustfmt::skip]
const DTYPES: &[(DType, u32, Named, &str)] = &[
    (DType::F16, 16, Anywhere, "f16 fp16 float16 half"),
    (DType::Bf16, 16, Anywhere, "bf16 bfloat16"),
    (DType::Tf32, 32, AsOperand, "tf32 tfloat32 tensorfloat32"),
    (DType::F16x3, 32, AsOperand, "f16x3 fp16x3"),
    (DType::F32, 32, Anywhere, "f32 fp32 float32 float single"),
    (DType::F64, 64, Anywhere, "f64 fp64 float64 double"),
    (DType::E4m3, 8, Anywhere, "e4m3 fp8 e4m3fn f8_e4m3 fp8_e4m3 fp8_e4m3fn float8_e4m3 float8_e4m3fn"),
    (DType::E5m2, 8, Anywhere, "e5m2 f8_e5m2 fp8_e5m2 float8_e5m2"),
    (DType::E2m1, 4, AsOperand, "e2m1 fp4 f4 e2m1x2 f4_e2m1 fp4_e2m1 float4_e2m1 float4_e2m1fn float4_e2m1fn_x2"),
    (DType::E8m0, 8, Nowhere, "e8m0"),
    (DType::I32, 32, AsOperand, "i32 int32 s32"),
    (DType::I4, 4, AsOperand, "i4 int4 s4"),
    (DType::U4, 4, AsOperand, "u4 uint4"),
    (DType::I8, 8, AsOperand, "i8 int8 s8"),
    (DType::U8, 8, AsOperand, "u8 uint8"),
    (DType::Q4_0, 8, AsOperand, "q4_0"),
    (DType::Q4_1, 8, AsOperand, "q4_1"),
    (DType::Q5_0, 8, AsOperand, "q5_0"),
    (DType::Q5_1, 8, AsOperand, "q5_1"),
    (DType::Q8_0, 8, AsOperand, "q8_0"),
    (DType::Q4K, 8, AsOperand, "q4_k"),
    (DType::Q5K, 8, AsOperand, "q5_k"),
    (DType::Q6K, 8, AsOperand, "q6_k"),
];

impl DType {
    /// Every type, in the order of the enum.
    pub fn all() -> impl Iterator<Item = Self> {
        DTYPES.iter().map(|row| row.0)
    }

    /// The types that a declaration can name, with their spellings.
    pub(crate) fn declarable() -> impl Iterator<Item = (Self, &'static str)> {
        let rows = DTYPES.iter().filter(|row| row.2 != Nowhere);
        rows.map(|&(dtype, .., names)| (dtype, names))
    }

    /// Whether an input of an epilogue can have this type.
    pub(crate) fn can_be_input(self) -> bool {
        DTYPES[self as usize].2 == Anywhere
    }

    pub(super) const fn bits(self) -> u32 {
        DTYPES[self as usize].1
    }

    /// The size of one stored element.
    pub const fn bytes(self) -> u32 {
        self.bits().div_ceil(8)
    }

    /// The values in one stored element.
    pub const fn packing(self) -> u32 {
        if self.bits() < 8 { 8 / self.bits() } else { 1 }
    }

    /// The type in memory.
    pub fn stored(self) -> Self {
        match self {
            Self::Tf32 | Self::F16x3 => Self::F32,
            _ => self,
        }
    }

    /// The type of the view or tensor that holds it: bytes for 4-bit integers and for GGUF's blocks.
    pub fn held_as(self) -> Self {
        match self {
            Self::I4 | Self::U4 => Self::U8,
            _ if self.block().is_some() => Self::U8,
            _ => self.stored(),
        }
    }

    /// The values and the bytes of the shortest run that can be stored.
    pub fn run(self) -> [u32; 2] {
        let of_block = |block: super::Block| [block.values, block.bytes];
        self.block()
            .map_or([self.packing(), self.bytes()], of_block)
    }

    /// Whether it is i4, u4, i8 or u8.
    pub fn is_integer(self) -> bool {
        matches!(self, Self::I4 | Self::U4 | Self::I8 | Self::U8)
    }

    /// Whether it is one of those or of GGUF's, which only packed weights are decoded from.
    pub fn has_integer_codes(self) -> bool {
        self.is_integer() || self.block().is_some()
    }

    /// Whether weights of this type have a zero point beside each of these scales.
    pub fn has_zeros(self, scale: Scale) -> bool {
        matches!(self, Self::U4 | Self::U8) && scale != Scale::NONE
    }

    /// Whether it is e4m3 or e5m2.
    pub fn is_fp8(self) -> bool {
        matches!(self, Self::E4m3 | Self::E5m2)
    }

    /// The largest magnitude that a quantiser gives an element of FP8, FP4 or i8.
    pub fn largest_element(self) -> f32 {
        match self {
            Self::I8 => i8::MAX.into(),
            _ => self.minifloat().largest,
        }
    }

    /// Whether it is f16 or bf16.
    pub fn is_16_bit(self) -> bool {
        self.bits() == 16
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(canonical(DTYPES[*self as usize].3))
    }
}

#[test]
fn the_table_is_in_the_order_of_the_enum() {
    assert!((DTYPES.iter().enumerate()).all(|(index, row)| row.0 as usize == index));
}
