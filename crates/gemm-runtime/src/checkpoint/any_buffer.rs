//! Buffers whose element type comes from a file.

use std::any::Any;
use std::fmt::Debug;

use bytemuck::Pod;
use gemm_dsl::{DType, Major};

use super::error::Result;
use crate::{
    AnyView, AnyViewMut, Buffer, Device, E2M1x2, E8M0, Element, Error, F8E4M3, F8E5M2, View,
    ViewMut, bf16, f16,
};

/// Dense matrices of any element type, one batch after another.
#[derive(Debug)]
pub struct AnyBuffer {
    pub(super) dtype: DType,
    batches: Box<dyn Erased>,
}

#[derive(Debug)]
struct Batches<T: Element> {
    buffer: Buffer<T>,
    /// The batches, and the rows and columns of each.
    size: [usize; 3],
}

const FITS: &str = "the buffer was made for these batches";

impl<T: Element> Batches<T> {
    fn strides(&self) -> [usize; 2] {
        let [_, rows, cols] = self.size;
        [rows * cols, cols]
    }

    fn view(&self) -> View<'_, T> {
        View::strided_batches(&self.buffer, 0, self.size, self.strides()).expect(FITS)
    }
}

trait Erased: Any + Debug + Send + Sync {
    fn any_view(&self, major: Major) -> AnyView<'_>;
    fn any_view_mut(&mut self) -> AnyViewMut<'_>;
    fn bytes(&self) -> crate::Result<Vec<u8>>;
}

impl<T: Element> Erased for Batches<T> {
    fn any_view(&self, major: Major) -> AnyView<'_> {
        match major {
            Major::Row => self.view().into(),
            Major::Col => self.view().t().into(),
        }
    }

    fn any_view_mut(&mut self) -> AnyViewMut<'_> {
        let strides = self.strides();
        let view = ViewMut::<T>::strided_batches(&mut self.buffer, 0, self.size, strides);
        view.expect(FITS).into()
    }

    fn bytes(&self) -> crate::Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self.buffer.to_vec()?).to_vec())
    }
}

impl AnyBuffer {
    /// Uploads the bytes that `fill` writes. `size` is the batches, and the rows and columns of each.
    pub fn new(
        device: &Device,
        dtype: DType,
        size: [usize; 3],
        fill: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Self> {
        let batches = match dtype {
            DType::F16 => upload::<f16>(device, size, fill),
            DType::Bf16 => upload::<bf16>(device, size, fill),
            DType::F32 | DType::Tf32 | DType::F16x3 => upload::<f32>(device, size, fill),
            DType::F64 => upload::<f64>(device, size, fill),
            DType::E4m3 => upload::<F8E4M3>(device, size, fill),
            DType::E5m2 => upload::<F8E5M2>(device, size, fill),
            DType::E2m1 => upload::<E2M1x2>(device, size, fill),
            DType::E8m0 => upload::<E8M0>(device, size, fill),
            DType::I32 => upload::<i32>(device, size, fill),
            DType::I8 => upload::<i8>(device, size, fill),
            _ => upload::<u8>(device, size, fill),
        }?;
        Ok(Self { dtype, batches })
    }

    /// The stored rows, as the rows or as the columns of a matrix.
    pub fn view(&self, major: Major) -> AnyView<'_> {
        self.batches.any_view(major)
    }

    /// The stored rows, to write.
    pub fn view_mut(&mut self) -> AnyViewMut<'_> {
        self.batches.any_view_mut()
    }

    /// Waits for the launches that write it, and copies it to the host.
    pub fn bytes(&self) -> crate::Result<Vec<u8>> {
        self.batches.bytes()
    }

    pub(super) fn typed<T: Element>(&self) -> Option<View<'_, T>> {
        let batches = (&*self.batches as &dyn Any).downcast_ref();
        batches.map(Batches::view)
    }
}

fn upload<T: Element>(
    device: &Device,
    size: [usize; 3],
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Box<dyn Erased>> {
    let (rows, cols) = (size[0].saturating_mul(size[1]), size[2]);
    let mut buffer = Buffer::<T>::zeros(device, rows, cols)?;
    let mut values = host_zeros::<T>(rows * cols)?;
    fill(bytemuck::cast_slice_mut(&mut values))?;
    buffer.copy_from_slice(&values)?;
    Ok(Box::new(Batches { buffer, size }))
}

/// An error where `vec!` would abort.
pub fn host_zeros<T: Pod>(len: usize) -> crate::Result<Vec<T>> {
    let bytes = len.saturating_mul(size_of::<T>());
    let too_many = |()| Error::memory(format!("the host has no memory for {bytes} bytes"));
    bytemuck::try_zeroed_vec(len).map_err(too_many)
}
