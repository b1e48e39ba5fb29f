//! Stream-ordered memory, for a launch that needs a workspace and was given none.

use std::collections::BTreeMap;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::result;
use cudarc::driver::sys::{
    self, CUmemAllocationType, CUmemLocationType, CUmemPool_attribute, CUmemPoolProps,
    CUstreamCaptureMode,
};

use super::{Gpu, failed};
use crate::Result;

/// What a pool keeps when its streams are idle. The driver's own pool keeps nothing, and so maps
/// memory anew after every synchronisation.
const RETAINED_BYTES: u64 = 128 << 20;

/// One for each GPU, for the life of the process. It holds no memory until it is used.
#[derive(Clone, Copy)]
pub struct Pool(usize);

/// Memory that returns to its pool once the work queued so far has run.
pub struct Scratch<'a> {
    gpu: &'a Gpu,
    pub address: u64,
}

impl Pool {
    pub fn of(gpu: &Gpu) -> Result<Self> {
        static POOLS: Mutex<BTreeMap<usize, Pool>> = Mutex::new(BTreeMap::new());
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        let ordinal = gpu.stream().context().ordinal();
        if let Some(&pool) = pools.get(&ordinal) {
            return Ok(pool);
        }
        gpu.bind()?;
        let pool = despite_captures(|| Self::create(ordinal))?;
        pools.insert(ordinal, pool);
        Ok(pool)
    }

    fn create(ordinal: usize) -> Result<Self> {
        // SAFETY: each field is a number, a pointer, or an enum that has a variant 0.
        let mut properties: CUmemPoolProps = unsafe { std::mem::zeroed() };
        properties.allocType = CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        let location = [
            CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32,
            ordinal as u32,
        ];
        // SAFETY: a location is a type and then an id, whose field moves between cudarc's builds.
        unsafe {
            (&raw mut properties.location)
                .cast::<[u32; 2]>()
                .write(location)
        };
        let (mut pool, mut retained) = (null_mut(), RETAINED_BYTES);
        // SAFETY: both pointers are to live values of the right types.
        let status = unsafe { sys::cuMemPoolCreate(&raw mut pool, &raw const properties) };
        status.result().map_err(failed("cuMemPoolCreate"))?;
        let threshold = CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD;
        // SAFETY: the pool was just made, and this attribute is a `u64`.
        let status =
            unsafe { sys::cuMemPoolSetAttribute(pool, threshold, (&raw mut retained).cast()) };
        status.result().map_err(failed("cuMemPoolSetAttribute"))?;
        Ok(Self(pool as usize))
    }

    pub fn take(self, gpu: &Gpu, bytes: usize) -> Result<Scratch<'_>> {
        gpu.bind()?;
        let (mut address, stream) = (0, gpu.stream().cu_stream());
        // SAFETY: pools are never destroyed, and the stream is alive.
        let status = unsafe {
            sys::cuMemAllocFromPoolAsync(&raw mut address, bytes, self.0 as *mut _, stream)
        };
        status.result().map_err(failed("cuMemAllocFromPoolAsync"))?;
        Ok(Scratch { gpu, address })
    }
}

/// Makes calls that queue no work, and that a graph capture would otherwise forbid and be ended by.
fn despite_captures<T>(calls: impl FnOnce() -> Result<T>) -> Result<T> {
    let mut mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    let mut exchange = || {
        // SAFETY: the pointer is to a live mode.
        let status = unsafe { sys::cuThreadExchangeStreamCaptureMode(&raw mut mode) };
        (status.result()).map_err(failed("cuThreadExchangeStreamCaptureMode"))
    };
    exchange()?;
    let result = calls();
    exchange()?;
    result
}

impl Drop for Scratch<'_> {
    fn drop(&mut self) {
        let stream = self.gpu.stream();
        // SAFETY: the memory was allocated on this stream, and only work queued on it uses it.
        let freed = unsafe { result::free_async(self.address, stream.cu_stream()) };
        stream.context().record_err(freed);
    }
}
