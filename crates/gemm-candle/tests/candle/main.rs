//! These run on the device that `GEMM_DEVICE` names: `cuda`, or by default `sim`, for CPU tensors.

mod checkpoints;
mod experts;
mod fused;
#[cfg(feature = "cuda")]
mod gpu;
mod kernels;
mod layers;
mod packed;
mod refusals;
mod support;
