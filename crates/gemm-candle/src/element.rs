//! Which of candle's types holds each of the runtime's.

#[cfg(feature = "cuda")]
use candle_core::cuda::{CudaStorageSlice, cudarc::driver::CudaSlice};
use candle_core::{CpuStorage, DType, WithDType};
use gemm_runtime::{Buffer, E2M1x2, E8M0, F8E4M3, F8E5M2, Plain, Result, View, ViewMut, bf16, f16};

use crate::place::Place;

/// A type that a tensor's elements can be taken as.
///
/// | Type | Its tensors |
/// |---|---|
/// | `f16`, `bf16`, `f32`, `f64`, `F8E4M3`, `i32` | that `DType` |
/// | `E2M1x2`, `F8E5M2`, `i8` | `U8` |
/// | `E8M0` | `U8`, or as an input `F8E8M0` |
pub trait Element: gemm_runtime::Element + Sealed {}

pub trait Sealed: Sized {
    type Stored: Stored;
    /// A second `DType` that has the same bytes.
    const ALIAS: Option<DType> = None;

    // These stand for bounds on `Memory`, which every generic caller would have to repeat.
    fn view(memory: Lent<'_, Self::Stored>, place: Place) -> Result<View<'_, Self>>;
    fn view_mut(memory: &mut Owned<Self::Stored>, size: [usize; 2]) -> Result<ViewMut<'_, Self>>;
}

/// What candle's storage is a vector of.
pub trait Stored: WithDType + Plain {
    fn of_cpu(storage: &CpuStorage) -> Option<&[Self]>;
    #[cfg(feature = "cuda")]
    fn of_cuda(storage: &CudaStorageSlice) -> Option<&CudaSlice<Self>>;
    #[cfg(feature = "cuda")]
    fn into_cuda(slice: CudaSlice<Self>) -> CudaStorageSlice;
}

pub enum Lent<'a, S> {
    #[cfg(feature = "cuda")]
    Cuda(&'a CudaSlice<S>),
    Simulator(&'a Buffer<S>),
}

pub enum Owned<S> {
    #[cfg(feature = "cuda")]
    Cuda(CudaSlice<S>, candle_core::CudaDevice),
    Simulator(Buffer<S>),
}

macro_rules! stored {
    ($($rust:ty: $variant:ident $(| $alias:ident)?,)*) => {$(
        impl Stored for $rust {
            fn of_cpu(storage: &CpuStorage) -> Option<&[Self]> {
                match storage {
                    CpuStorage::$variant(values) $(| CpuStorage::$alias(values))? => Some(values),
                    _ => None,
                }
            }

            #[cfg(feature = "cuda")]
            fn of_cuda(storage: &CudaStorageSlice) -> Option<&CudaSlice<Self>> {
                match storage {
                    CudaStorageSlice::$variant(slice) $(| CudaStorageSlice::$alias(slice))? => Some(slice),
                    _ => None,
                }
            }

            #[cfg(feature = "cuda")]
            fn into_cuda(slice: CudaSlice<Self>) -> CudaStorageSlice {
                CudaStorageSlice::$variant(slice)
            }
        }
    )*};
}

stored! {
    f16: F16,
    bf16: BF16,
    f32: F32,
    f64: F64,
    F8E4M3: F8E4M3,
    u8: U8 | F8E8M0,
    i32: I32,
}

macro_rules! elements {
    ($($rust:ty: $stored:ty $(| $alias:ident)?,)*) => {$(
        impl Element for $rust {}

        impl Sealed for $rust {
            type Stored = $stored;
            $(const ALIAS: Option<DType> = Some(DType::$alias);)?

            fn view(memory: Lent<'_, $stored>, place: Place) -> Result<View<'_, Self>> {
                let Place { offset, size, strides } = place;
                match memory {
                    #[cfg(feature = "cuda")]
                    Lent::Cuda(slice) => View::strided_batches(slice, offset, size, strides),
                    Lent::Simulator(buffer) => View::strided_batches(buffer, offset, size, strides),
                }
            }

            fn view_mut(memory: &mut Owned<$stored>, [rows, cols]: [usize; 2]) -> Result<ViewMut<'_, Self>> {
                match memory {
                    #[cfg(feature = "cuda")]
                    Owned::Cuda(slice, _) => ViewMut::new(slice, rows, cols),
                    Owned::Simulator(buffer) => ViewMut::new(buffer, rows, cols),
                }
            }
        }
    )*};
}

elements! {
    f16: f16,
    bf16: bf16,
    f32: f32,
    f64: f64,
    F8E4M3: F8E4M3,
    F8E5M2: u8,
    E2M1x2: u8,
    E8M0: u8 | F8E8M0,
    i8: u8,
    i32: i32,
}
