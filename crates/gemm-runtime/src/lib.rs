//! Declare a GEMM, and `cargo build` turns it into checked PTX and a typed launcher.
//!
//! ```
//! use gemm_runtime::{Buffer, Device, bf16, gemm_kernel};
//!
//! gemm_kernel! {
//!     /// y = x · wᵀ
//!     pub struct Linear { precision: bf16 -> f32 }
//! }
//!
//! let device = Device::auto()?;
//! let x = Buffer::from_slice(&device, 4, 64, &[bf16::ONE; 4 * 64])?;
//! let w = Buffer::from_slice(&device, 32, 64, &[bf16::ONE; 32 * 64])?;
//! let mut y = Buffer::zeros(&device, 4, 32)?;
//!
//! let linear = Linear::load(&device)?;
//! linear.launch(&device, LinearArgs { a: x.view(), b: w.view().t(), out: y.view_mut() })?;
//! assert_eq!(y.to_vec()?, [64.0; 4 * 32]);
//! # Ok::<(), gemm_runtime::Error>(())
//! ```
//!
//! [`View`] and [`ViewMut`] borrow a [`Buffer`] or your own cudarc memory. [`Spec`] and [`Kernel`]
//! compile the same declarations at run time, and [`Matmul`] picks one from the views themselves.
//! [`quantise`] makes FP8 and FP4 operands and their [`Scales`], and with the `safetensors` feature,
//! `checkpoint` loads them from a model's files. [`experts`] has a whole layer of experts.

// A released type must be able to grow.
#![warn(clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod args;
mod buffer;
#[cfg(feature = "safetensors")]
pub mod checkpoint;
pub mod compile;
#[allow(unsafe_code)]
mod cuda;
mod device;
mod element;
mod error;
pub mod experts;
mod function;
pub mod inject;
mod kernel;
mod matmul;
mod narrow;
mod packed;
mod profile;
pub mod quantise;
mod selection;
mod simulator;
mod spec;
pub mod tools;
mod view;

pub use cudarc;
pub use float8::{F8E4M3, F8E5M2};
pub use gemm_dsl::SpecError;
pub use gemm_sim::{Location, Report, ReportKind};
pub use half::{bf16, f16};

pub use args::Args;
pub use buffer::Buffer;
pub use device::Device;
pub use element::{Element, Plain};
pub use error::{Error, Result};
pub use kernel::{GemmKernel, Kernel};
pub use matmul::Matmul;
pub use narrow::{E2M1x2, E8M0, Fp8};
pub use packed::{PackArgs, Packed, PackedView};
pub use simulator::Simulator;
pub use spec::{Module, Spec};
pub use view::{
    AnyScales, AnyScalesMut, AnyView, AnyViewMut, ColMajor, GroupEnds, Layout, Memory, MemoryMut,
    RowMajor, Scales, ScalesMut, View, ViewMut,
};

/// Declares kernels, each computing `out[M,N] = epilogue(a[M,K] · b[K,N])`.
///
/// ```
/// gemm_runtime::gemm_kernel! {
///     pub struct Product {
///         precision: f16 -> f32,
///         tile: 128x256x64,
///         cluster: 2x1x1,
///         stages: 4,
///         layout: row * col,
///     }
/// }
/// assert!(Product::ptx().contains("wgmma"));
/// ```
///
/// | Key | Values | Default |
/// |---|---|---|
/// | `precision` | `T`, `T -> Out` or `A * B -> Out`, over `f16`, `bf16`, `tf32`, `f16x3`, `f32`, `f64`, `e4m3`, `e5m2`, `e2m1` and `i8`. `B` may also be `i4`, `u4`, `u8` or a GGUF type such as `q4_k`. `tf32`, `f16x3`, `f32` and `f64` multiply only their own type, and the first two are held as `f32`. `Out` is a float other than those two and `e2m1`, or `i32` for `i8` | required |
/// | `scaling` | `tensorwise`, `rowwise`, `block_1x128_128x128`, `block_128x128_1x128`, `block_1x128_1x128`, `mxfp8`, `mxfp4`, `nvfp4` or `nvfp4_single_scale`; or `A * B` from `none`, `tensor`, `row`, `block_1x128`, `block_128x128`, `group_16` to `group_128`, `mx` and those two. `-> block_1x128` after either quantises an FP8 `out` | `none` |
/// | `scale_layout` | `strided` or `swizzled`, or `A * B` | `strided` |
/// | `accumulate` | `precise`, which promotes FP8 accumulators to f32 every 128 of K, or `fast` | `precise` |
/// | `tile` | `MxNxK` of one CTA. On wgmma, an M under 64 is the skinny kernel | `auto` |
/// | `cluster` | `MxN` CTAs that share loads, or `MxNxK` for split-K over K of them. Only `sm_90a` has them | `auto` |
/// | `stages` | a number | `auto` |
/// | `reduction` | `none`, `cluster(S)`, `two_phase(S)`, `atomic(S)` or `stream_k` | `auto` |
/// | `determinism` | `repeatable`, `batch_invariant` or `none` | `repeatable` |
/// | `layout` | `A * B`, each `row` or `col`. Quantised weights may be [`packed`](Packed), and integer and GGUF weights always are | `row * col` |
/// | `epilogue` | a closure, such as `\|acc, bias: per_col<bf16>\| gelu(acc + bias)` or `\|[gate, up]\| silu(gate) * up`. Its inputs are `scalar`, `device_scalar`, `per_row<T>`, `per_col<T>`, `matrix<T>` and `out`. A parameter such as `squares: &mut row_sum` is a further output: a `matrix<T>`, `row_sum`, `row_max`, `row_logsumexp`, `row_argmax`, `col_sum` or `max_abs` | `none` |
/// | `pair_distance` | 1, 32, 64 or 128 columns between the two of an epilogue's pair | 1 |
/// | `batch` | `single`, `strided`, `grouped` for a mixture of experts, or `grouped_k` for its weight gradients | `single` |
/// | `gather` | `a`, for a list that says which of its rows each row of the product takes, or `none` | `none` |
/// | `arch` | `sm_80`, `sm_89`, `sm_90a` or a `[list]`. `auto` serves every GPU from Ampere on: its portable builds choose their own tile and stages, and have no clusters | `auto` |
///
/// `struct Name` comes with a `struct NameArgs` of the views `a`, `b` and `out`, the [`Scales`] that
/// `scaling` calls for, the epilogue's inputs and outputs, and [`GroupEnds`] if it is grouped. It has the methods
/// of [`Kernel`] that load, launch and size a workspace, and those of [`Spec`] that give the PTX and
/// its summary. It also implements [`GemmKernel`], for generic code. A key may stand under a `#[cfg]`.
/// A build for each arch is embedded, and `load` takes the newest that the device can run.
/// A value that cannot be honoured exactly is a compile error with the limit and a fix.
#[macro_export]
macro_rules! gemm_kernel {
    ($($declarations:tt)*) => {
        $crate::__private::declare! { unsafe $crate; $($declarations)* }
    };
}

/// What expansions refer to. It is not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use std::string::String;

    pub use gemm_macros::declare;

    pub use crate::args::Value;
    pub use crate::kernel::{
        Embedded, Timing, launch, launch_with_workspace, max_workspace_bytes, workspace_bytes,
    };
}
