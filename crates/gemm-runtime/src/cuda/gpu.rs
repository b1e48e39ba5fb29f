//! Opening a GPU, without the panics that cudarc has for that.

use std::fmt;
use std::sync::Arc;

use cudarc::driver::sys::{CUdevice_attribute as Attribute, CUresult};
use cudarc::driver::{CudaContext, CudaStream, DriverError};

use super::driver::Driver;
use super::{failed, order};
use crate::profile::{Profile, Version};
use crate::{Error, Result};

pub struct Gpu {
    pub(super) driver: &'static Driver,
    stream: Arc<CudaStream>,
    name: String,
    profile: Profile,
    sms: u32,
    has_pools: bool,
}

impl Gpu {
    pub fn open(ordinal: usize) -> Result<Self> {
        Driver::get()?;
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
        let driver = Driver::get()?;
        let context = stream.context();
        let read = |attribute| match context.attribute(attribute) {
            Ok(value) => Ok(value as u32),
            Err(error) => Err(failed("cuDeviceGetAttribute")(error)),
        };
        let profile = Profile {
            capability: Version(
                read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                read(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            shared_bytes: read(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            driver: Some(driver.version),
        };
        Ok(Self {
            driver,
            name: context.name().map_err(failed("cuDeviceGetName"))?,
            profile,
            sms: read(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            has_pools: read(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0,
            stream,
        })
    }

    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn sms(&self) -> u32 {
        self.sms
    }

    pub fn synchronize(&self) -> Result<()> {
        order::one_stream(&self.stream)?
            .synchronize()
            .map_err(failed("cuStreamSynchronize"))
    }

    pub fn profile(&self) -> Profile {
        self.profile
    }

    /// Some virtual GPUs, and those in Windows' TCC mode, have no stream-ordered memory.
    pub fn has_pools(&self) -> bool {
        self.has_pools
    }

    /// Makes this GPU's context the calling thread's.
    pub(super) fn bind(&self) -> Result<()> {
        self.stream
            .context()
            .bind_to_thread()
            .map_err(failed("cuCtxSetCurrent"))
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        order::hand_over(&self.stream);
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
