//! A tensor that has been found to be an argument, and the shapes that arguments may have.

use std::fmt;

use anyhow::{Context, Result};
use gemm_dsl::DType;
use gemm_runtime::Device;
use gemm_runtime::checkpoint::__private::{AnyBuffer, Stack, Tensor, stored_type};

/// A tensor, and the type and size that each of its batches is uploaded in.
pub struct Matrix<'a> {
    pub name: &'a str,
    pub stack: Stack<'a>,
    pub dtype: DType,
    pub size: [u32; 2],
}

impl Matrix<'_> {
    pub fn upload(&self, device: &Device) -> Result<AnyBuffer> {
        let buffer = self.stack.upload(device, self.dtype, self.size);
        buffer.with_context(|| format!("cannot load `{}`", self.name))
    }
}

/// The shapes that one batch of a scale or of an input may have.
#[derive(Clone, Copy)]
pub enum Form {
    One,
    /// Lying either way.
    Vector(u32),
    Grid([u32; 2]),
    /// Any with this many values.
    Flat(u64),
}

impl Form {
    pub fn fits(self, tensor: &Tensor) -> bool {
        match (self, tensor.shape) {
            (Self::One, _) => tensor.count() == 1,
            (Self::Vector(len), &[side] | &[side, 1] | &[1, side]) => side == len as usize,
            (Self::Vector(_), _) => false,
            (Self::Grid(size), shape) => shape == size.map(|side| side as usize),
            (Self::Flat(len), _) => tensor.count() as u64 == len,
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One => f.write_str("with one value"),
            Self::Vector(len) => write!(f, "[{len}], [{len}, 1] or [1, {len}]"),
            Self::Grid(size) => write!(f, "{size:?}"),
            Self::Flat(len) => write!(f, "[{len}]"),
        }
    }
}

/// Whether a tensor can be read as `dtype`, if its values allow. Floats convert to one another,
/// but F64 to nothing narrower.
pub fn converts(tensor: &Tensor, dtype: DType) -> bool {
    tensor.holds(dtype) || (is_float(dtype) && tensor.float_type().is_some())
}

/// The stored types that [`converts`] takes.
pub fn convertible_types(dtype: DType) -> String {
    match dtype {
        DType::E8m0 => "F8_E8M0 or U8".to_owned(),
        DType::F64 => "F64, F32, BF16 or F16".to_owned(),
        _ if is_float(dtype) => "F32, BF16 or F16".to_owned(),
        _ => stored_type(dtype).to_string(),
    }
}

fn is_float(dtype: DType) -> bool {
    matches!(dtype, DType::F64 | DType::F32) || dtype.is_16_bit()
}
