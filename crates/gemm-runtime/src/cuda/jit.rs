//! The driver's compiler: PTX -> a module, or a cubin.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUjit_option, CUjitInputType, CUmodule, CUresult};

use super::{Gpu, failed};
use crate::compile::{Cubin, Target};

const LOG_BYTES: usize = 16 * 1024;

const LOG_OPTIONS: [CUjit_option; 2] = [
    CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
    CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
];

/// Where the driver writes its errors.
struct Log(Vec<u8>);

impl Log {
    fn new() -> Self {
        Self(vec![0; LOG_BYTES])
    }

    /// The values of [`LOG_OPTIONS`].
    fn values(&mut self) -> [*mut c_void; 2] {
        [self.0.as_mut_ptr().cast(), (LOG_BYTES - 1) as *mut c_void]
    }

    fn check(&self, call: &'static str, status: CUresult) -> Result<(), String> {
        status.result().map_err(|error| {
            let log = CStr::from_bytes_until_nul(&self.0).unwrap_or_default();
            format!("{}\n{}", failed(call)(error), log.to_string_lossy())
                .trim_end()
                .to_owned()
        })
    }
}

/// The module, or else the driver's error and its log. The calling thread's context must be bound.
///
/// Driver 580 compiles one text at a time this way.
pub fn compile(ptx: &CStr) -> Result<CUmodule, String> {
    // SAFETY: the text ends in a NUL.
    unsafe { load_image(ptx.as_ptr().cast()) }
}

/// As [`compile`], for code that is compiled already.
pub fn load(cubin: &Cubin) -> Result<CUmodule, String> {
    // SAFETY: a cubin holds the whole of a file that one of NVIDIA's compilers wrote.
    unsafe { load_image(cubin.bytes().as_ptr().cast()) }
}

/// # Safety
/// The driver takes no size, so `image` must be a whole cubin, or a text that ends in a NUL.
unsafe fn load_image(image: *const c_void) -> Result<CUmodule, String> {
    let mut log = Log::new();
    let (mut options, mut values, mut module) = (LOG_OPTIONS, log.values(), null_mut());
    // SAFETY: both arrays have two entries, and the log is as long as its option says.
    let status = unsafe {
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        sys::cuModuleLoadDataEx(&raw mut module, image, 2, options, values)
    };
    log.check("cuModuleLoadDataEx", status).map(|()| module)
}

/// Fills `cubin` through the driver's linker, which takes several texts at once.
pub fn link(gpu: &Gpu, ptx: &CStr, target: Target, cubin: &mut Vec<u8>) -> Result<(), String> {
    gpu.bind().map_err(|error| error.to_string())?;
    // `CUjit_target`, as a number: cudarc's enum may lack the newer ones.
    let base = match target.suffix {
        Some('a') => 0x1_0000,
        Some(_) => 0x2_0000,
        None => 0,
    };
    let mut log = Log::new();
    let [buffer, size] = log.values();
    let mut options = [LOG_OPTIONS[0], LOG_OPTIONS[1], CUjit_option::CU_JIT_TARGET];
    let mut values = [buffer, size, (base + target.number as usize) as *mut c_void];
    let mut state = null_mut();
    // SAFETY: both arrays have three entries, and they and the log outlive the state.
    let status = unsafe {
        sys::cuLinkCreate_v2(3, options.as_mut_ptr(), values.as_mut_ptr(), &raw mut state)
    };
    log.check("cuLinkCreate", status)?;

    let (text, bytes) = (ptx.as_ptr().cast_mut().cast(), ptx.count_bytes() + 1);
    let (kind, name) = (CUjitInputType::CU_JIT_INPUT_PTX, c"ptx".as_ptr());
    let (mut image, mut size) = (null_mut(), 0);
    // SAFETY: the driver only reads the text, which has that many bytes with its NUL. The image
    // has the size given, and is copied before the state that owns it is destroyed.
    unsafe {
        let status =
            sys::cuLinkAddData_v2(state, kind, text, bytes, name, 0, null_mut(), null_mut());
        let result = log.check("cuLinkAddData", status).and_then(|()| {
            let status = sys::cuLinkComplete(state, &raw mut image, &raw mut size);
            log.check("cuLinkComplete", status)
        });
        if result.is_ok() {
            cubin.clear();
            cubin.extend_from_slice(std::slice::from_raw_parts(image.cast(), size));
        }
        let _ = sys::cuLinkDestroy(state);
        result
    }
}
