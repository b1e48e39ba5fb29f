//! Turns f16, bf16 or f32 matrices into FP8, FP4 or i8 elements and their scales, ready to multiply.
//!
//! ```
//! use gemm_runtime::quantise::{Fp8Rule, QuantiseArgs, Quantiser, Recipe};
//! use gemm_runtime::{Buffer, Device, F8E4M3, Fp8, bf16};
//!
//! let device = Device::auto()?;
//! let x = Buffer::from_slice(&device, 4, 256, &[bf16::from_f32(7.0); 4 * 256])?;
//!
//! let recipe = Recipe::Block1x128(Fp8Rule::Amax);
//! let [rows, cols] = recipe.scale_shape(4, 256);
//! let mut elements = Buffer::<F8E4M3>::zeros(&device, 4, 256)?;
//! let mut scales = Buffer::<f32>::zeros(&device, rows, cols)?;
//!
//! let quantiser = Quantiser::load(&device, recipe)?;
//! let args = QuantiseArgs::new(x.view(), elements.view_mut()).scales(scales.view_mut());
//! quantiser.launch(&device, args)?;
//! assert_eq!(elements.to_vec()?[0].value(), 448.0);
//! assert_eq!(scales.to_vec()?, [7.0 / 448.0; 8]);
//! # Ok::<(), gemm_runtime::Error>(())
//! ```
//!
//! [`host`] gives the same bytes without a device.

pub(crate) mod args;
pub mod host;
pub(crate) mod quantiser;
mod recipe;
mod types;

pub use args::QuantiseArgs;
pub use quantiser::Quantiser;
pub use recipe::{Fp8Rule, MxRule, Recipe, ScaleLayout};
pub use types::{Narrow, Wide};

use crate::error::mismatch;
