//! The Rust types of matrix elements.

use cudarc::driver::{DeviceRepr, ValidAsZeroBits};
use gemm_dsl::DType;

use crate::{E2M1x2, E8M0, F8E4M3, F8E5M2, bf16, f16};

/// A type that device memory holds: an [`Element`]. `u8` also serves a workspace, and any one-byte type.
pub trait Plain:
    Private + bytemuck::Pod + DeviceRepr + ValidAsZeroBits + Send + Sync + std::fmt::Debug
{
}

/// A type that matrices hold: [`f16`](struct@f16), [`bf16`], [`f32`], [`f64`], [`F8E4M3`],
/// [`F8E5M2`], [`E2M1x2`] or [`E8M0`], `i8`, `u8`, or `i32` for [`GroupEnds`](crate::GroupEnds). tf32 and f16x3 are held
/// as `f32`, and 4-bit integers and GGUF's blocks as `u8`.
pub trait Element: Plain + Sealed {}

pub trait Private {}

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
    f64 => F64,
    F8E4M3 => E4m3,
    F8E5M2 => E5m2,
    E2M1x2 => E2m1,
    E8M0 => E8m0,
    i32 => I32,
    i8 => I8,
    u8 => U8,
}
