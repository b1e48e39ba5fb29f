//! Finding the driver and opening a GPU, without the panics that cudarc has for either.

use std::fmt;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{CUdevice_attribute, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError};
use gemm_dsl::Arch;
use libloading::Library;

use super::failed;
use crate::{Error, Result};

/// CUDA 12.0, the first with tensor maps, cluster launches and PTX 8.0.
const OLDEST_DRIVER: i32 = 12_000;

const LIBRARY_NAMES: &[&str] = match cfg!(windows) {
    true => &["nvcuda.dll"],
    false => &["libcuda.so.1", "libcuda.so"],
};

pub struct Gpu {
    stream: Arc<CudaStream>,
    name: String,
    capability: (i32, i32),
    sms: u32,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        check_driver()?;
        let count = match CudaContext::device_count() {
            Ok(count) => count as usize,
            Err(DriverError(
                CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY,
            )) => 0,
            Err(error) => return Err(failed("cuInit")(error)),
        };
        if ordinal >= count {
            let reason = format!("the driver has {count} GPUs, and so no cuda:{ordinal}");
            return Err(Error::NoGpu { reason });
        }
        let context = CudaContext::new(ordinal).map_err(failed("cuDevicePrimaryCtxRetain"))?;
        Self::adopt(context.default_stream())
    }

    pub fn adopt(stream: Arc<CudaStream>) -> Result<Self> {
        check_driver()?;
        let context = stream.context();
        let sms = context.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
        Ok(Self {
            sms: sms.map_err(failed("cuDeviceGetAttribute"))? as u32,
            name: context.name().map_err(failed("cuDeviceGetName"))?,
            capability: context
                .compute_capability()
                .map_err(failed("cuDeviceGetAttribute"))?,
            stream,
        })
    }

    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    pub fn sms(&self) -> u32 {
        self.sms
    }

    pub fn synchronize(&self) -> Result<()> {
        self.stream
            .synchronize()
            .map_err(failed("cuStreamSynchronize"))
    }

    pub fn check_arch(&self, arch: Arch) -> Result<()> {
        check_arch(&self.name, self.capability, arch)
    }

    /// Makes this GPU's context the calling thread's.
    pub(super) fn bind(&self) -> Result<()> {
        self.stream
            .context()
            .bind_to_thread()
            .map_err(failed("cuCtxSetCurrent"))
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} (cuda:{})",
            self.name,
            self.stream.context().ordinal()
        )
    }
}

fn check_arch(name: &str, capability: (i32, i32), arch: Arch) -> Result<()> {
    let (runs, needed) = match arch {
        Arch::Sm80 => (capability >= (8, 0), "8.0 or later"),
        Arch::Sm89 => (capability >= (8, 9), "8.9 or later"),
        Arch::Sm90a => (capability == (9, 0), "9.0 (an H100 or H200)"),
    };
    if runs {
        return Ok(());
    }
    let (major, minor) = capability;
    let reason =
        format!("{name} has compute capability {major}.{minor}, and {arch} needs {needed}");
    Err(Error::Unsupported { reason })
}

fn check_driver() -> Result<()> {
    static VERDICT: OnceLock<Result<()>> = OnceLock::new();
    VERDICT
        .get_or_init(|| check_version(driver_version()?))
        .clone()
}

fn check_version(version: i32) -> Result<()> {
    if version >= OLDEST_DRIVER {
        return Ok(());
    }
    let (major, minor) = (version / 1000, version % 1000 / 10);
    let reason =
        format!("its driver is for CUDA {major}.{minor}, and needs to be for 12.0 or later");
    Err(Error::Unsupported { reason })
}

fn driver_version() -> Result<i32> {
    let absent = |problem| Error::NoGpu {
        reason: format!("the NVIDIA driver ({}) {problem}", LIBRARY_NAMES[0]),
    };
    // SAFETY: this is the driver library, which cudarc would load in the same way.
    let library = LIBRARY_NAMES
        .iter()
        .find_map(|name| unsafe { Library::new(*name) }.ok());
    let library = library.ok_or_else(|| absent("was not found"))?;
    let mut version = 0;
    // SAFETY: every driver has this function with this signature, and it needs no `cuInit`.
    let status = unsafe {
        let call = library.get::<unsafe extern "C" fn(*mut i32) -> u32>(b"cuDriverGetVersion");
        call.map(|call| call(&raw mut version)).ok()
    };
    // The driver does not expect to be unloaded.
    std::mem::forget(library);
    if status == Some(0) {
        Ok(version)
    } else {
        Err(absent("is only a stub"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_driver_is_named() {
        let message = check_version(11_080).unwrap_err().to_string();
        assert!(
            message.contains("CUDA 11.8, and needs to be for 12.0"),
            "{message}"
        );
        assert!(check_version(12_000).is_ok());
    }

    #[test]
    fn only_hopper_runs_sm_90a() {
        assert!(check_arch("H100", (9, 0), Arch::Sm90a).is_ok());
        for (name, capability) in [("A100", (8, 0)), ("B200", (10, 0))] {
            let message = check_arch(name, capability, Arch::Sm90a)
                .unwrap_err()
                .to_string();
            assert!(
                message.contains(name) && message.contains("sm_90a needs 9.0"),
                "{message}"
            );
        }
    }
}
