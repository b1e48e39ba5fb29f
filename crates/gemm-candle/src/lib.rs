//! Runs [`gemm_kernel!`](gemm_runtime::gemm_kernel) on candle's tensors.
//!
//! [`Linear`] takes the place of `candle_nn::Linear`, also for quantised weights, and [`Fused`] gives
//! one an epilogue. [`Experts`] is a whole mixture of experts. For a kernel of your own, [`device`] gives
//! candle's stream, [`Input`] views a tensor, and [`Output`] becomes one.
//!
//! ```
//! use candle_core::{DType, Device, Module, Tensor};
//! use gemm_candle::{Format, Linear};
//!
//! let device = Device::cuda_if_available(0)?;
//! let layer = Linear::new(Tensor::ones((32, 64), DType::BF16, &device)?, None)?;
//! let x = Tensor::ones((2, 5, 64), DType::BF16, &device)?;
//! let y = layer.quantise(Format::Mxfp4)?.pack()?.forward(&x)?;
//! assert_eq!(y.to_dtype(DType::F32)?.to_vec3::<f32>()?, [[[64.0; 32]; 5]; 2]);
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! With the `cuda` feature, a launch uses CUDA tensors where they lie. CPU tensors are copied to the
//! simulator, which runs the same PTX slowly, and is there for tests.

mod checks;
mod element;
mod epilogue;
mod erased;
mod experts;
mod fused;
mod input;
mod kernels;
mod linear;
mod loading;
mod output;
mod packed;
mod place;

use std::sync::LazyLock;

use candle_core::{Result, bail};
pub use gemm_runtime;
use gemm_runtime::Device;

pub use element::Element;
pub use experts::{Choices, Experts, ProjectionTensors};
pub use fused::Fused;
pub use input::{Ends, Input};
pub use linear::{Format, Linear};
pub use loading::{linear, linear_no_bias};
pub use output::Output;

/// One for the process, as candle has one CPU.
static SIMULATOR: LazyLock<Device> = LazyLock::new(Device::simulator);

/// Where to load and launch kernels for a candle device's tensors: its own stream, or for the CPU
/// the simulator. It asks the driver about the GPU, so keep it beside your kernels.
pub fn device(device: &candle_core::Device) -> Result<Device> {
    match device {
        candle_core::Device::Cpu => Ok(SIMULATOR.clone()),
        #[cfg(feature = "cuda")]
        candle_core::Device::Cuda(cuda) => {
            Device::from_stream(cuda.cuda_stream()).map_err(candle_core::Error::wrap)
        }
        other => unsupported(other),
    }
}

fn unsupported<T>(device: &candle_core::Device) -> Result<T> {
    match device.is_cuda() {
        true => bail!("CUDA tensors need the `cuda` feature of gemm-candle"),
        false => bail!(
            "the device is {:?}, and needs to be a CUDA one or the CPU",
            device.location()
        ),
    }
}

/// Compiles and runs the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/candle.md")]
struct Manual;
