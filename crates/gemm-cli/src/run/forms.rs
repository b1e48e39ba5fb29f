//! The shapes and the types that the tensor of an argument may have.

use std::fmt;

use gemm_dsl::{DType, ScaleLayout};
use gemm_runtime::checkpoint::tools::{Tensor, stored_type};

/// The leading dimensions of `a`, which together count its M rows.
#[derive(Clone)]
pub struct Rows(pub Vec<usize>);

impl Rows {
    pub fn count(&self) -> usize {
        (self.0.iter()).fold(1, |count, &side| side.saturating_mul(count))
    }

    /// Whether a tensor that follows the rows has a form, with either M or these dimensions first.
    pub fn fit(&self, form: Form, tensor: &Tensor) -> bool {
        let folded = |rest: &[usize]| [&[self.count()], rest].concat();
        let folded = tensor.shape.strip_prefix(&self.0[..]).map(folded);
        form.fits(tensor) || folded.is_some_and(|shape| form.fits(&tensor.reshaped(&shape)))
    }
}

/// The shapes that one batch of a scale or of an input may have.
#[derive(Clone, Copy)]
pub enum Form {
    One,
    /// Lying either way.
    Vector(u32),
    Grid([u32; 2]),
    /// Any with as many values as this grid has once it is swizzled.
    Swizzled([u32; 2]),
}

impl Form {
    pub fn fits(self, tensor: &Tensor) -> bool {
        match (self, tensor.shape) {
            (Self::One, _) => tensor.count() == 1,
            (Self::Vector(len), &[side] | &[side, 1] | &[1, side]) => side == len as usize,
            (Self::Vector(_), _) => false,
            (Self::Grid(size), shape) => shape == size.map(|side| side as usize),
            (Self::Swizzled(grid), _) => tensor.count() as u64 == ScaleLayout::swizzled_len(grid),
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::One => f.write_str("with one value"),
            Self::Vector(len) => write!(f, "[{len}], [{len}, 1] or [1, {len}]"),
            Self::Grid(size) => write!(f, "{size:?}"),
            Self::Swizzled(grid) => write!(
                f,
                "[{}], which is {grid:?} swizzled",
                ScaleLayout::swizzled_len(*grid)
            ),
        }
    }
}

/// Whether a tensor can be read as `dtype`, if its values allow. Floats convert to one another,
/// but F64 to nothing narrower, and I64 to I32.
pub fn converts(tensor: &Tensor, dtype: DType) -> bool {
    tensor.holds(dtype)
        || (dtype == DType::I32 && tensor.is_index())
        || (is_float(dtype) && tensor.float_type().is_some())
}

/// The stored types that [`converts`] takes.
pub fn convertible_types(dtype: DType) -> String {
    match dtype {
        DType::E8m0 => "F8_E8M0 or U8".to_owned(),
        DType::I32 => "I32 or I64".to_owned(),
        DType::F64 => "F64, F32, BF16 or F16".to_owned(),
        _ if is_float(dtype) => "F32, BF16 or F16".to_owned(),
        _ => stored_type(dtype).to_string(),
    }
}

fn is_float(dtype: DType) -> bool {
    matches!(dtype, DType::F64 | DType::F32) || dtype.is_16_bit()
}
