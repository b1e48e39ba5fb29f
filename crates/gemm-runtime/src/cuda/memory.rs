//! cudarc's memory, with its element type erased and its tracking of streams kept.

use std::sync::{Arc, Mutex, PoisonError};

use cudarc::driver::{
    CudaSlice, CudaStream, CudaView, CudaViewMut, DevicePtr, DeviceRepr, DeviceSlice, SyncOnDrop,
    ValidAsZeroBits,
};

use super::failed;

use crate::{E2M1x2, E8M0, Plain, Result};

pub trait Readable: Sync {
    /// The stream that allocated the memory, and will free it.
    fn owner(&self) -> &CudaStream;
    fn address(&self) -> u64;
    fn lease<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>);
}

macro_rules! readable {
    ($($memory:ty),*) => {$(
        impl<T: Sync> Readable for $memory {
            fn owner(&self) -> &CudaStream {
                DeviceSlice::stream(self)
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

/// Whether something orders a launch on `stream` against the other uses of `owner`'s memory: the
/// stream itself, cudarc's events, or the promise of whoever switched those off. cudarc counts
/// streams for each `CudaContext` handle, so it does not see those of another handle.
pub fn is_ordered(owner: &CudaStream, stream: &CudaStream) -> bool {
    let context = owner.context();
    let is_tracked = Arc::ptr_eq(context, stream.context()) && context.is_in_multi_stream_mode();
    owner.cu_stream() == stream.cu_stream() || is_tracked || !context.is_event_tracking()
}

/// Records an access when it is dropped, which must be after the launch.
pub struct Access<'a>(pub SyncOnDrop<'a>);

impl Drop for Access<'_> {
    /// Memory has one event for all of its reads and one for its writes. Recording alone would forget
    /// a launch that is still running on another stream, so this stream first waits for that one.
    fn drop(&mut self) {
        static RECORDING: Mutex<()> = Mutex::new(());
        let SyncOnDrop::Record(Some((event, stream))) = self.0 else {
            return;
        };
        if stream.context().is_managing_stream_synchronization() {
            let _turn = RECORDING.lock().unwrap_or_else(PoisonError::into_inner);
            stream.context().record_err(stream.wait(event));
            self.0 = SyncOnDrop::Record(None);
        }
    }
}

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
        Self(view.expect("an empty view fits in any memory"))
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

macro_rules! device_bytes {
    ($($narrow:ty),*) => {$(
        // SAFETY: the type is one byte, and every value of that byte is valid.
        unsafe impl DeviceRepr for $narrow {}
        // SAFETY: as for `DeviceRepr`.
        unsafe impl ValidAsZeroBits for $narrow {}
    )*};
}

device_bytes!(E2M1x2, E8M0);
