//! The Rust types of matrix elements.

use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use gemm_dsl::DType;
use half::{bf16, f16};

/// A type that device memory holds: an [`Element`], or `u8` for a workspace.
pub trait Plain:
    Private + bytemuck::Pod + DeviceRepr + ValidAsZeroBits + Send + Sync + std::fmt::Debug
{
}

/// A type that matrices hold: [`f16`](struct@f16), [`bf16`] or [`f32`].
pub trait Element: Plain + Sealed {}

pub trait Private {}

impl Private for u8 {}

impl Plain for u8 {}

pub trait Sealed {
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident,)*) => {$(
        impl Private for $rust {}

        impl Plain for $rust {}

        impl Element for $rust {}

        impl Sealed for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    f16 => F16,
    bf16 => Bf16,
    f32 => F32,
}
