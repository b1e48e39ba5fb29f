//! PTX -> a module, by the driver's compiler.

use std::ffi::{CStr, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUjit_option, CUmodule};

use super::failed;

const LOG_BYTES: usize = 16 * 1024;

/// The module, or else the driver's error and its log. The calling thread's context must be bound.
///
/// Driver 580 compiles one text at a time this way. Its linker takes several at once, but ptxas
/// ignores `setmaxnreg` in code that is to be linked, and the wide kernel then spills.
pub fn compile(ptx: &CStr) -> Result<CUmodule, String> {
    let mut log = vec![0_u8; LOG_BYTES];
    let mut options = [
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
        CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ];
    let mut values = [log.as_mut_ptr().cast(), (LOG_BYTES - 1) as *mut c_void];
    let mut module = null_mut();
    // SAFETY: the text ends in a NUL, both arrays have two entries, and the log is as long as its
    // option says.
    let status = unsafe {
        let (options, values) = (options.as_mut_ptr(), values.as_mut_ptr());
        sys::cuModuleLoadDataEx(&raw mut module, ptx.as_ptr().cast(), 2, options, values)
    };
    status.result().map(|()| module).map_err(|error| {
        let log = CStr::from_bytes_until_nul(&log)
            .unwrap_or_default()
            .to_string_lossy();
        format!("{}\n{log}", failed("cuModuleLoadDataEx")(error))
            .trim_end()
            .to_owned()
    })
}
