//! The kernel that benchmarks put between launches.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::sync::Arc;

use gemm_runtime::cudarc::driver::sys::{CUfunction, CUmodule};
use gemm_runtime::cudarc::driver::{CudaSlice, CudaStream, DevicePtr, DriverError, result};

const THREADS: u32 = 256;
const PTX: &CStr = c"
.version 7.0
.target sm_80
.address_size 64
.visible .entry increment(.param .u64 words) {
    .reg .b32 %thread, %word;
    .reg .b64 %address;
    ld.param.u64 %address, [words];
    mov.u32 %thread, %tid.x;
    mad.wide.u32 %address, %thread, 4, %address;
    ld.global.u32 %word, [%address];
    add.u32 %word, %word, 1;
    st.global.u32 [%address], %word;
    ret;
}";

/// One CTA that adds 1 to a kilobyte of words. It stands for the norm or the activation between two
/// of a model's products: it knows nothing of dependent launch, so no two launches overlap across it.
pub struct ForeignKernel {
    module: CUmodule,
    function: CUfunction,
    words: CudaSlice<u32>,
}

impl ForeignKernel {
    /// It will run on this stream, and must outlive the graphs that capture it.
    pub fn load(stream: &Arc<CudaStream>) -> Result<Self, DriverError> {
        let words = stream.alloc_zeros(THREADS as usize)?;
        // SAFETY: the allocation has bound the context, and the text ends in a NUL.
        let (module, function) = unsafe {
            let module = result::module::load_data(PTX.as_ptr().cast())?;
            let function = result::module::get_function(module, c"increment".into())?;
            (module, function)
        };
        Ok(Self {
            module,
            function,
            words,
        })
    }

    /// Queues one launch.
    pub fn launch(&self) -> Result<(), DriverError> {
        let stream = self.words.stream();
        let (mut address, _use) = self.words.device_ptr(stream);
        let (queue, mut params) = (stream.cu_stream(), [(&raw mut address).cast()]);
        // SAFETY: the kernel takes this one address, and each thread touches its own word there.
        unsafe {
            result::launch_kernel(
                self.function,
                (1, 1, 1),
                (THREADS, 1, 1),
                0,
                queue,
                &mut params,
            )
        }
    }
}

impl Drop for ForeignKernel {
    fn drop(&mut self) {
        if self.words.stream().synchronize().is_ok() {
            // SAFETY: its launches have ended, and nothing else uses the module.
            let unloaded = unsafe { result::module::unload(self.module) };
            self.words.context().record_err(unloaded);
        }
    }
}
