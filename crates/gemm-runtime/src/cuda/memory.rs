//! cudarc's memory, with its element type erased and its tracking of streams kept.

use std::sync::Arc;

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DeviceSlice, SyncOnDrop,
};

use super::failed;
use crate::device::Home;
use crate::{Plain, Result};

pub trait Readable: Sync {
    fn home(&self) -> Home;
    fn address(&self) -> u64;
    fn lease<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>);
}

macro_rules! readable {
    ($($memory:ty),*) => {$(
        impl<T: Sync> Readable for $memory {
            fn home(&self) -> Home {
                super::home(DeviceSlice::stream(self))
            }

            fn address(&self) -> u64 {
                let (address, record) = self.device_ptr(DeviceSlice::stream(self));
                // Nothing is read, so there is no access to record.
                std::mem::forget(record);
                address
            }

            fn lease<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
                self.device_ptr(stream)
            }
        }
    )*};
}

readable!(CudaSlice<T>, CudaView<'_, T>, CudaViewMut<'_, T>);

/// An empty view at the start of some memory: its address and its events, but no way to its bytes.
pub struct Writable<'a>(CudaViewMut<'a, u8>);

impl<'a> Writable<'a> {
    pub fn of_slice<T>(slice: &'a mut CudaSlice<T>) -> Self {
        // SAFETY: a view of no elements reinterprets nothing.
        Self::of_empty(unsafe { slice.transmute_mut(0) })
    }

    pub fn of_view<T>(view: &'a mut CudaViewMut<'_, T>) -> Self {
        // SAFETY: a view of no elements reinterprets nothing.
        Self::of_empty(unsafe { view.transmute_mut(0) })
    }

    fn of_empty(view: Option<CudaViewMut<'a, u8>>) -> Self {
        Self(view.expect("no bytes fit in any memory"))
    }

    pub fn duplicate(&self) -> Self {
        const { assert!(!std::mem::needs_drop::<CudaViewMut<'_, u8>>()) };
        // SAFETY: the view holds only an address, a length and shared references, and has no
        // destructor. It is empty, so the two copies alias no device memory.
        Self(unsafe { std::ptr::read(&raw const self.0) })
    }

    pub fn readable(&self) -> &dyn Readable {
        &self.0
    }

    pub fn lease(self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.0.view_ptr_mut(stream)
    }
}

pub fn zeros<T: Plain>(stream: &Arc<CudaStream>, len: usize) -> Result<CudaSlice<T>> {
    match len {
        0 => stream.null(),
        _ => stream.alloc_zeros(len),
    }
    .map_err(failed("cuMemAllocAsync"))
}

pub fn upload<T: Plain>(values: &[T], slice: &mut CudaSlice<T>) -> Result<()> {
    if values.is_empty() {
        return Ok(());
    }
    let stream = Arc::clone(slice.stream());
    stream
        .memcpy_htod(values, slice)
        .map_err(failed("cuMemcpyHtoDAsync"))
}

pub fn download<T: Plain>(slice: &CudaSlice<T>, values: &mut [T]) -> Result<()> {
    let stream = slice.stream();
    if !values.is_empty() {
        stream
            .memcpy_dtoh(slice, values)
            .map_err(failed("cuMemcpyDtoHAsync"))?;
    }
    stream.synchronize().map_err(failed("cuStreamSynchronize"))
}
