//! A framework's GPUs and streams, as the runtime's devices.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gemm_runtime::cudarc::driver::{result, sys};
use gemm_runtime::{Device, Result};

/// What has been loaded for each GPU, and for the simulator.
pub struct PerDevice<T>(Mutex<BTreeMap<Option<usize>, T>>);

impl<T: Clone> PerDevice<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    /// Other threads wait during the load, so the caller must not hold the GIL.
    pub fn get(&self, device: &Device, load: impl FnOnce() -> Result<T>) -> Result<T> {
        let ordinal = device.stream().map(|stream| stream.context().ordinal());
        cached(&mut lock(&self.0), ordinal, load)
    }
}

/// Runs `work` on a stream of a GPU's primary context.
///
/// The runtime makes that context the thread's, which to PyTorch is a change of the current device.
/// So the one before is put back.
///
/// # Safety
///
/// `stream` must be a live stream of that GPU, and the caller orders all uses of memory.
pub unsafe fn on_stream<T>(
    ordinal: usize,
    stream: usize,
    work: impl FnOnce(&Device) -> Result<T>,
) -> Result<T> {
    static DEVICES: Mutex<BTreeMap<(usize, usize), Device>> = Mutex::new(BTreeMap::new());
    let _restore = Restore(result::ctx::get_current().ok().flatten());
    let device = cached(&mut lock(&DEVICES), (ordinal, stream), || {
        let default = Device::cuda(ordinal)?;
        let context = Arc::clone(default.stream().expect("a GPU has a stream").context());
        // SAFETY: the handle is new, and what packing allocates on it is used and freed on one stream.
        // That is used only in calls that name it, and so while it is live.
        let stream = unsafe {
            context.disable_event_tracking();
            context.wrap_borrowed_stream(stream as sys::CUstream)
        };
        Device::from_stream(stream)
    })?;
    work(&device)
}

struct Restore(Option<sys::CUcontext>);

impl Drop for Restore {
    fn drop(&mut self) {
        if result::ctx::get_current() != Ok(self.0) {
            // SAFETY: the context was this thread's a moment ago, and null stands for none.
            let _ = unsafe { result::ctx::set_current(self.0.unwrap_or_default()) };
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn cached<K: Ord, V: Clone>(
    cache: &mut BTreeMap<K, V>,
    key: K,
    make: impl FnOnce() -> Result<V>,
) -> Result<V> {
    if let Some(value) = cache.get(&key) {
        return Ok(value.clone());
    }
    let value = make()?;
    cache.insert(key, value.clone());
    Ok(value)
}
