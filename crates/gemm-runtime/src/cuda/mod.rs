//! The CUDA driver. Apart from the raw constructors and `Kernel::load_with_ptx`, all of this crate's
//! `unsafe` is here.

mod driver;
mod function;
mod gpu;
mod jit;
mod memory;
mod nvjitlink;
mod scratch;
pub mod search;
mod tensor_map;

use cudarc::driver::{CudaStream, DriverError};

pub use function::Function;
pub use gpu::Gpu;
pub use jit::link;
pub use memory::{Access, Readable, Writable, download, is_ordered, upload, zeros};
pub use nvjitlink::NvJitLink;
pub use scratch::{Pool, Scratch};

use crate::Error;
use crate::device::Home;

pub fn home(stream: &CudaStream) -> Home {
    let context = stream.context();
    Home::Cuda {
        ordinal: context.ordinal(),
        context: context.cu_ctx() as usize,
    }
}

/// Names the call that failed, which cudarc's errors do not.
fn failed(call: &'static str) -> impl Fn(DriverError) -> Error {
    move |error| Error::Driver {
        call,
        code: error.0 as u32,
        name: format!("{:?}", error.0),
        description: error
            .error_string()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned(),
    }
}
