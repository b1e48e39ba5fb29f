//! The microseconds that each term of the cost model takes on an H100 SXM.
//! `cargo bench --bench calibrate -- fit` writes this file.

pub const LAUNCH: f64 = 3.24e0;
pub const PORTABLE_LAUNCH: f64 = 2.80e0;
pub const NEXT_CTA: f64 = 2.60e0;
pub const STORED_BYTE: f64 = 4.38e-5;
pub const SHARED_OUTPUT: f64 = 1.66e-4;
pub const CLUSTER_SPLIT: f64 = 2.92e-1;
pub const INSTRUCTION: f64 = 3.13e-6;
pub const MATRIX_BYTE: f64 = 4.14e-5;
pub const FURTHER_KERNEL: f64 = 1.56e0;
pub const PARTIAL_BYTE: f64 = 4.22e-7;
pub const DECODED_VALUE: f64 = 1.34e-5;
pub const WGMMA_PRODUCT: f64 = 9.25e-8;
pub const WGMMA_WAVES: f64 = 2.74e-9;
pub const PROMOTION: f64 = 3.57e-18;
pub const PROMOTED_ACCUMULATOR: f64 = 4.51e-6;
pub const WARP_MMA_PRODUCT: f64 = 4.05e-7;
pub const PORTABLE_BLOCK: f64 = 1.63e-1;
pub const LOADED_BYTE: f64 = 9.62e-6;
pub const COPIED_BYTE: f64 = 2.07e-5;
pub const WEIGHT_BYTE: f64 = 2.59e-7;
